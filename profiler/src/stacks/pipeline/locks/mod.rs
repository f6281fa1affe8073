//! Keeping the waits that are for locks, and giving their time to the locks' holders.

mod functions;
mod tenures;
mod totals;

use std::{collections::VecDeque, path::PathBuf};

use profiler_common::{
    records::Sample,
    waking::{Futex, Woken},
};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::totals::LockTotals;
use self::{
    functions::{Class, Classifier, Doubt, Shape},
    tenures::{Release, Tenure, Tenures},
    totals::{Identity, Place},
};
use super::{
    ProcessState,
    aggregator::{Aggregator, SampleKey},
    causes::{Cause, Culprit},
    wait::Part,
    waits::Waker,
};
use crate::{
    profile::ThreadState,
    stacks::process::AddressSpace,
    sys::{memory::RemoteMemory, procfs},
};

/// How many of each thread's latest waits are kept, in case it had a lock during them.
const MAX_SLEEPS: usize = 128;

/// An address in one address space.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LockKey {
    pid: u32,
    execs: u32,
    started: u64,
    address: u64,
}

impl LockKey {
    pub fn of(sample: &Sample, address: u64) -> Self {
        Self {
            pid: sample.space.pid,
            execs: sample.space.execs,
            started: sample.space.started,
            address,
        }
    }
}

#[derive(Clone, Copy)]
enum Purpose {
    Lock(LockKey),
    Unclassed(Doubt),
    Other,
}

/// Who is waiting, and for what.
#[derive(Clone, Copy)]
pub struct Waiter {
    pid: u32,
    tid: u32,
    process_name: [u64; 2],
    thread_name: [u64; 2],
    purpose: Purpose,
}

impl Waiter {
    fn asleep_in(&self, stack: u32) -> Culprit {
        Culprit {
            stack,
            thread_name: self.thread_name,
            lacks_user_half: false,
        }
    }
}

struct Lock {
    shape: Shape,
    identity: Identity,
    /// Other processes may release it, unseen.
    is_shared: bool,
    tenures: Tenures,
}

/// A mutex, and the thread that it says has it, by the id that the process itself knows.
pub struct Owner {
    lock: LockKey,
    tid: u32,
}

/// A thread that is still asleep.
pub struct Asleep {
    pub waiter: Waiter,
    pub stack: u32,
    pub since: u64,
}

pub struct Locks {
    classifier: Classifier,
    locks: FxHashMap<LockKey, Lock>,
    /// The lock that each futex belongs to.
    words: FxHashMap<LockKey, LockKey>,
    /// By thread.
    sleeps: FxHashMap<u32, VecDeque<Tenure>>,
    blind_until: u64,
}

impl Locks {
    pub fn new(debug_dirs: &[PathBuf]) -> Self {
        Self {
            classifier: Classifier::new(debug_dirs),
            locks: FxHashMap::default(),
            words: FxHashMap::default(),
            sleeps: FxHashMap::default(),
            blind_until: 0,
        }
    }

    /// Finds what a wait is for. Its stack has no kernel frames.
    pub fn begin(
        &mut self,
        sample: &Sample,
        stack: u32,
        mut space: Option<&mut AddressSpace<ProcessState>>,
        aggregator: &Aggregator,
    ) -> Waiter {
        let futex = Futex(sample.period);
        let frames = aggregator.stacks.get(stack).frames.iter();
        let frames = frames.map(|index| aggregator.frames.get(index.0 as usize));
        let has_runtime = space.as_mut().is_some_and(|space| {
            space.extra.runtime.attached().is_some() || space.extra.runtime.refusal().is_some()
        });
        let purpose = match self.classifier.class(futex, frames, has_runtime) {
            Class::Other => Purpose::Other,
            Class::Unclassed(doubt) => Purpose::Unclassed(doubt),
            Class::Lock(shape) => {
                let key = LockKey::of(sample, shape.address);
                // Memory that held one kind of lock may come to hold another.
                if self.locks.get(&key).is_none_or(|lock| lock.shape != shape) {
                    let debug_dirs = &self.classifier.debug_dirs;
                    let lock = Lock {
                        shape,
                        identity: Identity {
                            kind: shape.kind,
                            process_name: sample.process_name,
                            place: space
                                .and_then(|space| Place::of(space, key.address, debug_dirs)),
                        },
                        is_shared: futex.is_shared(),
                        tenures: Tenures::default(),
                    };
                    self.locks.insert(key, lock);
                    let words = shape.words.map(|word| (LockKey::of(sample, word), key));
                    self.words.extend(words);
                }
                if let Some(lock) = self.locks.get_mut(&key) {
                    lock.tenures.arrive(sample.tag.time);
                }
                Purpose::Lock(key)
            }
        };
        Waiter {
            pid: sample.space.pid,
            tid: sample.tid,
            process_name: sample.process_name,
            thread_name: sample.thread_name,
            purpose,
        }
    }

    /// Takes note of the end of a wait, before its time is counted. `wait` has its stack.
    pub fn woken(&mut self, woken: &Woken, wait: Option<(Waiter, u32)>, waker: Option<&Waker>) {
        let time = woken.tag.time;
        self.blind_until = self.blind_until.max(woken.last_loss);
        if let Some((waiter, stack)) = wait {
            let sleeps = self.sleeps.entry(waiter.tid).or_default();
            if sleeps.len() == MAX_SLEEPS {
                sleeps.pop_front();
            }
            sleeps.push_back(Tenure {
                time: woken.since..time,
                holder: waiter.asleep_in(stack),
            });
        }
        let key = waker.and_then(|waker| self.words.get(&waker.released?));
        match (waker, key.and_then(|key| self.locks.get_mut(key))) {
            (Some(waker), Some(lock)) if !lock.is_shared => {
                let release = Release {
                    time,
                    tid: waker.tid,
                    holder: waker.culprit,
                    woken_tid: wait.map_or(0, |(waiter, _)| waiter.tid),
                    woken_since: woken.since,
                    blind_until: self.blind_until,
                };
                // A reader may have come by its share of the lock at any time.
                let sleeps = (self.sleeps.get(&waker.tid)).filter(|_| lock.shape.kind != "rwlock");
                lock.tenures.release(&release, sleeps.into_iter().flatten());
            }
            // A sample is missing, so this may have been the release of any lock.
            (None, _) if woken.waker.time != 0 => self.blind_until = time,
            (Some(_), None) if wait.is_none() && woken.wait.time != 0 => self.blind_until = time,
            _ => {}
        }
    }

    /// Counts a blocked part of a wait, if that is for a lock.
    pub fn count(&self, waiter: &Waiter, key: SampleKey, part: &Part, aggregator: &mut Aggregator) {
        let totals = &mut aggregator.causes.locks;
        let (lock_key, lock) = match waiter.purpose {
            Purpose::Lock(key) if let Some(lock) = self.locks.get(&key) => (key, lock),
            Purpose::Unclassed(doubt) => {
                let time = totals.unclassed.entry((waiter.process_name, doubt));
                return *time.or_default() += part.length;
            }
            _ => return,
        };
        let (number, total) = totals.entry(lock_key, &lock.identity);
        total.waits += part.samples;
        total.longest = total.longest.max(part.whole_wait);
        let mut samples = part.samples;
        let mut add = |time: std::ops::Range<u64>, culprit| {
            let lock = Some(number);
            let cause = aggregator.causes.intern(Cause { lock, culprit });
            let stack = (aggregator.stacks).in_state(key.stack, ThreadState::Blocked, cause);
            let samples = std::mem::take(&mut samples);
            aggregator.add(key.task, stack, time.start, samples, time.end - time.start);
        };
        let time = part.start..part.start + part.length;
        match part.is_placed {
            true => lock.tenures.split(time, add),
            false => add(time, None),
        }
    }

    /// Reads the mutexes that name their owners.
    pub fn owners(&self) -> Vec<Owner> {
        let owner = |(&key, lock): (&LockKey, &Lock)| {
            let address = lock.shape.owner?;
            let tid = RemoteMemory::of(key.pid)?.value(address)?;
            (tid != 0).then_some(Owner { lock: key, tid })
        };
        self.locks.iter().filter_map(owner).collect()
    }

    /// Finds the holders that have not let go by `now`. An owner that was still asleep after its
    /// mutex was read has had it since it went to sleep.
    pub fn hold(&mut self, owners: &[Owner], asleep: &[Asleep], now: u64) {
        let pids: FxHashSet<u32> = owners.iter().map(|owner| owner.lock.pid).collect();
        let asleep = (asleep.iter()).filter(|asleep| pids.contains(&asleep.waiter.pid));
        let by_own_id = asleep.filter_map(|asleep| {
            let ids = procfs::status(asleep.waiter.tid, "NSpid")?;
            let own_id: u32 = ids.split_whitespace().last()?.parse().ok()?;
            Some(((asleep.waiter.pid, own_id), asleep))
        });
        let by_own_id: FxHashMap<_, _> = by_own_id.collect();
        for owner in owners {
            if let Some(asleep) = by_own_id.get(&(owner.lock.pid, owner.tid))
                && let Some(lock) = self.locks.get_mut(&owner.lock)
            {
                let sleep = Tenure {
                    time: asleep.since..now,
                    holder: asleep.waiter.asleep_in(asleep.stack),
                };
                lock.tenures.hold(asleep.waiter.tid, sleep);
            }
        }
    }

    /// Forgets the locks and threads that none of these waits is of.
    pub fn keep_only<'a>(&mut self, waiters: impl Iterator<Item = &'a Waiter>) {
        let (mut threads, mut locks) = (FxHashSet::default(), FxHashSet::default());
        for waiter in waiters {
            threads.insert(waiter.tid);
            if let Purpose::Lock(key) = waiter.purpose {
                locks.insert(key);
            }
        }
        self.sleeps.retain(|tid, _| threads.contains(tid));
        self.locks.retain(|key, _| locks.contains(key));
        self.words.retain(|_, key| locks.contains(key));
    }

    /// Every stack that is kept here, to be carried over to the next interval.
    pub fn culprits(&mut self) -> impl Iterator<Item = &mut Culprit> {
        let sleeps = self.sleeps.values_mut().flatten();
        let holders = (self.locks.values_mut()).flat_map(|lock| lock.tenures.holders());
        sleeps.map(|sleep| &mut sleep.holder).chain(holders)
    }
}
