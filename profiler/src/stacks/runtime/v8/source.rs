//! What a script's text tells us: where its lines end, and what it calls itself.

use super::heap::Heap;
use crate::stacks::runtime::jit::Source;

/// In characters. A longer script is not read.
const LONGEST_SOURCE: u64 = 32 << 20;
/// Lines beyond these are not known.
const MAX_LINES: usize = 1 << 20;
/// A `sourceURL` comment is looked for in this many characters at the end.
const TAIL: usize = 1024;

#[derive(Default)]
pub struct Outline {
    /// Where each line ends, the last one too.
    pub line_ends: Vec<u32>,
    pub url: Option<String>,
}

impl Outline {
    pub fn read(heap: &Heap<impl Source>, source: u64) -> Option<Self> {
        const RETURN: u16 = b'\r' as u16;
        const FEED: u16 = b'\n' as u16;
        let len = heap.length(source).filter(|&len| len <= LONGEST_SOURCE)?;
        let (mut ends, mut tail, mut position, mut last) = (Vec::new(), Vec::new(), 0, 0);
        heap.read_string(source, len, &mut |units| {
            for &unit in units {
                if matches!(unit, FEED | RETURN | 0x2028 | 0x2029) && ends.len() < MAX_LINES {
                    if (last, unit) == (RETURN, FEED) {
                        ends.pop();
                    }
                    ends.push(position);
                }
                (position, last) = (position + 1, unit);
            }
            tail.extend_from_slice(units);
            tail.drain(..tail.len().saturating_sub(TAIL));
        })?;
        ends.extend((ends.len() < MAX_LINES).then_some(position));
        Some(Self {
            line_ends: ends,
            url: source_url(&String::from_utf16_lossy(&tail)).map(str::to_owned),
        })
    }
}

/// Bundlers and template engines end what they pass to `eval` with a comment that names it. Only
/// comments and closing brackets may follow it here, or it could be part of a string.
fn source_url(tail: &str) -> Option<&str> {
    let is_ending = |line: &&str| match line.strip_prefix("//") {
        Some(comment) => !comment.contains('`') && !comment.contains("*/"),
        None => line.chars().all(|letter| "});".contains(letter)),
    };
    // The first line may have lost its start.
    let (_, lines) = tail.split_once(['\r', '\n'])?;
    let lines = lines.rsplit(['\r', '\n']).map(str::trim);
    let url = (lines.take_while(is_ending)).find_map(|line| line.strip_prefix("//# sourceURL="))?;
    // EJS quotes it, and webpack leaves an empty query.
    Some(url.trim_matches('"').trim_end_matches('?')).filter(|url| !url.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_script_is_named_by_its_last_comment_and_never_by_a_string() {
        for (ending, url) in [
            ("//# sourceURL=a.js", Some("a.js")),
            ("//# sourceURL=a.js\r\n//# sourceURL=b.js\r\n", Some("b.js")),
            ("//# sourceURL=a.js\n//# sourceMappingURL=a", Some("a.js")),
            ("//# sourceURL=\"/a.ejs\"\n\n})", Some("/a.ejs")),
            ("//# sourceURL=webpack://a.js?\n}", Some("webpack://a.js")),
            ("//# sourceURL=", None),
            ("text = `\n//# sourceURL=a.js\n`", None),
            ("text = `\n//# sourceURL=a.js`", None),
            ("/*\n//# sourceURL=a.js\n//*/", None),
            ("text = '//# sourceURL=a.js'", None),
        ] {
            assert_eq!(source_url(&format!("f();\n{ending}")), url, "{ending}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn a_last_comment_names_any_script(code in "(?s).{0,80}", url in "[a-zé/.:]{1,20}") {
            let text = format!("{code}\n//# sourceURL={url}\n");
            prop_assert_eq!(source_url(&text), Some(&*url));
        }
    }
}
