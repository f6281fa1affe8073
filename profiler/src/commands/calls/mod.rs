//! `calls`: exact counts and times of calls, to functions and to the kernel.

mod callgrind;
mod lines;
mod monitor;
mod report;
mod row;
mod sums;
mod tables;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use clap::ArgGroup;

use self::{monitor::Monitor, report::Report};
use super::{
    exit::explain_beside_command,
    flags::{
        counting::CountingArgs,
        debug::{DebugArgs, warn_of_server_failures},
    },
};
use crate::{
    capture::{
        counters::Wanted,
        probes::{Calls, Pattern, Settings},
        targets::Watch,
    },
    formats::Format,
    output::{Destination, terminal},
    sys::failure::Failure,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// Functions whose whole name matches: `*` is any text. They are looked for in the program,
    /// then in its libraries. FILE is a path, a library such as libc, or `kernel`. Repeatable
    #[arg(long, value_name = "[FILE:]PATTERN", group = "what")]
    function: Vec<String>,
    /// Each function's calls and time by caller, and its self time. -o NAME.callgrind saves them
    #[arg(long, requires = "function")]
    callers: bool,
    /// Count up to four events in each function, such as page-faults or instructions:u
    #[arg(
        short,
        long,
        value_name = "EVENT,...",
        value_delimiter = ',',
        requires = "function"
    )]
    event: Vec<String>,
    /// How often each source line of these functions ran. -o NAME.info saves it as lcov. Repeatable
    #[arg(long, value_name = "[FILE:]PATTERN", group = "what")]
    lines: Vec<String>,
    /// Where the source is now, if it has moved. Repeatable
    #[arg(long, value_name = "DIR", requires = "lines")]
    source_dir: Vec<PathBuf>,
    /// System calls, with their errors
    #[arg(long, group = "what")]
    syscalls: bool,
    /// Show every latency histogram [default: only if there are three rows or fewer]
    #[arg(long)]
    histogram: bool,
    /// Probe a file in every process, and go on however much that slows the others. With -p, this
    /// counts children's calls in a file that others use
    #[arg(long)]
    children: bool,
    #[command(flatten)]
    debug: DebugArgs,
    #[command(flatten)]
    counting: CountingArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    count(&args).or_else(|error| {
        Ok(explain_beside_command(
            args.counting.target.has_command(),
            &error,
        ))
    })
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let parse = |texts: &[String]| {
            texts
                .iter()
                .map(|text| Pattern::parse(text))
                .collect::<Result<_>>()
        };
        if self.children && self.function.is_empty() && self.lines.is_empty() {
            return Err(Failure::usage("--children needs --function or --lines"));
        }
        Ok(Settings {
            patterns: parse(&self.function)?,
            lines: parse(&self.lines)?,
            syscalls: self.syscalls,
            callers: self.callers,
            events: match self.event.is_empty() {
                true => Vec::new(),
                false => Wanted::parse(&self.event)?,
            },
            children: self.children,
            debug_files: self.debug.files()?.unwrap_or_default(),
        })
    }
}

fn count(args: &Args) -> Result<ExitCode> {
    let (counting, settings) = (&args.counting, args.settings()?);
    let target = counting.target.target()?;
    let result = counting.destination()?;
    let described = target.describe();
    let attached = Calls::attach(&target, &settings);
    warn_of_server_failures();
    let mut calls = attached?;
    calls
        .warnings
        .iter()
        .for_each(|warning| terminal::say(warning));

    let mut watch = Watch::new(&target.selector)?;
    calls.start(&target.selector)?;
    counting.launch(&target, &mut watch, &result)?;
    let stopped = Monitor::new(&settings).wait(counting, &mut watch, &mut calls)?;
    let warnings = calls.warnings.clone();
    let report = Report::new(
        described,
        warnings,
        stopped.clone(),
        &settings,
        calls.stop(&settings)?,
    );
    let mut calls = Some(calls);
    if let Some(why) = &stopped {
        terminal::say(why);
        calls = None;
    }
    let name = match &result {
        Destination::Path(path) => path.file_name().unwrap_or_default().to_string_lossy(),
        _ => "".into(),
    };
    let written = counting.write(
        &result,
        || report.json(),
        |to| match &report.lines {
            _ if args.callers && Format::of_name(&name) == Some(Format::Callgrind) => {
                report.write_callgrind(to)
            }
            Some(lines) if name.ends_with(".info") || name.ends_with(".lcov") => {
                lines.write_lcov(to)
            }
            _ => report.write_text(args.histogram, &args.source_dir, to),
        },
    );
    // A command that outlives -d goes on without the probes.
    drop(calls);
    let status = super::exit::finish(watch, false)?;
    written?;
    if stopped.is_some() {
        bail!("the counts are of part of the run only, since other processes were being slowed");
    }
    Ok(status)
}
