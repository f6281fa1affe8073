//! A frame's name, as PHP's own backtraces have it: `Shop\Cart::total`.

use profiler_common::script::php::{Offsets, part};

use crate::{
    stacks::runtime::{Described, projects::ScriptFunction},
    sys::memory::RemoteMemory,
};

pub fn function(described: &Described, offsets: &Offsets, pid: u32) -> Option<ScriptFunction> {
    let text = |index: usize| {
        let copy = &described.bytes[index];
        Some(
            match copy.len() as u64 == described.description.parts[index].len {
                true => String::from_utf8_lossy(copy).into_owned(),
                false => {
                    String::from_utf8_lossy(&read_again(described, index, offsets, pid)?).into()
                }
            },
        )
    };
    Some(ScriptFunction {
        name: qualified(&text(part::CLASS)?, &text(part::NAME)?),
        file: text(part::FILE)?,
    })
}

/// The kernel cannot copy a string of opcache's that runs on into a page which this worker has not
/// touched. Its hash and its length show that it is still the same string.
fn read_again(described: &Described, index: usize, at: &Offsets, pid: u32) -> Option<Vec<u8>> {
    let (text, hash) = (
        described.description.parts[index],
        described.description.facts[index],
    );
    let (memory, mut bytes) = (RemoteMemory::of(pid)?, vec![0; text.len as usize]);
    let string = text.address.wrapping_sub(at.string_text.into());
    let field = |offset: u32| memory.value::<u64>(string.wrapping_add(offset.into()));
    let is_same = memory.read(text.address, &mut bytes)
        && hash != 0
        && field(at.string_hash)? == hash
        && field(at.string_len)? == text.len;
    is_same.then_some(bytes)
}

/// An anonymous class's name goes on, after a zero, with its file and line. So does a closure's
/// from 8.4, and before that it starts with its namespace.
fn qualified(class: &str, name: &str) -> String {
    let name = match name {
        "" => return "{main}".into(),
        _ if name.contains("{closure") => "{closure}",
        _ => name,
    };
    match class.split('\0').next().unwrap_or_default() {
        "" => name.into(),
        class => format!("{class}::{name}"),
    }
}

/// The path of a library's file from its package on, or a word for code that has no file.
pub fn short_path(path: &str) -> Option<&str> {
    if path.ends_with("eval()'d code") {
        return Some("<eval>");
    }
    let mut folders = ["/vendor/", "/share/php/"].into_iter();
    folders.find_map(|folder| Some(path.rsplit_once(folder)?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_place_or_line_in_it() {
        for (class, name, whole) in [
            ("Shop\\Cart", "total", "Shop\\Cart::total"),
            ("Shop\\Cart", "", "{main}"),
            ("Shop\\Cart", "Shop\\{closure}", "Shop\\Cart::{closure}"),
            ("", "{closure:/srv/a.php:12}", "{closure}"),
            (
                "class@anonymous\0/srv/a.php:3$0",
                "run",
                "class@anonymous::run",
            ),
        ] {
            assert_eq!(qualified(class, name), whole);
        }
        assert_eq!(short_path("/srv/a.php(3) : eval()'d code"), Some("<eval>"));
        assert_eq!(
            short_path("/srv/vendor/psr/log/A.php"),
            Some("psr/log/A.php")
        );
        assert_eq!(short_path("/srv/a.php"), None);
    }
}
