//! One off-CPU sample, and how much of its time has been counted.
//!
//! Where causes are wanted, a `Woken` claims its part of the blocked time first. Whatever the
//! reports then add has no known cause, so the totals do not depend on wakers being seen.

use profiler_common::{records::Waited, waking::Woken};

use super::{
    aggregator::{Aggregator, SampleKey},
    causes::{Cause, Culprit},
    locks::{Locks, Waiter},
};
use crate::profile::ThreadState;

/// How blocked time is counted.
#[derive(Default)]
pub enum Method {
    #[default]
    Plain,
    Wakers,
    Locks(Box<Locks>),
}

pub struct Wait {
    /// Its stack has no state yet: each part of the wait gives it one.
    pub key: SampleKey,
    /// Merged waits mostly have one waker, so their stack need not be found again.
    last: Option<Counted>,
    /// When its sample was taken.
    began: u64,
    /// Only for `Inquiry::Locks`.
    pub waiter: Option<Waiter>,
    /// These three are what has been counted already, in this interval or an earlier one.
    blocked: u64,
    runnable: u64,
    waits: u64,
    /// The kernel had forgotten this wait at the last cut.
    pub is_gone: bool,
}

/// Where a part of a wait was counted.
#[derive(Clone, Copy)]
struct Counted {
    state: ThreadState,
    cause: u32,
    stack: u32,
}

/// Time in one state that is yet to be counted.
pub struct Part {
    pub start: u64,
    pub length: u64,
    pub samples: u64,
    /// It is one stretch of time, and not the sum of several, so `start` is true.
    pub is_placed: bool,
    /// How long that wait has been blocked in all, if it is placed.
    pub whole_wait: u64,
}

impl Wait {
    pub fn new(key: SampleKey, began: u64, waiter: Option<Waiter>) -> Self {
        Self {
            key,
            last: None,
            began,
            waiter,
            blocked: 0,
            runnable: 0,
            waits: 0,
            is_gone: false,
        }
    }

    pub fn carry_over(&mut self, old: &Aggregator, new: &mut Aggregator) {
        self.key = new.carry_over(old, self.key);
        self.last = None;
    }

    /// Counts the blocked part that has just ended, after any earlier ones whose ends went unseen.
    pub fn wake(
        &mut self,
        woken: &Woken,
        culprit: Option<Culprit>,
        method: &Method,
        aggregator: &mut Aggregator,
    ) {
        let state = ThreadState::Blocked;
        if let Some(unseen) = self.take(state, woken.blocked_before, woken.merged, aggregator) {
            self.count(state, &unseen, None, method, aggregator);
        }
        let whole_wait = woken.tag.time.saturating_sub(woken.since);
        let total = woken.blocked_before + whole_wait;
        if let Some(part) = self.take(state, total, woken.merged + 1, aggregator) {
            let part = Part {
                start: woken.tag.time - part.length,
                is_placed: true,
                whole_wait,
                ..part
            };
            self.count(state, &part, culprit, method, aggregator);
        }
    }

    pub fn add(&mut self, report: &Waited, method: &Method, aggregator: &mut Aggregator) {
        for (state, total) in [
            (ThreadState::Blocked, report.blocked),
            (ThreadState::Runnable, report.runnable),
        ] {
            if let Some(part) = self.take(state, total, 1 + report.merged, aggregator) {
                self.count(state, &part, None, method, aggregator);
            }
        }
    }

    /// What is new, now that `waits` waits have spent `total` in this state.
    fn take(
        &mut self,
        state: ThreadState,
        total: u64,
        waits: u64,
        aggregator: &mut Aggregator,
    ) -> Option<Part> {
        let start = self.began + self.blocked + self.runnable;
        let counted = match state {
            ThreadState::Blocked => &mut self.blocked,
            _ => &mut self.runnable,
        };
        if total <= *counted {
            return None;
        }
        let before = std::mem::replace(counted, total);
        let new_waits = waits.saturating_sub(self.waits);
        // Waits for locks have no kernel frames for merging to blur.
        if self.waiter.is_none() {
            aggregator.counts.merged += new_waits.saturating_sub(u64::from(self.waits == 0));
        }
        self.waits += new_waits;
        Some(Part {
            start,
            length: total - before,
            // A wait that began in an earlier interval is a sample of this one too.
            samples: new_waits.max(u64::from(before > 0)),
            is_placed: waits == 1,
            whole_wait: if waits == 1 { total } else { 0 },
        })
    }

    fn count(
        &mut self,
        state: ThreadState,
        part: &Part,
        culprit: Option<Culprit>,
        method: &Method,
        aggregator: &mut Aggregator,
    ) {
        let cause = match (method, state) {
            (Method::Locks(locks), _) => {
                if let (Some(waiter), ThreadState::Blocked) = (&self.waiter, state) {
                    locks.count(waiter, self.key, part, aggregator);
                }
                return;
            }
            (Method::Wakers, ThreadState::Blocked) => aggregator.causes.intern(Cause {
                lock: None,
                culprit,
            }),
            _ => 0,
        };
        let stack = match self.last {
            Some(last) if (last.state, last.cause) == (state, cause) => last.stack,
            _ => aggregator.stacks.in_state(self.key.stack, state, cause),
        };
        self.last = Some(Counted {
            state,
            cause,
            stack,
        });
        aggregator.add(self.key.task, stack, part.start, part.samples, part.length);
    }
}
