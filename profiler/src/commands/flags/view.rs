//! The flags that filter a profile and choose how it is shown.

use anyhow::Result;
use regex::Regex;

use crate::{
    profile::{Filters, Query, ViewOptions},
    sys::failure::Failure,
};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Shaping")]
pub struct ViewArgs {
    /// Keep only the stacks with a frame that matches. Repeatable
    #[arg(long, value_name = "REGEX")]
    focus: Vec<String>,
    /// Drop the stacks with a frame that matches. Repeatable
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
    /// Drop the frames that match, and give their time to their callers. Repeatable
    #[arg(long, value_name = "REGEX")]
    hide: Vec<String>,
    /// Keep only the frames that match, and give the others' time to their callers. Repeatable
    #[arg(long, value_name = "REGEX")]
    show: Vec<String>,
    /// Give each process or each title a root of its own, and each thread name a frame
    #[arg(
        long,
        value_name = "pid,title,thread",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    split: Vec<Split>,
    /// Tell a function's source lines apart
    #[arg(long)]
    lines: bool,
    /// Count inlined calls as part of the function that holds them
    #[arg(long)]
    no_inline: bool,
    /// Show the interpreter's own frames on the way to each script function
    #[arg(long)]
    runtime_frames: bool,
    /// Make leaves the roots, to see who calls the hot functions
    #[arg(long)]
    reverse: bool,
    /// Draw the graph from the top down
    #[arg(long)]
    inverted: bool,
    /// The title of the graph or table
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Put the source around each sampled line in an .html output, for all who get it to read
    #[arg(long)]
    embed_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Split {
    #[value(alias = "process")]
    Pid,
    Title,
    Thread,
}

impl ViewArgs {
    pub fn options(&self) -> Result<ViewOptions> {
        let patterns = |flag, texts: &[String]| -> Result<Vec<Regex>> {
            texts.iter().map(|text| pattern(flag, text)).collect()
        };
        Ok(ViewOptions {
            filters: Filters {
                focus: patterns("--focus", &self.focus)?,
                ignore: patterns("--ignore", &self.ignore)?,
                hide: patterns("--hide", &self.hide)?,
                show: patterns("--show", &self.show)?,
                pids: Vec::new(),
            },
            split_pid: self.split.contains(&Split::Pid),
            split_title: self.split.contains(&Split::Title),
            split_thread: self.split.contains(&Split::Thread),
            lines: self.lines,
            no_inline: self.no_inline,
            runtime_frames: self.runtime_frames,
            reverse: self.reverse,
            inverted: self.inverted,
            title: self.title.clone(),
            read_source: self.embed_source.then_some(super::source::read),
            query: Query::default(),
        })
    }
}

/// `[truncated]`, `libz.so.1+0x2a40` or `vfs_read_[k]`, which would be valid patterns for something
/// else.
fn is_one_of_our_names(text: &str) -> bool {
    let shapes = r"^\[[a-z ]{4,}\]$|^[\w.+-]+\+0x[0-9a-f]+$|^[\w.:]*_\[[kij]\]$";
    Regex::new(shapes).is_ok_and(|shapes| shapes.is_match(text))
}

pub fn pattern(flag: &str, text: &str) -> Result<Regex> {
    let meant = match is_one_of_our_names(text) {
        true => &regex::escape(text),
        false => text,
    };
    Regex::new(meant).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or(&error);
        Failure::usage(format!(
            "{flag} '{text}' is not a regular expression: {cause}. To match that very text, \
             write '{}'",
            regex::escape(text)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_we_print_matches_itself_and_not_what_it_would_as_a_pattern() {
        for (text, same, other) in [
            ("[truncated]", "[truncated]", "main"),
            (
                "libstdc++.so.6+0x2a40",
                "libstdc++.so.6+0x2a40",
                "libstdcc.so.60x2a40",
            ),
            ("vfs_read_[k]", "vfs_read_[k]", "vfs_read_k"),
            ("^[a-m]+$", "calf", "[a-m]"),
            (r"\[truncated\]", "[truncated]", "main"),
        ] {
            let pattern = pattern("--focus", text).unwrap();
            assert!(pattern.is_match(same) && !pattern.is_match(other), "{text}");
        }
    }
}
