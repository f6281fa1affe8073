//! `stat`: elapsed, user and system time, and counters.

mod report;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use rustix::process::{Pid, WaitOptions, waitpid};

use self::report::Report;
use super::{exit::explain_beside_command, flags::counting::CountingArgs};
use crate::{
    capture::{
        counters::{Inherited, PerCpu, Run, Wanted},
        targets::{Ending, Selector, Watch},
    },
    output::terminal,
    sys::failure::Failure,
};

/// How long an interrupted command has to end, so that its user and system time can be shown.
const GRACE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Count these in place of the usual events. `:u` or `:k` after a name keeps to user or kernel
    /// mode, and `*` matches many tracepoints. Repeatable
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',')]
    event: Vec<String>,
    /// Measure N times, and show the mean and the standard deviation
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    repeat: u32,
    #[command(flatten)]
    counting: CountingArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    stat(&args).or_else(|error| {
        Ok(explain_beside_command(
            args.counting.target.has_command(),
            &error,
        ))
    })
}

fn stat(args: &Args) -> Result<ExitCode> {
    let counting = &args.counting;
    if args.repeat > 1 && counting.target.has_command() == counting.duration.is_some() {
        return Err(Failure::usage(
            "-r repeats either a command or a duration. Give one of `-- COMMAND` and -d",
        ));
    }
    let wanted = Wanted::parse(&args.event)?;
    let target = counting.target.target()?;
    let result = counting.destination()?;
    let mut watch = Watch::new(&target.selector)?;
    let mut per_cpu = match target.selector {
        Selector::Launched => None,
        _ => Some(PerCpu::open(&target.selector, &wanted)?),
    };
    let described = target.describe();

    let mut runs: Vec<Run> = Vec::new();
    let mut failures = 0;
    loop {
        let (run, pid, ending) = match &mut per_cpu {
            Some(counters) => {
                counters.start()?;
                let pid = counting.launch(&target, &mut watch, &result)?;
                let ending = counting.wait(&mut watch);
                (counters.read()?, pid, ending)
            }
            None => {
                let counters = Inherited::open(&wanted)?;
                let pid = counting.launch(&target, &mut watch, &result)?;
                let ending = counting.wait(&mut watch);
                if matches!(ending, Some(Ending::Signal(_))) {
                    watch.wait(Some(GRACE));
                }
                (counters.read(pid.unwrap_or_default())?, pid, ending)
            }
        };
        let is_whole = matches!(ending, None | Some(Ending::Command));
        // A run that was cut short would spoil the mean.
        if is_whole || runs.is_empty() {
            runs.push(run);
        }
        if !is_whole || runs.len() == args.repeat as usize {
            break;
        }
        // `Watch` reaps only the last.
        if let Some(pid) = pid.and_then(|pid| Pid::from_raw(pid as i32)) {
            let ended = waitpid(Some(pid), WaitOptions::empty())?;
            failures += u32::from(ended.is_some_and(|(_, status)| status.exit_status() != Some(0)));
        }
    }

    let report = Report::new(described, &runs);
    let written = counting.write(&result, || report.json(), |to| report.write_text(to));
    if failures > 0 {
        terminal::say(&format!(
            "The command failed in {failures} of the runs before the last. They are in the mean."
        ));
    }
    let status = super::exit::finish(watch, false)?;
    written.map(|()| status)
}
