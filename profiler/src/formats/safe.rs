//! Names come from untrusted programs and files. These make them safe to show.

use std::borrow::Cow;

/// What could break a line, drive a terminal, reorder the text around it, or be illegal in XML.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// The text with `?` for each unsafe character.
pub fn printable(text: &str) -> Cow<'_, str> {
    // No early exit, so that the usual case is checked many bytes at a time.
    let plain = text
        .bytes()
        .fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if plain || !text.contains(is_unsafe) {
        return text.into();
    }
    text.replace(is_unsafe, "?").into()
}

/// At most `most` characters, ending in `..` if any were cut.
pub fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most || text.chars().nth(most).is_none() {
        return text.into();
    }
    let kept = text.chars().take(most.saturating_sub(2));
    kept.chain("..".chars()).collect()
}
