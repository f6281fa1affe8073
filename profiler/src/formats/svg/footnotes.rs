//! The lines of a graph that say where it was recorded, and what is wrong with it.

use inferno::flamegraph::defaults::FRAME_HEIGHT;

use super::canvas::escaped;
use crate::formats::{printable, shortened};

/// The characters in a line, which fit a window of 1,200 pixels.
const COLUMNS: usize = 160;
/// Where the title and the subtitle end.
const TOP: usize = 54;

/// Breaks each note into lines, between words.
pub fn wrapped(notes: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for note in notes {
        let mut line = String::new();
        for word in shortened(&printable(note), 4 * COLUMNS).split(' ') {
            if !line.is_empty() && line.len() + word.len() > COLUMNS {
                lines.push(std::mem::replace(&mut line, "  ".into()));
            }
            line.extend([word, " "]);
        }
        lines.push(line);
    }
    lines
}

/// The lines go in the blank rows past the deepest frame. Under the title they stay in sight with it.
pub fn drawn(lines: &[String], inverted: bool) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let height = FRAME_HEIGHT * lines.len();
    let mut svg = String::from("<g id=\"footnotes\">");
    if !inverted {
        svg += &format!("<rect y=\"{TOP}\" width=\"100%\" height=\"{height}\" fill=\"#f8f8f8\"/>");
    }
    for (index, line) in lines.iter().enumerate() {
        let place = match inverted {
            true => format!("y=\"100%\" dy=\"-{}\"", height + 8 - FRAME_HEIGHT * index),
            false => format!("y=\"{}\"", TOP + 11 + FRAME_HEIGHT * index),
        };
        svg += &format!(
            "\n<text x=\"10\" {place} fill=\"#555\">{}</text>",
            escaped(line.trim_end())
        );
    }
    svg += "</g>\n";
    if !inverted {
        svg += r#"<script>addEventListener("load", () => document.getElementById("heading").append(document.getElementById("footnotes")));</script>"#;
    }
    svg
}
