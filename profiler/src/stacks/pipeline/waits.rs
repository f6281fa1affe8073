//! Off-CPU samples whose durations are still growing. Each report on one adds what is new in it.

use profiler_common::{
    records::{Tag, Waited},
    walk::WalkEnd,
};
use rustc_hash::FxHashMap;

use super::aggregator::{Aggregator, FrameIndex};

#[derive(Clone, Copy, Default)]
struct Wait {
    task: u32,
    /// Without the frame that says how it waited.
    stack: u32,
    /// What is in a tally already, this period's or an earlier one's.
    blocked: u64,
    runnable: u64,
    waits: u64,
    /// The kernel had forgotten it at the last cut.
    is_gone: bool,
}

/// By the sample's source and time.
#[derive(Default)]
pub struct OpenWaits {
    open: FxHashMap<(u32, u64), Wait>,
    /// Last reports that came through another ring, ahead of their samples, and when they came.
    early: FxHashMap<(u32, u64), (Waited, u64)>,
}

fn key(tag: &Tag) -> (u32, u64) {
    (tag.source, tag.time)
}

impl OpenWaits {
    pub fn begin(&mut self, tag: &Tag, task: u32, stack: u32, aggregator: &mut Aggregator) {
        let mut wait = Wait {
            task,
            stack,
            ..Wait::default()
        };
        match self.early.remove(&key(tag)) {
            Some((report, _)) => wait.add(&report, aggregator),
            None => drop(self.open.insert(key(tag), wait)),
        }
    }

    /// Takes the last reports on some samples.
    pub fn end(&mut self, reports: &[Waited], now: u64, aggregator: &mut Aggregator) {
        for report in reports {
            match self.open.remove(&key(&report.tag)) {
                Some(mut wait) => wait.add(report, aggregator),
                None => drop(self.early.insert(key(&report.tag), (*report, now))),
            }
        }
    }

    /// Every sample before `time` has been read, so reports that came before then are on samples
    /// that were left out, such as those of our own child before it became the command.
    pub fn forget_before(&mut self, time: u64) {
        self.early.retain(|_, (_, came)| *came >= time);
    }

    /// Ends a period, given every wait that the kernel has not reported, and carries those over.
    pub fn cut(&mut self, unreported: &[Waited], old: &mut Aggregator, new: &mut Aggregator) {
        // A last report that has not come in a whole period found no room in the ring.
        self.open
            .retain(|_, wait| !std::mem::replace(&mut wait.is_gone, true));
        for report in unreported {
            if let Some(wait) = self.open.get_mut(&key(&report.tag)) {
                wait.is_gone = false;
                wait.add(report, old);
            }
        }
        for wait in self.open.values_mut() {
            (wait.task, wait.stack) = new.carry_over(old, wait.task, wait.stack);
        }
    }
}

impl Wait {
    fn add(&mut self, report: &Waited, aggregator: &mut Aggregator) {
        let mut waits = (1 + report.merged).saturating_sub(self.waits);
        aggregator.counts.merged += waits.saturating_sub(u64::from(self.waits == 0));
        let mut time = report.tag.time + self.blocked + self.runnable;
        let parts = [
            (FrameIndex::BLOCKED, report.blocked, &mut self.blocked),
            (FrameIndex::RUNNABLE, report.runnable, &mut self.runnable),
        ];
        for (how, total, counted) in parts
            .into_iter()
            .filter(|(_, total, counted)| total > *counted)
        {
            let (indices, end): (&[FrameIndex], WalkEnd) = aggregator.stacks.get(self.stack);
            let stack = aggregator.stack(&[&[how], indices].concat(), end);
            // One that began in an earlier period is a sample of this one too.
            aggregator.add(
                self.task,
                stack,
                time,
                waits.max(u64::from(*counted > 0)),
                total - *counted,
            );
            self.waits += std::mem::take(&mut waits);
            time += total - *counted;
            *counted = total;
        }
    }
}
