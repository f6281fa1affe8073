//! Putting text on the screen: made safe, and cut to fit its place.

use ratatui::{buffer::Buffer, layout::Rect, style::Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::formats::printable;

/// Line `y` of `area`, which is empty if there is no such line.
pub fn row(area: Rect, y: u16) -> Rect {
    Rect::new(area.x, area.y.saturating_add(y), area.width, 1).intersection(area)
}

/// Fills a line with `style`, and with as much of `text` as fits. Names come from the target, so
/// this is the only way that text reaches the screen.
pub fn put(buffer: &mut Buffer, line: Rect, text: &str, style: Style) {
    if !line.is_empty() {
        buffer.set_style(line, style);
        buffer.set_stringn(line.x, line.y, printable(text), line.width.into(), style);
    }
}

/// The text in at most `width` columns, ending in `..` if any were cut.
pub fn fitted(text: &str, width: u16) -> String {
    let (text, width) = (printable(text), usize::from(width));
    if text.width() <= width {
        return text.into_owned();
    }
    let mut used = 2;
    let kept = text.chars().take_while(|character| {
        used += character.width().unwrap_or(0);
        used <= width
    });
    kept.chain("..".chars().take(width)).collect()
}
