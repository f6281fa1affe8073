//! Off-CPU samples whose durations are still growing. Each report on one adds what is new in it.

use profiler_common::records::{Tag, Waited};
use rustc_hash::FxHashMap;

use super::aggregator::{Aggregator, SampleKey};
use crate::profile::ThreadState;

struct Wait {
    /// Its stack has no state yet: each part of the wait gives it one.
    key: SampleKey,
    /// These three are what has been counted already, in this interval or an earlier one.
    blocked: u64,
    runnable: u64,
    waits: u64,
    /// The kernel had forgotten this wait at the last cut.
    is_gone: bool,
}

/// What a sample and the reports on it have in common.
#[derive(PartialEq, Eq, Hash)]
struct WaitId {
    source: u32,
    time: u64,
}

/// A last report that came through another ring, ahead of its sample.
struct EarlyReport {
    report: Waited,
    came: u64,
}

#[derive(Default)]
pub struct OpenWaits {
    open: FxHashMap<WaitId, Wait>,
    early: FxHashMap<WaitId, EarlyReport>,
}

fn key(tag: &Tag) -> WaitId {
    WaitId {
        source: tag.source,
        time: tag.time,
    }
}

impl OpenWaits {
    pub fn begin(&mut self, tag: &Tag, task: u32, stack: u32, aggregator: &mut Aggregator) {
        let mut wait = Wait {
            key: SampleKey { task, stack },
            blocked: 0,
            runnable: 0,
            waits: 0,
            is_gone: false,
        };
        match self.early.remove(&key(tag)) {
            Some(early) => wait.add(&early.report, aggregator),
            None => drop(self.open.insert(key(tag), wait)),
        }
    }

    /// Takes the last reports on some samples.
    pub fn end(&mut self, reports: &[Waited], now: u64, aggregator: &mut Aggregator) {
        for report in reports {
            match self.open.remove(&key(&report.tag)) {
                Some(mut wait) => wait.add(report, aggregator),
                None => drop(self.early.insert(
                    key(&report.tag),
                    EarlyReport {
                        report: *report,
                        came: now,
                    },
                )),
            }
        }
    }

    /// Every sample before `time` has been read, so reports that came before then are on samples
    /// that were left out, such as those of our own child before it became the command.
    pub fn forget_before(&mut self, time: u64) {
        self.early.retain(|_, early| early.came >= time);
    }

    /// Ends an interval, given every wait that the kernel has not reported, and carries those over.
    pub fn cut(&mut self, unreported: &[Waited], old: &mut Aggregator, new: &mut Aggregator) {
        // A last report that has not come in a whole interval found no room in the ring.
        self.open
            .retain(|_, wait| !std::mem::replace(&mut wait.is_gone, true));
        for report in unreported {
            if let Some(wait) = self.open.get_mut(&key(&report.tag)) {
                wait.is_gone = false;
                wait.add(report, old);
            }
        }
        for wait in self.open.values_mut() {
            wait.key = new.carry_over(old, wait.key);
        }
    }
}

impl Wait {
    fn add(&mut self, report: &Waited, aggregator: &mut Aggregator) {
        let mut waits = (1 + report.merged).saturating_sub(self.waits);
        aggregator.counts.merged += waits.saturating_sub(u64::from(self.waits == 0));
        let mut time = report.tag.time + self.blocked + self.runnable;
        let parts = [
            (ThreadState::Blocked, report.blocked, &mut self.blocked),
            (ThreadState::Runnable, report.runnable, &mut self.runnable),
        ];
        for (state, total, counted) in parts
            .into_iter()
            .filter(|(_, total, counted)| total > *counted)
        {
            let stack = aggregator.stacks.in_state(self.key.stack, state);
            // A wait that began in an earlier interval is a sample of this one too.
            let samples = waits.max(u64::from(*counted > 0));
            aggregator.add(self.key.task, stack, time, samples, total - *counted);
            self.waits += std::mem::take(&mut waits);
            time += total - *counted;
            *counted = total;
        }
    }
}
