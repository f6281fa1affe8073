//! `calls`: exact counts and times of calls, to functions and to the kernel.

mod report;
mod row;

use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;

use self::report::Report;
use super::{
    exit::explain_beside_command,
    flags::{
        counting::CountingArgs,
        debug::{DebugArgs, warn_of_server_failures},
    },
};
use crate::{
    capture::{
        probes::{Calls, Pattern, Settings},
        targets::Watch,
    },
    output::terminal,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// Functions whose whole name matches: `*` is any text. They are looked for in the program,
    /// then in its libraries. FILE is a path, or a library such as libc. Repeatable
    #[arg(long, value_name = "[FILE:]PATTERN", group = "what")]
    function: Vec<String>,
    /// System calls, with their errors
    #[arg(long, group = "what")]
    syscalls: bool,
    /// Show every latency histogram [default: only if there are three rows or fewer]
    #[arg(long)]
    histogram: bool,
    /// With -p, count children's calls even in a file that other processes use, which slows those
    #[arg(long, requires = "function")]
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

fn count(args: &Args) -> Result<ExitCode> {
    let counting = &args.counting;
    let settings = Settings {
        patterns: args
            .function
            .iter()
            .map(|pattern| Pattern::parse(pattern))
            .collect::<Result<_>>()?,
        syscalls: args.syscalls,
        children: args.children,
        debug_files: args.debug.files()?.unwrap_or_default(),
    };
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
    counting.wait(&mut watch);
    let report = Report::new(described, calls.warnings.clone(), calls.stop()?);
    let written = counting.write(
        &result,
        || report.json(),
        |to| report.write_text(args.histogram, to),
    );
    // A command that outlives -d goes on without the probes.
    drop(calls);
    let status = super::exit::finish(watch, false)?;
    written.map(|()| status)
}
