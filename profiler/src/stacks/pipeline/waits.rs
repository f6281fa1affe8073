//! Off-CPU samples whose durations are still growing. Each report on one adds what is new in it.

use std::path::PathBuf;

use profiler_common::{
    records::{Sample, Tag, Waited},
    waking::{Futex, REUSE_FOR, Woken},
    walk::WalkEnd,
};
use rustc_hash::FxHashMap;

use super::{
    ProcessState,
    aggregator::{Aggregator, SampleKey},
    causes::Culprit,
    locks::{Asleep, LockKey, Locks},
    wait::{Method, Wait},
};
use crate::{profile::ThreadState, stacks::process::AddressSpace};

/// What is to be found out about the cause of each wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inquiry {
    None,
    Wakers,
    /// Only the waits for locks are kept, with their holders.
    Locks,
}

pub struct Waker {
    pub culprit: Culprit,
    pub tid: u32,
    /// The futex that it is waking.
    pub released: Option<LockKey>,
}

/// A thread that has not been woken: its sample, and when its present wait began.
pub struct Blocked {
    pub tag: Tag,
    pub since: u64,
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
    method: Method,
    open: FxHashMap<WaitId, Wait>,
    early: FxHashMap<WaitId, EarlyReport>,
    wakers: FxHashMap<WaitId, Waker>,
}

fn key(tag: &Tag) -> WaitId {
    WaitId {
        source: tag.source,
        time: tag.time,
    }
}

impl OpenWaits {
    pub fn inquire(&mut self, inquiry: Inquiry, debug_dirs: &[PathBuf]) {
        self.method = match inquiry {
            Inquiry::None => Method::Plain,
            Inquiry::Wakers => Method::Wakers,
            Inquiry::Locks => Method::Locks(Box::new(Locks::new(debug_dirs))),
        };
    }

    pub fn begin(
        &mut self,
        sample: &Sample,
        sample_key: SampleKey,
        space: Option<&mut AddressSpace<ProcessState>>,
        aggregator: &mut Aggregator,
    ) {
        let waiter = match &mut self.method {
            Method::Locks(locks) => Some(locks.begin(sample, sample_key.stack, space, aggregator)),
            _ => None,
        };
        let mut wait = Wait::new(sample_key, sample.tag.time, waiter);
        match self.early.remove(&key(&sample.tag)) {
            Some(early) => wait.add(&early.report, &self.method, aggregator),
            None => drop(self.open.insert(key(&sample.tag), wait)),
        }
    }

    pub fn add_waker(&mut self, sample: &Sample, stack: u32, aggregator: &mut Aggregator) {
        let futex = Futex(sample.period);
        let waker = Waker {
            culprit: Culprit {
                // Any state but running sheds the frames of the tracepoint.
                stack: aggregator.stacks.in_state(stack, ThreadState::Blocked, 0),
                thread_name: sample.thread_name,
                lacks_user_half: sample.end == WalkEnd::NO_USER_HALF && sample.lineage != 0,
            },
            tid: sample.tid,
            released: (futex.is_release()).then(|| LockKey::of(sample, futex.address())),
        };
        self.wakers.insert(key(&sample.tag), waker);
    }

    /// Takes the end of the blocked part of a wait.
    pub fn wake(&mut self, woken: &Woken, aggregator: &mut Aggregator) {
        let waker = self.wakers.get(&key(&woken.waker));
        let wait = self.open.get_mut(&key(&woken.wait));
        if let Method::Locks(locks) = &mut self.method {
            let wait = wait.as_ref();
            let waiter = wait.and_then(|wait| Some((wait.waiter?, wait.key.stack)));
            locks.woken(woken, waiter, waker);
        }
        if let Some(wait) = wait {
            let culprit = waker.map(|waker| waker.culprit);
            wait.wake(woken, culprit, &self.method, aggregator);
        }
    }

    /// Takes the last reports on some samples.
    pub fn end(&mut self, reports: &[Waited], now: u64, aggregator: &mut Aggregator) {
        for report in reports {
            match self.open.remove(&key(&report.tag)) {
                Some(mut wait) => wait.add(report, &self.method, aggregator),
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
        self.wakers.retain(|id, _| id.time + REUSE_FOR >= time);
        if let Method::Locks(locks) = &mut self.method {
            locks.keep_only(self.open.values().flat_map(|wait| &wait.waiter));
        }
    }

    /// Before a cut at `now`, finds who has the locks that have not been given up.
    pub fn find_holders(&mut self, now: u64, blocked: &dyn Fn() -> Vec<Blocked>) {
        let Method::Locks(locks) = &mut self.method else {
            return;
        };
        let owners = locks.owners();
        let asleep = blocked().into_iter().filter_map(|Blocked { tag, since }| {
            let wait = self.open.get(&key(&tag))?;
            Some(Asleep {
                waiter: wait.waiter?,
                stack: wait.key.stack,
                since,
            })
        });
        locks.hold(&owners, &asleep.collect::<Vec<_>>(), now);
    }

    /// Ends an interval, given every wait that the kernel has not reported, and carries those over.
    pub fn cut(&mut self, unreported: &[Waited], old: &mut Aggregator, new: &mut Aggregator) {
        // A last report that has not come in a whole interval found no room in the ring.
        self.open
            .retain(|_, wait| !std::mem::replace(&mut wait.is_gone, true));
        for report in unreported {
            if let Some(wait) = self.open.get_mut(&key(&report.tag)) {
                wait.is_gone = false;
                wait.add(report, &self.method, old);
            }
        }
        for wait in self.open.values_mut() {
            wait.carry_over(old, new);
        }
        let mut carried = FxHashMap::default();
        let mut carry = |culprit: &mut Culprit| {
            culprit.stack = *carried.entry(culprit.stack).or_insert_with(|| {
                let stack = new.carry_stack(old, culprit.stack);
                new.stacks.in_state(stack, ThreadState::Blocked, 0)
            });
        };
        for waker in self.wakers.values_mut() {
            carry(&mut waker.culprit);
        }
        if let Method::Locks(locks) = &mut self.method {
            locks.culprits().for_each(carry);
        }
    }
}
