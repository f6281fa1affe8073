//! What the user asked to see of a profile, as plain data.

use std::time::SystemTime;

use regex::Regex;

use super::{Direction, GroupBy, LineIds, Location};

#[derive(Clone, Debug, Default)]
pub struct ViewOptions {
    pub filters: Filters,
    /// A root for each process, `name (pid)`.
    pub split_pid: bool,
    /// Roots named by their processes' titles.
    pub split_title: bool,
    /// A frame for each thread name.
    pub split_thread: bool,
    pub lines: bool,
    pub no_inline: bool,
    /// Keep an interpreter's own frames on the way to a script's.
    pub runtime_frames: bool,
    /// Leaves as roots.
    pub reverse: bool,
    /// Drawn top down.
    pub inverted: bool,
    pub title: Option<String>,
    /// Given if a page is to hold source text.
    pub read_source: Option<ReadSource>,
    pub query: Query,
}

/// Reads the file at a frame's path, if it may be read.
pub type ReadSource = fn(&str) -> Option<SourceFile>;

pub struct SourceFile {
    pub text: String,
    pub modified: SystemTime,
}

impl ViewOptions {
    /// The location's lines, less the inlined ones if those are not wanted.
    pub fn shown_lines<'a>(&self, location: &'a Location) -> &'a [LineIds] {
        if self.no_inline {
            &location.lines[..1]
        } else {
            &location.lines
        }
    }
}

/// These change the profile itself, so they reach every output.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    /// Keep the stacks that have a match for one of these.
    pub focus: Vec<Regex>,
    /// Drop the stacks that have a match.
    pub ignore: Vec<Regex>,
    /// Drop the frames that match.
    pub hide: Vec<Regex>,
    /// Drop the frames that match none of these, if any are given.
    pub show: Vec<Regex>,
    /// Keep the samples of these processes, if any are given.
    pub pids: Vec<u32>,
}

/// The question that the text format answers.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub by: GroupBy,
    pub tree: bool,
    /// The callers or callees of the functions that match.
    pub around: Vec<(Direction, Regex)>,
    /// The most rows in a table.
    pub limit: Option<usize>,
}
