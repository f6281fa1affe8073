//! Names come from untrusted programs and files. These make them safe to show.

use std::{borrow::Cow, fmt::Display};

/// What could break a line, drive a terminal, reorder the text around it, or be illegal in XML.
fn is_unsafe(it: char) -> bool {
    it.is_control()
        || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(it, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// The text with `?` for each unsafe character.
pub fn printable(text: &str) -> Cow<'_, str> {
    // No early exit, so that the usual case is checked many bytes at a time.
    let plain = text
        .bytes()
        .fold(true, |all, it| all & matches!(it, b' '..=b'~'));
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

/// An error's words, without the system's number for it or the name of a temporary file.
pub fn cause(error: &dyn Display) -> String {
    let text = format!("{error:#}");
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}
