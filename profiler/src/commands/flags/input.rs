//! The flags of the subcommands that read saved profiles.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    formats::{self, Format, Reading, perf_data::PerfData},
    output::{Outputs, terminal::remark},
    profile::Profile,
    stacks::{recorded, symbols},
    sys::failure::Failure,
};

/// How many rows a terminal gets unless `--limit` says.
const TERMINAL_ROWS: usize = 40;

#[derive(clap::Args)]
pub struct LimitArgs {
    /// The most rows in a table; 0 is all [default: 40 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    pub limit: Option<usize>,
}

impl LimitArgs {
    pub fn rows(&self, outputs: &Outputs) -> Option<usize> {
        let only_terminal = outputs.iter().all(|output| {
            output.is_terminal() || !matches!(output.format, Format::Text | Format::Json)
        });
        self.limit
            .or(only_terminal.then_some(TERMINAL_ROWS))
            .filter(|&rows| rows > 0)
    }
}

#[derive(clap::Args)]
pub struct InputArgs {
    /// Which perf event, pprof sample type or bpftrace map to read, if a file has several
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
}

impl InputArgs {
    /// Tells stderr what was skipped or chosen. `symbols` is for the frames of a `perf.data`.
    pub fn load(&self, path: &Path, timeline: bool, symbols: &symbols::Options) -> Result<Profile> {
        if path.as_os_str() == "-" && io::stdin().is_terminal() {
            return Err(Failure::usage(
                "`-` reads stdin, which is a terminal. Pipe a profile in",
            ));
        }
        let event = self.event.as_deref();
        let reading = Reading { event, timeline };
        let replay = |data: PerfData| recorded::read(data, reading, symbols);
        let loaded = formats::read(path, reading, &replay)?;
        loaded.remarks.iter().for_each(|text| remark(text));
        if loaded.profile.total().weight == 0 {
            remark(&format!("{} has no samples", path.display()));
        }
        Ok(loaded.profile)
    }
}

/// Repeats on stderr what the recording's summary warned of. `prefix` starts each line.
pub fn warn_of_faults(profile: &Profile, prefix: &str) {
    for warning in profile.summary.warnings() {
        remark(&format!("{prefix}{warning}"));
    }
}

pub fn check_stdin_once(files: &[PathBuf]) -> Result<()> {
    match files.iter().filter(|file| file.as_os_str() == "-").count() {
        0 | 1 => Ok(()),
        _ => Err(Failure::usage(
            "`-` is given twice, and stdin can be read only once",
        )),
    }
}
