//! `stat`: elapsed, user and system time, and counters.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::ValueHint;
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use super::target::{TargetArgs, duration};
use crate::{
    counters::{Inherited, PerCpu, Run, Wanted, report::Report},
    failure::Failure,
    output::Destination,
    target::{Ending, Selector, Target, Watch, as_own_failure},
    ui::{self, progress::Progress},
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

/// The flags that `stat` and `calls` share.
#[derive(clap::Args)]
pub struct CountingArgs {
    /// How long to count, such as 10s, 500ms or 1m30s [default: until Ctrl-C or the target's end]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    /// Print JSON. An output named *.json implies it
    #[arg(long)]
    json: bool,
    /// Write the result here, and leave stdout to the command
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true, value_hint = ValueHint::FilePath)]
    output: PathBuf,
    #[command(flatten)]
    pub target: TargetArgs,
}

impl CountingArgs {
    pub fn destination(&self) -> Result<Destination> {
        Destination::check(&self.output)
    }

    /// Launches the command, if there is one, and returns its PID.
    pub fn launch(
        &self,
        target: &Target,
        watch: &mut Watch,
        result: &Destination,
    ) -> Result<Option<u32>> {
        let stdout_is_ours = matches!(result, Destination::Stdout);
        let command = target.command.as_ref();
        command
            .map(|it| watch.launch(it, stdout_is_ours))
            .transpose()
    }

    pub fn wait(&self, watch: &mut Watch) -> Option<Ending> {
        // A command has the terminal to itself.
        let progress = Progress::new(!self.target.has_command(), self.duration);
        progress.show("Counting. Ctrl-C stops.");
        watch.wait(self.duration)
    }

    pub fn write(
        &self,
        result: &Destination,
        json: impl FnOnce() -> Value,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let is_json = self.json || self.output.extension().is_some_and(|it| it == "json");
        result.write(|to| match is_json {
            true => writeln!(to, "{:#}", json()),
            false => text(to),
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    stat(&args).map_err(|it| as_own_failure(args.counting.target.has_command(), it))
}

fn stat(args: &Args) -> Result<ExitCode> {
    let counting = &args.counting;
    if args.repeat > 1 && counting.target.has_command() == counting.duration.is_some() {
        return Err(Failure::wrong_call(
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
        if let Some(pid) = pid.and_then(|it| Pid::from_raw(it as i32)) {
            let ended = waitpid(Some(pid), WaitOptions::empty())?;
            failures += u32::from(ended.is_some_and(|it| it.1.exit_status() != Some(0)));
        }
    }

    let report = Report::new(described, &runs);
    let written = counting.write(&result, || report.json(), |to| report.write_text(to));
    if failures > 0 {
        ui::say(&format!(
            "The command failed in {failures} of the runs before the last. They are in the mean."
        ));
    }
    let status = watch.finish(false)?;
    written.map(|()| status)
}
