//! What the readers of all formats share: a file's bytes and lines, and the limits on its cost.

pub mod bytes;
pub mod limits;
mod lines;
pub mod weights;

pub use lines::{Lines, NotUnderstood, Skipped, TextLine};

use crate::profile::Profile;

pub const READABLE: &str = "Give a pprof file, perf.data, folded stacks, or the text of `perf script`, \
    bpftrace or bcc's `profile`. Text must be UTF-8, or UTF-16 with a byte order mark";

pub const NOT_UTF8: &str = "the line is not UTF-8, so the file is binary or in another encoding. \
    Text must be UTF-8, or UTF-16 with a byte order mark";

/// What to take from a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading<'a> {
    /// Which event or sample type, if the file has several.
    pub event: Option<&'a str>,
    pub timeline: bool,
}

#[derive(Debug)]
pub struct Loaded {
    pub profile: Profile,
    /// What was skipped or chosen, for stderr.
    pub remarks: Vec<String>,
}
