//! A frame's name, as Ruby's own backtraces have it from 3.4 on: `block in Shop::Cart#total`.

use profiler_common::script::ruby::{fact, part};

use crate::stacks::runtime::{Described, projects::ScriptFunction};

/// `literal` gives what the interpreter's file has from an address on. A forked child has not
/// touched those pages, so the kernel may have failed to copy them.
pub fn function<'a>(
    described: &'a Described,
    literal: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<ScriptFunction> {
    let (facts, parts) = (described.description.facts, described.description.parts);
    if facts[fact::IS_WHOLE] == 0 {
        return None;
    }
    let text = |index: usize| {
        let (copy, len) = (&described.bytes[index], parts[index].len as usize);
        let bytes = match copy.len() == len {
            true => copy,
            false => literal(parts[index].address)?.get(..len)?,
        };
        Some(String::from_utf8_lossy(bytes))
    };
    let joint = if facts[fact::IS_SINGLETON] == 0 {
        '#'
    } else {
        '.'
    };
    Some(ScriptFunction {
        name: qualified(&text(part::LABEL)?, &text(part::CLASS)?, joint),
        file: text(part::PATH)?.into(),
    })
}

fn qualified(label: &str, class: &str, joint: char) -> String {
    let (blocks, method) = label.split_at(label.rfind(" in ").map_or(0, |at| at + 4));
    // Code from `eval` may be labelled `<main>`, though it runs within a method.
    let is_no_method = method.starts_with('<') && method.contains(char::is_alphabetic);
    // A class with no name of its own is called by its address.
    if class.is_empty() || class.starts_with('#') || is_no_method {
        return label.into();
    }
    format!("{blocks}{class}{joint}{method}")
}

/// The path by which a library's file is required, or a word for code that has no file.
pub fn short_path(path: &str) -> Option<&str> {
    if path.starts_with("(eval") {
        return Some("<eval>");
    }
    let Some(internal) = path.strip_prefix("<internal:") else {
        return within_library(path);
    };
    within_library(internal.trim_end_matches('>')).or(Some(path))
}

fn within_library(path: &str) -> Option<&str> {
    let after = |folder: &str| Some(path.rsplit_once(folder)?.1);
    if let Some((_, in_gem)) = after("/gems/").and_then(|gem| gem.split_once('/')) {
        return Some(in_gem.strip_prefix("lib/").unwrap_or(in_gem));
    }
    let rest = ["/vendor_ruby/", "/site_ruby/", "/lib/ruby/", "/share/ruby/"];
    let rest = rest.into_iter().find_map(after)?;
    Some(match rest.split_once('/') {
        Some((version, rest)) if version.starts_with(char::is_numeric) => rest,
        _ => rest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_goes_before_the_method_and_after_the_blocks() {
        for (label, class, name) in [
            ("total", "Shop::Cart", "Shop::Cart#total"),
            (
                "rescue in block in total",
                "Cart",
                "rescue in block in Cart#total",
            ),
            ("<=>", "Cart", "Cart#<=>"),
            ("<main>", "Cart", "<main>"),
            ("total", "#<Class:0x00007f00>::Cart", "total"),
        ] {
            assert_eq!(qualified(label, class, '#'), name);
        }
    }

    #[test]
    fn a_short_path_says_nothing_of_versions_or_places() {
        for (path, short) in [
            (
                "/var/lib/gems/3.1.0/gems/rack-3.0.1/lib/rack/lint.rb",
                Some("rack/lint.rb"),
            ),
            ("/usr/lib/ruby/3.1.0/json/common.rb", Some("json/common.rb")),
            (
                "<internal:/usr/lib/ruby/vendor_ruby/rubygems.rb>",
                Some("rubygems.rb"),
            ),
            ("<internal:kernel>", Some("<internal:kernel>")),
            ("(eval at /home/me/app.rb:12)", Some("<eval>")),
            ("/home/me/app.rb", None),
        ] {
            assert_eq!(short_path(path), short);
        }
    }
}
