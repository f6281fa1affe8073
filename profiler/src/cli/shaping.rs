//! The flags that filter a profile and choose how it is shown.

use anyhow::Result;
use regex::Regex;

use crate::{
    failure::Failure,
    profile::{Filters, Query, Shaping},
};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Shaping")]
pub struct ShapingArgs {
    /// Keep only the stacks with a frame that matches. Repeatable
    #[arg(long, value_name = "REGEX")]
    focus: Vec<String>,
    /// Drop the stacks with a frame that matches. Repeatable
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
    /// Drop the frames that match, and give their time to their callers. Repeatable
    #[arg(long, value_name = "REGEX")]
    hide: Vec<String>,
    /// Give each process a root of its own, each thread name a frame, or both
    #[arg(
        long,
        value_name = "pid,thread",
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
    /// Make leaves the roots, to see who calls the hot functions
    #[arg(long)]
    reverse: bool,
    /// Draw the graph from the top down
    #[arg(long)]
    inverted: bool,
    /// The title of the graph or table
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Split {
    #[value(alias = "process")]
    Pid,
    Thread,
}

impl ShapingArgs {
    pub fn shaping(&self) -> Result<Shaping> {
        let patterns = |flag, texts: &[String]| -> Result<Vec<Regex>> {
            texts.iter().map(|it| pattern(flag, it)).collect()
        };
        Ok(Shaping {
            filters: Filters {
                focus: patterns("--focus", &self.focus)?,
                ignore: patterns("--ignore", &self.ignore)?,
                hide: patterns("--hide", &self.hide)?,
            },
            split_pid: self.split.contains(&Split::Pid),
            split_thread: self.split.contains(&Split::Thread),
            lines: self.lines,
            no_inline: self.no_inline,
            reverse: self.reverse,
            inverted: self.inverted,
            title: self.title.clone(),
            query: Query::default(),
        })
    }
}

pub fn pattern(flag: &str, text: &str) -> Result<Regex> {
    Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or(&error);
        Failure::wrong_call(format!(
            "{flag} '{text}' is not a regular expression: {cause}. To match that very text, \
             write '{}'",
            regex::escape(text)
        ))
    })
}
