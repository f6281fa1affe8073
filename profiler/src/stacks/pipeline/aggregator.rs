//! The samples of one period, added up by task and stack. Each new frame is sent to be named.

use std::{hash::BuildHasher, ops::Range, sync::Arc};

use hashbrown::HashTable;
use indexmap::IndexMap;
use profiler_common::{address::ElfAddress, records::Sample, walk::WalkEnd};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    profile::Amount,
    stacks::{
        binary::Binary,
        symbols::{CodeAddress, PerfMap, SymbolRequests, Symbols},
    },
};

/// A distinct frame: its place in `Aggregator::frames`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameIndex(pub u32);

impl FrameIndex {
    /// Code in no mapping that we know.
    pub const UNKNOWN: Self = Self(u32::MAX);
    pub const BLOCKED: Self = Self(u32::MAX - 1);
    pub const RUNNABLE: Self = Self(u32::MAX - 2);

    pub fn is_wait(self) -> bool {
        self == Self::BLOCKED || self == Self::RUNNABLE
    }

    /// The name of one that is not in `Aggregator::frames`.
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
    Jit(usize, u32),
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

pub struct TimedSample {
    pub time: u64,
    pub task: u32,
    pub stack: u32,
    pub weight: u64,
}

pub struct Aggregator {
    pub began: u64,
    pub counts: Counts,
    pub naming: SymbolRequests,
    pub frames: Vec<CodeAddress>,
    indices: FxHashMap<(Origin, u64), FrameIndex>,
    pub stacks: Stacks,
    /// With each task's cgroup.
    pub tasks: IndexMap<TaskKey, Option<Arc<str>>, FxBuildHasher>,
    /// By task and stack.
    pub amounts: IndexMap<(u32, u32), Amount, FxBuildHasher>,
    pub timeline: Option<Vec<TimedSample>>,
}

/// A name from the kernel.
pub fn text(name: &[u64; 2]) -> String {
    let name = bytemuck::bytes_of(name);
    String::from_utf8_lossy(crate::sys::text::until_nul(name).unwrap_or(name)).into_owned()
}

impl Aggregator {
    pub fn new(symbols: &Symbols, timeline: bool) -> Self {
        Self {
            began: 0,
            counts: Counts::default(),
            naming: symbols.batch(),
            frames: Vec::new(),
            indices: FxHashMap::default(),
            stacks: Stacks::default(),
            tasks: IndexMap::default(),
            amounts: IndexMap::default(),
            timeline: timeline.then(Vec::new),
        }
    }

    fn frame_index(
        &mut self,
        origin: Origin,
        address: u64,
        frame: impl FnOnce() -> CodeAddress,
    ) -> FrameIndex {
        *self.indices.entry((origin, address)).or_insert_with(|| {
            let frame = frame();
            self.frames.push(frame.clone());
            FrameIndex(self.naming.push(frame))
        })
    }

    pub fn kernel_frame(&mut self, address: u64) -> FrameIndex {
        self.frame_index(Origin::Kernel, address, || CodeAddress::Kernel(address))
    }

    pub fn file_frame(&mut self, binary: &Arc<Binary>, address: u64) -> FrameIndex {
        self.frame_index(Origin::File(binary.id().0), address, || CodeAddress::File {
            binary: Arc::clone(binary),
            address: ElfAddress(address),
        })
    }

    pub fn jit_frame(&mut self, map: &Arc<PerfMap>, address: u64) -> FrameIndex {
        let origin = Origin::Jit(Arc::as_ptr(map).addr(), map.epoch());
        self.frame_index(origin, address, || CodeAddress::Jit {
            map: Arc::clone(map),
            address,
        })
    }

    /// `indices` is leaf first.
    pub fn stack(&mut self, indices: &[FrameIndex], end: WalkEnd) -> u32 {
        self.stacks.intern(indices, end)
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
        let (indices, end) = old.stacks.get(stack);
        let mut carry = |&frame_index: &FrameIndex| match old.frames.get(frame_index.0 as usize) {
            Some(CodeAddress::File { binary, address }) => self.file_frame(binary, address.0),
            Some(CodeAddress::Kernel(address)) => self.kernel_frame(*address),
            Some(CodeAddress::Jit { map, address }) => self.jit_frame(map, *address),
            None => frame_index,
        };
        let indices: Vec<FrameIndex> = indices.iter().map(&mut carry).collect();
        let (key, cgroup) = &old
            .tasks
            .get_index(task as usize)
            .expect("a task of that tally");
        let (task, _) = self.tasks.insert_full((*key).clone(), (*cgroup).clone());
        (task as u32, self.stack(&indices, end))
    }

    /// Time is weighed in nanoseconds here.
    pub fn add(&mut self, task: u32, stack: u32, time: u64, samples: u64, weight: u64) {
        self.counts.samples += samples;
        let amount = self.amounts.entry((task, stack)).or_default();
        amount.samples += samples;
        amount.weight = amount.weight.saturating_add(weight);
        if let Some(timeline) = &mut self.timeline {
            timeline.push(TimedSample {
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
    indices: Vec<FrameIndex>,
    all: Vec<(Range<usize>, WalkEnd)>,
    /// Each stack's hash and number.
    numbers: HashTable<(u64, u32)>,
}

impl Stacks {
    fn intern(&mut self, indices: &[FrameIndex], end: WalkEnd) -> u32 {
        let hash = FxBuildHasher.hash_one((indices, end));
        if let Some(found) = self.numbers.find(hash, |&(known, number)| {
            known == hash && self.get(number) == (indices, end)
        }) {
            return found.1;
        }
        let number = self.all.len() as u32;
        self.all
            .push((self.indices.len()..self.indices.len() + indices.len(), end));
        self.indices.extend_from_slice(indices);
        self.numbers
            .insert_unique(hash, (hash, number), |&(hash, _)| hash);
        number
    }

    pub fn get(&self, number: u32) -> (&[FrameIndex], WalkEnd) {
        let (range, end) = &self.all[number as usize];
        (&self.indices[range.clone()], *end)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[FrameIndex], WalkEnd)> {
        (0..self.all.len() as u32).map(|number| self.get(number))
    }
}
