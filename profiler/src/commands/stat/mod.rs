//! `stat`: elapsed, user and system time, and counters.

mod intervals;
mod report;
mod series;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::process::{Pid, WaitOptions, waitpid};

use self::{intervals::Intervals, report::Report};
use super::{
    exit::explain_beside_command,
    flags::{counting::CountingArgs, target::duration},
};
use crate::{
    capture::{
        counters::{Inherited, PerCpu, Run, Topdown, USUAL, Wanted},
        targets::{Ending, Selector, Target, Watch},
    },
    output::{Destination, terminal},
    sys::failure::Failure,
};

/// How long an interrupted command has to end, so that its user and system time can be shown.
const GRACE: Duration = Duration::from_millis(500);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

const DETAILED: [&str; 10] = [
    "L1-dcache-loads",
    "L1-dcache-load-misses",
    "LLC-loads",
    "LLC-load-misses",
    "dTLB-loads",
    "dTLB-load-misses",
    "iTLB-load-misses",
    "iTLB-loads",
    "L1-icache-loads",
    "L1-icache-load-misses",
];
/// How many of those fit beside the usual events, for a target that is not launched.
const DETAILED_PER_CPU: usize = 7;

#[derive(clap::Args)]
pub struct Args {
    /// Count these in place of the usual events. `:u` or `:k` after a name keeps to user or kernel
    /// mode, and `*` matches many tracepoints. Repeatable
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',')]
    event: Vec<String>,
    /// Count the caches and the TLBs too
    #[arg(long)]
    detailed: bool,
    /// Show the processor's slots as retiring, bad speculation, front-end bound and back-end bound
    #[arg(long)]
    topdown: bool,
    /// Print a row, or a line of JSON, for each interval, such as 1s or 100ms
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "repeat")]
    interval: Option<Duration>,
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

impl Args {
    fn wanted(&self, selector: &Selector, topdown: &[Topdown]) -> Result<Vec<Wanted>> {
        let usual = match self.topdown {
            _ if !self.event.is_empty() => &[][..],
            // Other counters would take turns with its own.
            true => &["task-clock"],
            false => &USUAL,
        };
        let detailed = match selector {
            _ if !self.detailed => &[][..],
            Selector::Launched => &DETAILED,
            _ => &DETAILED[..DETAILED_PER_CPU],
        };
        let mut names = self.event.clone();
        names.extend(usual.iter().chain(detailed).map(|&name| name.to_owned()));
        let parts = topdown.iter().flat_map(|topdown| &topdown.events);
        let mut wanted = Wanted::parse(&names)?;
        wanted.retain(|own| !parts.clone().any(|part| part.event.name == own.event.name));
        wanted.extend(parts.cloned());
        Ok(wanted)
    }
}

/// What every run of one `stat` needs.
struct Session<'a> {
    counting: &'a CountingArgs,
    wanted: Vec<Wanted>,
    target: Target,
    result: Destination,
    watch: Watch,
    per_cpu: Option<PerCpu>,
    /// The counters and the PID of the latest run's command.
    inherited: Option<Inherited>,
    pid: Option<u32>,
}

fn stat(args: &Args) -> Result<ExitCode> {
    let counting = &args.counting;
    if args.repeat > 1 && counting.target.has_command() == counting.duration.is_some() {
        return Err(Failure::usage(
            "-r repeats either a command or a duration. Give one of `-- COMMAND` and -d",
        ));
    }
    if args.interval.is_some_and(|time| time < SHORTEST_INTERVAL) {
        return Err(Failure::usage("--interval must be at least 1ms"));
    }
    let topdown = match args.topdown {
        true => Topdown::of_this_machine()?,
        false => Vec::new(),
    };
    let target = counting.target.target()?;
    let wanted = args.wanted(&target.selector, &topdown)?;
    let mut session = Session {
        counting,
        result: counting.destination()?,
        watch: Watch::new(&target.selector)?,
        per_cpu: match target.selector {
            Selector::Launched => None,
            _ => Some(PerCpu::open(&target.selector, &wanted)?),
        },
        inherited: None,
        pid: None,
        wanted,
        target,
    };
    let written = match args.interval {
        Some(length) => session.by_interval(length, &topdown)?,
        None => session.repeated(args.repeat as usize, &topdown)?,
    };
    let status = super::exit::finish(session.watch, false)?;
    written.map(|()| status)
}

impl Session<'_> {
    fn start(&mut self) -> Result<()> {
        match &mut self.per_cpu {
            Some(counters) => counters.start()?,
            None => {
                // Two sets would take turns with the hardware.
                self.inherited = None;
                self.inherited = Some(Inherited::open(&self.wanted)?);
            }
        }
        self.pid = (self.counting).launch(&self.target, &mut self.watch, &self.result)?;
        Ok(())
    }

    /// The totals since `start`.
    fn read(&mut self, ending: Option<Ending>) -> Result<Run> {
        match (&mut self.per_cpu, &self.inherited) {
            (Some(counters), _) => counters.read(),
            (None, counters) => {
                if matches!(ending, Some(Ending::Signal(_))) {
                    self.watch.wait(Some(GRACE));
                }
                let counters = counters.as_ref().expect("a run that was started");
                counters.read(self.pid.unwrap_or_default())
            }
        }
    }

    /// The inner result is that of writing, which fails only once the command has ended.
    fn repeated(&mut self, times: usize, topdown: &[Topdown]) -> Result<Result<()>> {
        let (described, mut runs, mut failures) = (self.target.describe(), Vec::new(), 0);
        loop {
            self.start()?;
            let ending = self.counting.wait(&mut self.watch);
            let run = self.read(ending)?;
            let is_whole = matches!(ending, None | Some(Ending::Command));
            // A run that was cut short would spoil the mean.
            if is_whole || runs.is_empty() {
                runs.push(run);
            }
            if !is_whole || runs.len() == times {
                break;
            }
            // `Watch` reaps only the last.
            if let Some(pid) = self.pid.and_then(|pid| Pid::from_raw(pid as i32)) {
                let ended = waitpid(Some(pid), WaitOptions::empty())?;
                let has_failed = ended.is_some_and(|(_, status)| status.exit_status() != Some(0));
                failures += u32::from(has_failed);
            }
        }
        let report = Report::new(described, &runs, topdown);
        let written =
            (self.counting).write(&self.result, || report.json(), |to| report.write_text(to));
        if failures > 0 {
            terminal::say(&format!(
                "The command failed in {failures} of the runs before the last. They are in the mean."
            ));
        }
        Ok(written)
    }

    fn by_interval(&mut self, length: Duration, topdown: &[Topdown]) -> Result<Result<()>> {
        let described = self.target.describe();
        let mut intervals = Intervals {
            length,
            is_json: self.counting.is_json(),
            target: &described,
            topdown,
            last: None,
        };
        self.start()?;
        let began = Instant::now();
        let end = self.counting.duration.unwrap_or(Duration::MAX);
        let written = self.result.clone().write(|to: &mut dyn Write| {
            let totals = loop {
                let elapsed = began.elapsed();
                let (left, step) = (end.saturating_sub(elapsed), intervals.time_left(elapsed));
                let ending = self.watch.wait(Some(left.min(step)));
                let totals = self.read(ending).map_err(io::Error::other)?;
                intervals.write(&totals, to)?;
                if ending.is_some() || left <= step {
                    break totals;
                }
            };
            if !intervals.is_json {
                writeln!(to)?;
                Report::new(described.clone(), &[totals], topdown).write_text(to)?;
            }
            Ok(())
        });
        self.counting.warn_of_left_out();
        Ok(written)
    }
}
