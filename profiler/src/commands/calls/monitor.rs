//! Waiting for the end, with an eye on what the probes cost the targets and everyone else.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    capture::{
        bpf::host,
        probes::{Burden, Calls, Settings},
        targets::Watch,
    },
    commands::flags::counting::CountingArgs,
    output::{progress::Progress, terminal},
};

const TICK: Duration = Duration::from_millis(200);
/// Shares of the time that one busy thread gets.
const DOMINANT: f64 = 0.25;
const HARMFUL: f64 = 0.05;
/// However crowded the machine, a few calls by others are no reason to stop.
const LEAST_SHARE: f64 = 0.25;

pub struct Monitor {
    /// The share of a CPU that other processes may lose.
    allowed: f64,
    cpus: f64,
    is_for_kernel: bool,
    has_warned: bool,
}

impl Monitor {
    pub fn new(settings: &Settings) -> Self {
        let is_for_kernel = settings.is_for_kernel();
        let cpus = host::online_cpus().map_or(1, |cpus| cpus.len()) as f64;
        let allowed = match settings.children {
            true => f64::INFINITY,
            // Every process runs the kernel's functions, so there the bound is for each CPU.
            false if is_for_kernel => HARMFUL * cpus,
            false => HARMFUL,
        };
        Self {
            allowed,
            cpus,
            is_for_kernel,
            has_warned: false,
        }
    }

    /// Returns why counting must stop before its end, if it must.
    pub fn wait(
        &mut self,
        counting: &CountingArgs,
        watch: &mut Watch,
        calls: &mut Calls,
    ) -> Result<Option<String>> {
        // A command has the terminal to itself.
        let progress = Progress::new(!counting.target.has_command(), counting.duration);
        let began = Instant::now();
        loop {
            progress.show("Counting. Ctrl-C stops.");
            let left = counting
                .duration
                .unwrap_or(Duration::MAX)
                .saturating_sub(began.elapsed());
            if watch.wait(Some(left.min(TICK))).is_some() || left <= TICK {
                return Ok(None);
            }
            let Burden { targets, others } = calls.burden()?;
            let thread_share = self.thread_share();
            if others > self.allowed * thread_share.max(LEAST_SHARE) {
                return Ok(Some(self.explain_stop(others)));
            }
            if targets > DOMINANT * thread_share && !std::mem::replace(&mut self.has_warned, true) {
                let warning = format!(
                    "The probes dominate this run: they cost the targets about {:.0} ms a second. The \
                     counts are exact, but the times include that. Probe functions that run less often.",
                    1000.0 * targets
                );
                // The warning takes the place of the progress line, which is drawn again below it.
                let start = if progress.is_shown() { "\r" } else { "" };
                terminal::say(&format!("{start}{warning}"));
                calls.warnings.push(warning);
            }
        }
    }

    /// How much of a CPU a busy thread gets, which on a crowded machine is less than all of it.
    fn thread_share(&self) -> f64 {
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let runnable = load
            .split([' ', '/'])
            .nth(3)
            .and_then(|count| count.parse().ok());
        // We are one of them.
        self.cpus
            / runnable
                .map_or(0.0, |count: f64| count - 1.0)
                .max(self.cpus)
    }

    fn explain_stop(&self, share: f64) -> String {
        let remedy = match self.is_for_kernel {
            true => "Probe functions that run less often",
            false => {
                "Attach with -p, which spares them, or give the target its own copy of the file"
            }
        };
        format!(
            "Stopped early: the probes were costing other processes about {:.0} ms a second. {remedy}. \
             --children goes on regardless.",
            1000.0 * share
        )
    }
}
