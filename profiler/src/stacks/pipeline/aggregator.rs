//! The samples of one interval, added up by task and stack. Each new frame is sent to be named.

use std::{hash::BuildHasher, ops::Range, sync::Arc};

use hashbrown::HashTable;
use indexmap::{IndexMap, IndexSet};
use profiler_common::{address::ElfAddress, records::Sample, script::ScriptEnd, walk::WalkEnd};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{causes::Causes, heap::HeapValues, held::HeldFiles, jit_frames::JitOutcome};
use crate::{
    profile::{Amount, ThreadState},
    stacks::{
        binary::BinaryId,
        process::Titles,
        runtime::Refusal,
        symbols::{CodeAddress, SymbolRequests, Symbols},
    },
};

/// A distinct frame: its place in `Aggregator::frames`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameIndex(pub u32);

impl FrameIndex {
    /// Code in no mapping that we know.
    pub const UNKNOWN: Self = Self(u32::MAX);
}

/// What makes two frames the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameKey {
    Kernel(u64),
    File {
        binary: BinaryId,
        address: ElfAddress,
    },
    Jit {
        /// The perf map's address in our memory. `Aggregator::frames` keeps it from being reused.
        map: usize,
        epoch: u32,
        address: u64,
    },
    /// As in a `ScriptFrame`.
    Script {
        function: u64,
        position: u64,
    },
    ScriptGap(ScriptEnd),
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

/// Indices into `Aggregator::tasks` and `Aggregator::stacks`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SampleKey {
    pub task: u32,
    pub stack: u32,
}

/// An entry of the timeline, on the kernel's clock.
pub struct RawTimedSample {
    pub time: u64,
    pub key: SampleKey,
    pub weight: u64,
    pub is_counted: bool,
}

pub struct Aggregator {
    /// When the interval began, on the kernel's clock.
    pub began: u64,
    pub counts: Counts,
    pub naming: SymbolRequests,
    pub frames: Vec<CodeAddress>,
    held: HeldFiles,
    /// In the order of `frames`.
    keys: IndexSet<FrameKey, FxBuildHasher>,
    /// Why each of these processes has no script frames.
    pub refusals: FxHashMap<u32, Refusal>,
    pub jit_outcomes: FxHashMap<FrameKey, JitOutcome>,
    pub stacks: Stacks,
    pub causes: Causes,
    /// With each task's cgroup.
    pub tasks: IndexMap<TaskKey, Option<Arc<str>>, FxBuildHasher>,
    pub titles: Titles,
    pub amounts: IndexMap<SampleKey, Amount, FxBuildHasher>,
    pub timeline: Option<Vec<RawTimedSample>>,
    pub heap: Option<HeapValues>,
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
            held: HeldFiles::default(),
            keys: IndexSet::default(),
            refusals: FxHashMap::default(),
            jit_outcomes: FxHashMap::default(),
            stacks: Stacks::default(),
            causes: Causes::default(),
            tasks: IndexMap::default(),
            titles: Titles::default(),
            amounts: IndexMap::default(),
            timeline: timeline.then(Vec::new),
            heap: None,
        }
    }

    /// `frame` is called only if the key is new to this interval.
    pub fn intern(&mut self, key: FrameKey, frame: impl FnOnce() -> CodeAddress) -> FrameIndex {
        let (index, is_new) = self.keys.insert_full(key);
        if is_new {
            let frame = frame();
            self.held.add(&frame, index);
            self.frames.push(frame.clone());
            self.naming.push(frame);
        }
        FrameIndex(index as u32)
    }

    pub fn release_files(&mut self) {
        self.held.release(&mut self.frames);
    }

    /// `indices` is leaf first.
    pub fn stack(&mut self, indices: &[FrameIndex], end: WalkEnd) -> u32 {
        self.stacks.intern(RawStack {
            frames: indices,
            end,
            state: ThreadState::Running,
            cause: 0,
        })
    }

    pub fn task(&mut self, sample: &Sample, cgroup: Option<&Arc<str>>) -> u32 {
        let entry = self.tasks.entry(TaskKey {
            pid: sample.space.pid,
            tid: sample.tid,
            process: sample.process_name,
            thread: sample.thread_name,
        });
        let index = entry.index();
        entry.or_insert_with(|| {
            self.titles.watch(sample.space.pid);
            cgroup.cloned()
        });
        index as u32
    }

    /// Copies a stack's frames from the last interval, and gives its index in this one.
    pub fn carry_stack(&mut self, old: &Self, stack: u32) -> u32 {
        let stack = old.stacks.get(stack);
        let mut carry = |&index: &FrameIndex| match old.keys.get_index(index.0 as usize) {
            Some(&key) => self.intern(key, || old.frames[index.0 as usize].clone()),
            None => index,
        };
        let frames: Vec<FrameIndex> = stack.frames.iter().map(&mut carry).collect();
        self.stack(&frames, stack.end)
    }

    /// The same for a task and a stack.
    pub fn carry_over(&mut self, old: &Self, key: SampleKey) -> SampleKey {
        let (task, cgroup) = old
            .tasks
            .get_index(key.task as usize)
            .expect("a task of the old aggregator");
        if let Some(refusal) = old.refusals.get(&task.pid) {
            self.refusals.insert(task.pid, refusal.clone());
        }
        self.titles.watch(task.pid);
        let (task, _) = self.tasks.insert_full(task.clone(), cgroup.clone());
        SampleKey {
            task: task as u32,
            stack: self.carry_stack(old, key.stack),
        }
    }

    /// A weight of time is in nanoseconds. With a timeline no waits are merged, so `samples` is
    /// 0 or 1.
    pub fn add(&mut self, task: u32, stack: u32, time: u64, samples: u64, weight: u64) {
        let key = SampleKey { task, stack };
        self.counts.samples += samples;
        *self.amounts.entry(key).or_default() += Amount { samples, weight };
        if let Some(timeline) = &mut self.timeline {
            timeline.push(RawTimedSample {
                time,
                key,
                weight,
                is_counted: samples > 0,
            });
        }
    }
}

/// A stack whose frames have no names yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawStack<'a> {
    /// Leaf first.
    pub frames: &'a [FrameIndex],
    pub end: WalkEnd,
    pub state: ThreadState,
    /// From `Causes::intern`, or 0.
    pub cause: u32,
}

/// The distinct stacks, numbered from 0.
#[derive(Default)]
pub struct Stacks {
    /// Every stack's frames, end to end.
    frames: Vec<FrameIndex>,
    all: Vec<StoredStack>,
    numbers: HashTable<StackNumber>,
}

struct StoredStack {
    frames: Range<usize>,
    end: WalkEnd,
    state: ThreadState,
    cause: u32,
}

struct StackNumber {
    hash: u64,
    number: u32,
}

impl Stacks {
    fn intern(&mut self, stack: RawStack) -> u32 {
        let hash = FxBuildHasher.hash_one(stack);
        let is_same = |known: &StackNumber| known.hash == hash && self.get(known.number) == stack;
        if let Some(found) = self.numbers.find(hash, is_same) {
            return found.number;
        }
        let (number, start) = (self.all.len() as u32, self.frames.len());
        self.frames.extend_from_slice(stack.frames);
        self.all.push(StoredStack {
            frames: start..self.frames.len(),
            end: stack.end,
            state: stack.state,
            cause: stack.cause,
        });
        self.numbers
            .insert_unique(hash, StackNumber { hash, number }, |known| known.hash);
        number
    }

    /// The number of the stack that has the same frames and another state and cause.
    pub fn in_state(&mut self, number: u32, state: ThreadState, cause: u32) -> u32 {
        let RawStack { frames, end, .. } = self.get(number);
        let frames = &frames.to_vec();
        self.intern(RawStack {
            frames,
            end,
            state,
            cause,
        })
    }

    pub fn get(&self, number: u32) -> RawStack<'_> {
        let stored = &self.all[number as usize];
        RawStack {
            frames: &self.frames[stored.frames.clone()],
            end: stored.end,
            state: stored.state,
            cause: stored.cause,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = RawStack<'_>> {
        (0..self.all.len() as u32).map(|number| self.get(number))
    }
}
