//! The file formats: each writes the model, and some read it.

mod callgrind;
mod firefox;
mod folded;
mod foreign;
mod html;
pub mod input;
mod json;
mod markdown;
mod open;
pub mod perf_data;
pub mod perf_script;
mod pprof;
mod safe;
mod speedscope;
mod svg;
#[cfg(test)]
mod tests;
mod text;
mod tracers;

use std::io::{self, Write};

pub use callgrind::Names as CallgrindNames;
pub use html::write_diff as write_diff_html;
pub use input::Reading;
pub use json::write_diff as write_diff_json;
pub use markdown::write_diff as write_diff_markdown;
pub use open::read;
pub use safe::{printable, shortened};
pub use svg::write_diff as write_diff_svg;
pub use text::write_locks;
pub use text::{Table, matching, write_diff as write_diff_text};

use crate::profile::{Profile, ViewOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Svg,
    Html,
    Folded,
    Pprof,
    Text,
    Speedscope,
    Firefox,
    Callgrind,
    Json,
    Markdown,
}

const ENDINGS: [(&str, Format); 12] = [
    (".svg", Format::Svg),
    (".html", Format::Html),
    (".folded", Format::Folded),
    (".collapsed", Format::Folded),
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".txt", Format::Text),
    (".speedscope.json", Format::Speedscope),
    (".firefox.json", Format::Firefox),
    (".callgrind", Format::Callgrind),
    (".json", Format::Json),
    (".md", Format::Markdown),
];

impl Format {
    /// The format that a file's name implies. Any name may have `.gz` added.
    pub fn of_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let plain = name.strip_suffix(".gz").unwrap_or(&name);
        let mut endings = ENDINGS.iter();
        let known = endings.find(|(ending, _)| name.ends_with(ending) || plain.ends_with(ending));
        let callgrind = name.starts_with("callgrind.out");
        known
            .map(|&(_, format)| format)
            .or(callgrind.then_some(Self::Callgrind))
    }

    /// The endings that imply a format, for a message.
    pub fn endings() -> String {
        ENDINGS.map(|(ending, _)| ending).join(" ")
    }

    /// Writes a profile that has been through [`Profile::filtered`]. `to` should be buffered.
    pub fn write(
        self,
        profile: &Profile,
        options: &ViewOptions,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        match self {
            Self::Svg => svg::write(profile, options, to),
            Self::Html => html::write(profile, options, to),
            Self::Folded => folded::write(profile, options, to),
            Self::Text => text::write(profile, options, to),
            Self::Pprof => pprof::write(profile, to),
            Self::Speedscope => speedscope::write(profile, options, to),
            Self::Firefox => firefox::write(profile, options, to),
            Self::Json => json::write(profile, options, to),
            Self::Markdown => markdown::write(profile, options, to),
            Self::Callgrind => callgrind::write(profile, options, to),
        }
    }
}
