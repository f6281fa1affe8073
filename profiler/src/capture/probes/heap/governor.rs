//! Keeping probes on an allocator from costing a running target too much of its speed.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use profiler_common::heap::counter;

use super::Placer;
use crate::capture::probes::uprobes::Uprobes;

/// How long probes stay in before their cost is judged: for `--alloc`, and for `--leaks`.
const SHORT_WINDOW: Duration = Duration::from_millis(50);
const LONG_WINDOW: Duration = Duration::from_secs(1);
/// The share of its time that thinning aims to take from a target. It is under the third that is
/// promised, since a probe costs more amid real work than when it is measured.
const THINNED_LOSS: f64 = 0.18;
const MAX_LOSS_FOR_LEAKS: f64 = 0.5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Take the probes out for as long as it takes to make up for their cost.
    Thin,
    /// Fail if they cost too much.
    Guard,
}

pub struct Governor {
    pub placer: Placer,
    pub policy: Policy,
    /// What one probe costs.
    pub hit_ns: u64,
}

/// Running totals for the targets, with times in nanoseconds.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    in_probes: u64,
    on_cpu: u64,
    runnable: u64,
}

impl Reading {
    /// The share of their speed that the targets have lost since `earlier`. One that mostly sleeps
    /// loses little, whatever share of its CPU time the probes take.
    fn loss_since(&self, earlier: &Self) -> f64 {
        let in_probes = (self.in_probes - earlier.in_probes) as f64;
        // The totals fall when a thread ends.
        let on_cpu = (self.on_cpu.saturating_sub(earlier.on_cpu) as f64).max(in_probes);
        let wanting_cpu = on_cpu + self.runnable.saturating_sub(earlier.runnable) as f64;
        let busy = wanting_cpu / (self.at - earlier.at).as_nanos().max(1) as f64;
        in_probes / on_cpu.max(1.0) * busy.min(1.0)
    }
}

/// For how long probes must stay out, after they were in for `window` at this loss.
fn rest_after(window: Duration, loss: f64) -> Duration {
    window.mul_f64((loss / THINNED_LOSS - 1.0).max(0.0))
}

impl Governor {
    fn read(&self) -> Result<Reading> {
        let hits = self.placer.counter(counter::HITS)?;
        let mut reading = Reading {
            at: Instant::now(),
            in_probes: hits * self.hit_ns + self.placer.counter(counter::NANOSECONDS)?,
            on_cpu: 0,
            runnable: 0,
        };
        let threads = |pid| {
            fs::read_dir(format!("/proc/{pid}/task"))
                .into_iter()
                .flatten()
        };
        for thread in self.placer.pids().into_iter().flat_map(threads).flatten() {
            let text = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            let mut times = text.split(' ').map(|time| time.parse().unwrap_or(0));
            reading.on_cpu += times.next().unwrap_or(0);
            reading.runnable += times.next().unwrap_or(0);
        }
        Ok(reading)
    }

    /// Runs until `stop` is closed, and returns for how long the probes were out.
    pub fn run(self, mut placed: Uprobes, stop: &Receiver<()>) -> Result<Duration> {
        // Probes must come out on time on a busy machine. This needs a privilege that we may not have.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20);
        let sleep = |time| stop.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        let window = match self.policy {
            Policy::Thin => SHORT_WINDOW,
            Policy::Guard => LONG_WINDOW,
        };
        let (mut earlier, mut unprobed) = (self.read()?, Duration::ZERO);
        while sleep(window) {
            let now = self.read()?;
            let loss = now.loss_since(&earlier);
            log::debug!("probes took {:.0}% of the targets' speed", 100.0 * loss);
            if self.policy == Policy::Guard && loss > MAX_LOSS_FOR_LEAKS {
                bail!(
                    "stopped, since watching every free took about {:.0}% of the target's speed. \
                     Launch it under the profiler, which costs far less, or add --force",
                    (100.0 * loss).min(99.0)
                );
            }
            if self.policy == Policy::Guard || loss <= THINNED_LOSS {
                earlier = now;
                continue;
            }
            let are_out_at_once = placed.are_linked();
            drop(placed);
            let out = if are_out_at_once {
                now.at
            } else {
                Instant::now()
            };
            // An even beat could fall in step with the target's own.
            let jitter = 0.75 + (RandomState::new().hash_one(0) % 512) as f64 / 1024.0;
            let rest = rest_after(out - earlier.at, loss).mul_f64(jitter);
            let goes_on = sleep(rest.saturating_sub(out.elapsed()));
            unprobed += out.elapsed();
            if !goes_on {
                break;
            }
            earlier = self.read()?;
            placed = self.placer.place()?;
            log::debug!("the probes are back in");
        }
        Ok(unprobed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loss_is_of_the_time_that_the_target_wanted_a_cpu() {
        let at = Instant::now();
        let after = |seconds, in_probes: u64, on_cpu: u64, runnable: u64| Reading {
            at: at + Duration::from_secs(seconds),
            in_probes: in_probes * 1_000_000,
            on_cpu: on_cpu * 1_000_000,
            runnable: runnable * 1_000_000,
        };
        let loss = |reading: Reading| (100.0 * reading.loss_since(&after(0, 0, 0, 0))).round();
        assert_eq!(loss(after(1, 600, 1000, 0)), 60.0);
        assert_eq!(loss(after(1, 2400, 4000, 0)), 60.0, "four threads");
        assert_eq!(loss(after(1, 60, 100, 900)), 60.0, "a busy machine");
        assert_eq!(loss(after(1, 60, 100, 0)), 6.0, "mostly asleep");
        assert_eq!(loss(after(1, 0, 0, 0)), 0.0);
    }

    #[test]
    fn rests_leave_a_target_two_thirds_of_its_speed_at_any_cost() {
        for percent in 0..=100 {
            let loss = f64::from(percent) / 100.0;
            let shortest = rest_after(SHORT_WINDOW, loss).mul_f64(0.75);
            let lost = loss * SHORT_WINDOW.div_duration_f64(SHORT_WINDOW + shortest);
            assert!(lost < 1.0 / 3.0, "{percent}%");
        }
    }
}
