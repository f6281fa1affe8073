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
    format: Option<Format>,
}

impl OutputArgs {
    /// Checks the paths, so call it before sampling starts.
    pub fn for_recording(&self) -> Result<Outputs> {
        Outputs::for_recording(&self.output, self.format)
    }

    /// For commands that read saved profiles, and print a table unless asked for more.
    pub fn for_reading(&self) -> Result<Outputs> {
        Outputs::new(&self.output, self.format, Format::Text)
    }
}
