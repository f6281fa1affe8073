//! `-o` and `-f`.

use std::path::PathBuf;

use anyhow::Result;

use crate::{formats::Format, output::Outputs};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write to this file, in the format that its name implies; `-` is stdout. Repeatable
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format, whatever the name. For one output only
    #[arg(short, long, ignore_case = true)]
    format: Option<FormatName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum FormatName {
    /// A flame graph (.svg)
    Svg,
    /// One page to explore and share: flame graph, table, timeline and lines (.html)
    Html,
    /// Folded stacks (.folded, .collapsed)
    #[value(alias = "collapsed")]
    Folded,
    /// The saved form, which `report` reopens (.pb.gz, .pprof)
    Pprof,
    /// A table of functions (.txt)
    Text,
    /// For speedscope (.speedscope.json)
    Speedscope,
    /// For the Firefox Profiler, with a timeline (.firefox.json, .firefox.json.gz)
    Firefox,
    /// For KCachegrind (.callgrind, callgrind.out*)
    Callgrind,
    /// The table, for programs (.json)
    Json,
    /// The table, for a pull request (.md)
    #[value(alias = "md")]
    Markdown,
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Svg => Self::Svg,
            FormatName::Html => Self::Html,
            FormatName::Folded => Self::Folded,
            FormatName::Pprof => Self::Pprof,
            FormatName::Text => Self::Text,
            FormatName::Speedscope => Self::Speedscope,
            FormatName::Firefox => Self::Firefox,
            FormatName::Json => Self::Json,
            FormatName::Markdown => Self::Markdown,
            FormatName::Callgrind => Self::Callgrind,
        }
    }
}

impl OutputArgs {
    /// Checks the paths, so call it before sampling starts.
    pub fn for_recording(&self) -> Result<Outputs> {
        Outputs::for_recording(&self.output, self.format.map(Format::from))
    }

    /// For commands that read saved profiles, and print a table unless asked for more.
    pub fn for_reading(&self) -> Result<Outputs> {
        Outputs::new(&self.output, self.format.map(Format::from), Format::Text)
    }
}
