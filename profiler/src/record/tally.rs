//! The samples of one period, added up by task and stack. Each new frame is sent to be named.

use std::{hash::BuildHasher, ops::Range, sync::Arc};

use hashbrown::HashTable;
use indexmap::IndexMap;
use profiler_common::{address::ElfAddress, records::Sample, walk::End};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    binary::Binary,
    profile::Amount,
    symbols::{Batch, Frame, PerfMap, Symbols},
};

/// A distinct frame: its place in `Tally::frames`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Spot(pub u32);

impl Spot {
    /// Code in no mapping that we know.
    pub const UNKNOWN: Self = Self(u32::MAX);
    pub const BLOCKED: Self = Self(u32::MAX - 1);
    pub const RUNNABLE: Self = Self(u32::MAX - 2);

    pub fn is_wait(self) -> bool {
        self == Self::BLOCKED || self == Self::RUNNABLE
    }

    /// The name of one that is not in `Tally::frames`.
    pub fn marker(self) -> &'static str {
        match self {
            Self::BLOCKED => "[blocked]",
            Self::RUNNABLE => "[runnable]",
            _ => "[unknown]",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Kernel,
    File(u32),
    /// A perf map's address in memory, which `frames` keeps from being reused, and its epoch.
    Generated(usize, u32),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TaskKey {
    pub pid: u32,
    pub tid: u32,
    pub process: [u64; 2],
    pub thread: [u64; 2],
}

#[derive(Default)]
pub struct Counts {
    pub samples: u64,
    pub handed_over: u64,
    pub throttled: u64,
    pub merged: u64,
}

pub struct Moment {
    pub time: u64,
    pub task: u32,
    pub stack: u32,
    pub weight: u64,
}

pub struct Tally {
    pub began: u64,
    pub counts: Counts,
    pub naming: Batch,
    pub frames: Vec<Frame>,
    spots: FxHashMap<(Origin, u64), Spot>,
    pub stacks: Stacks,
    /// With each task's cgroup.
    pub tasks: IndexMap<TaskKey, Option<Arc<str>>, FxBuildHasher>,
    /// By task and stack.
    pub amounts: IndexMap<(u32, u32), Amount, FxBuildHasher>,
    pub timeline: Option<Vec<Moment>>,
}

/// A name from the kernel.
pub fn text(name: &[u64; 2]) -> String {
    let name = bytemuck::bytes_of(name);
    String::from_utf8_lossy(crate::binary::until_nul(name).unwrap_or(name)).into_owned()
}

impl Tally {
    pub fn new(symbols: &Symbols, timeline: bool) -> Self {
        Self {
            began: 0,
            counts: Counts::default(),
            naming: symbols.batch(),
            frames: Vec::new(),
            spots: FxHashMap::default(),
            stacks: Stacks::default(),
            tasks: IndexMap::default(),
            amounts: IndexMap::default(),
            timeline: timeline.then(Vec::new),
        }
    }

    fn spot(&mut self, origin: Origin, address: u64, frame: impl FnOnce() -> Frame) -> Spot {
        *self.spots.entry((origin, address)).or_insert_with(|| {
            let frame = frame();
            self.frames.push(frame.clone());
            Spot(self.naming.push(frame))
        })
    }

    pub fn kernel_spot(&mut self, address: u64) -> Spot {
        self.spot(Origin::Kernel, address, || Frame::Kernel(address))
    }

    pub fn file_spot(&mut self, binary: &Arc<Binary>, address: u64) -> Spot {
        self.spot(Origin::File(binary.id().0), address, || Frame::File {
            binary: Arc::clone(binary),
            address: ElfAddress(address),
        })
    }

    pub fn generated_spot(&mut self, map: &Arc<PerfMap>, address: u64) -> Spot {
        let origin = Origin::Generated(Arc::as_ptr(map).addr(), map.epoch());
        self.spot(origin, address, || Frame::Jit {
            map: Arc::clone(map),
            address,
        })
    }

    /// `spots` is leaf first.
    pub fn stack(&mut self, spots: &[Spot], end: End) -> u32 {
        self.stacks.intern(spots, end)
    }

    pub fn task(&mut self, sample: &Sample, cgroup: Option<&Arc<str>>) -> u32 {
        let entry = self.tasks.entry(TaskKey {
            pid: sample.space.pid,
            tid: sample.tid,
            process: sample.process_name,
            thread: sample.thread_name,
        });
        let index = entry.index();
        entry.or_insert_with(|| cgroup.cloned());
        index as u32
    }

    /// Gives a task and a stack of `old` their numbers here.
    pub fn carry_over(&mut self, old: &Self, task: u32, stack: u32) -> (u32, u32) {
        let (spots, end) = old.stacks.get(stack);
        let mut carry = |&spot: &Spot| match old.frames.get(spot.0 as usize) {
            Some(Frame::File { binary, address }) => self.file_spot(binary, address.0),
            Some(Frame::Kernel(address)) => self.kernel_spot(*address),
            Some(Frame::Jit { map, address }) => self.generated_spot(map, *address),
            None => spot,
        };
        let spots: Vec<Spot> = spots.iter().map(&mut carry).collect();
        let (key, cgroup) = &old
            .tasks
            .get_index(task as usize)
            .expect("a task of that tally");
        let (task, _) = self.tasks.insert_full((*key).clone(), (*cgroup).clone());
        (task as u32, self.stack(&spots, end))
    }

    /// Time is weighed in nanoseconds here.
    pub fn add(&mut self, task: u32, stack: u32, time: u64, samples: u64, weight: u64) {
        self.counts.samples += samples;
        let amount = self.amounts.entry((task, stack)).or_default();
        amount.samples += samples;
        amount.weight = amount.weight.saturating_add(weight);
        if let Some(timeline) = &mut self.timeline {
            timeline.push(Moment {
                time: time.saturating_sub(self.began),
                task,
                stack,
                weight,
            });
        }
    }
}

/// The distinct stacks, each with how its walk ended.
#[derive(Default)]
pub struct Stacks {
    spots: Vec<Spot>,
    all: Vec<(Range<usize>, End)>,
    /// Each stack's hash and number.
    numbers: HashTable<(u64, u32)>,
}

impl Stacks {
    fn intern(&mut self, spots: &[Spot], end: End) -> u32 {
        let hash = FxBuildHasher.hash_one((spots, end));
        if let Some(found) = self
            .numbers
            .find(hash, |it| it.0 == hash && self.get(it.1) == (spots, end))
        {
            return found.1;
        }
        let number = self.all.len() as u32;
        self.all
            .push((self.spots.len()..self.spots.len() + spots.len(), end));
        self.spots.extend_from_slice(spots);
        self.numbers.insert_unique(hash, (hash, number), |it| it.0);
        number
    }

    pub fn get(&self, number: u32) -> (&[Spot], End) {
        let (range, end) = &self.all[number as usize];
        (&self.spots[range.clone()], *end)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[Spot], End)> {
        (0..self.all.len() as u32).map(|it| self.get(it))
    }
}
