//! A recording of a heap: samples whose weights come with the blocks that follow them.

mod curve;
mod ledger;
#[cfg(test)]
mod tests;
mod unseen;

use std::collections::VecDeque;

use profiler_common::{
    heap::{Block, bytes_of},
    records::Tag,
};
use rustc_hash::FxHashMap;

pub use self::unseen::{LIBRARY_PREFIX, own_heap};
use self::{curve::Curve, ledger::Ledger, unseen::Unseen};
use super::{
    ProcessState,
    aggregator::{Aggregator, FrameIndex, SampleKey},
};
use crate::{
    profile::{
        ALLOC_SPACE, HeapSummary, INUSE_SPACE, Measure, Profile, StackId, Summary, TaskId,
        heap_measures,
    },
    stacks::{
        process::{AddressSpace, Backing, SidebandEvent, SidebandKind},
        symbols::{CodeAddress, Symbolized},
    },
};

#[derive(Clone, Copy, Debug)]
pub struct HeapMode {
    /// Weigh the blocks that were not freed, and not all that were allocated.
    pub leaks: bool,
    /// The mean distance between samples, in bytes.
    pub distance: u64,
    /// The targets have our library. Otherwise the probes are on their allocators.
    pub preloads: bool,
}

impl HeapMode {
    pub fn sees_frees(self) -> bool {
        self.leaks || self.preloads
    }

    pub fn selected(self) -> usize {
        if self.leaks { INUSE_SPACE } else { ALLOC_SPACE }
    }

    pub fn measure(self) -> Measure {
        heap_measures(true).swap_remove(self.selected())
    }
}

/// What an interval has beside its selected value, which is in the aggregator's amounts.
pub struct HeapValues {
    pub mode: HeapMode,
    /// A value for each of `heap_measures`, with 0 for the selected one.
    pub rows: Vec<(SampleKey, Vec<u64>)>,
    pub summary: HeapSummary,
}

impl HeapValues {
    /// Names the values of a profile that has no samples yet, and adds all but the selected one.
    pub(super) fn add_to(
        self,
        profile: &mut Profile,
        tasks: &[TaskId],
        stacks: &[StackId],
        summary: &mut Summary,
    ) {
        profile.set_measures(heap_measures(self.mode.sees_frees()), self.mode.selected());
        for (key, values) in &self.rows {
            profile.add_values(
                tasks[key.task as usize],
                stacks[key.stack as usize],
                0,
                values,
            );
        }
        summary.heap = Some(self.summary);
    }
}

/// Whether this is a frame that only passes an allocation on, to `malloc` or its kin.
pub(super) fn is_allocator(named: &Symbolized) -> bool {
    const WRAPPERS: [&str; 9] = [
        "operator new",
        "operator new[]",
        "calloc",
        "realloc",
        "reallocarray",
        "memalign",
        "aligned_alloc",
        "posix_memalign",
        "valloc",
    ];
    let function = named.lines.first().map(|line| &*line.function);
    function.is_some_and(|function| WRAPPERS.contains(&function))
}

pub struct Heap {
    mode: HeapMode,
    ledger: Ledger,
    curve: Curve,
    unseen: Unseen,
    /// Samples whose blocks are yet to come, by source and time.
    stacks: FxHashMap<(u32, u64), SampleKey>,
    /// Execs and exits, which are read ahead of the blocks that came before them.
    endings: VecDeque<SidebandEvent>,
    /// For each of the aggregator's frames so far, whether it is in our library.
    is_ours: Vec<bool>,
}

impl Heap {
    pub fn new(mode: HeapMode) -> Self {
        Self {
            mode,
            ledger: Ledger::new(mode.distance, mode.sees_frees()),
            curve: Curve::default(),
            unseen: Unseen::default(),
            stacks: FxHashMap::default(),
            endings: VecDeque::new(),
            is_ours: Vec::new(),
        }
    }

    /// `event` has been applied to `space`, which is a target's unless it is dormant.
    pub(super) fn notice(&mut self, event: &SidebandEvent, space: &AddressSpace<ProcessState>) {
        let mapping = match &event.kind {
            SidebandKind::Mapped(mapped) => space.find(mapped.start, u64::MAX),
            SidebandKind::Forked { .. } => space.mappings().first(),
            _ => None,
        };
        let file = mapping.and_then(|mapping| match &mapping.backing {
            Backing::File { binary, .. } => Some(&**binary),
            _ => None,
        });
        if self.mode.preloads {
            self.unseen.notice(event, file);
        } else if !space.is_dormant() {
            self.unseen.notice_unprobed(event, file);
        }
        if let SidebandKind::Executed | SidebandKind::Exited { .. } = event.kind {
            self.endings.push_back(event.clone());
        }
    }

    /// Ends a stack, which is leaf first, at the allocator's caller.
    pub(super) fn trim(&mut self, stack: &mut Vec<FrameIndex>, frames: &[CodeAddress]) {
        if !self.mode.preloads {
            stack.drain(..stack.len().min(1));
            return;
        }
        let is_ours = |frame: &CodeAddress| match frame {
            CodeAddress::File { binary, .. } => binary.name().starts_with(LIBRARY_PREFIX),
            _ => false,
        };
        let known = self.is_ours.len();
        self.is_ours.extend(frames[known..].iter().map(is_ours));
        stack.retain(|index| self.is_ours.get(index.0 as usize) != Some(&true));
    }

    pub(super) fn sampled(&mut self, tag: &Tag, key: SampleKey) {
        self.stacks.insert((tag.source, tag.time), key);
    }

    pub(super) fn apply(&mut self, blocks: &[Block], aggregator: &mut Aggregator) {
        for block in blocks {
            let time = block.tag.time;
            self.end_processes_before(time, aggregator.began);
            if block.change != Block::ALLOCATED {
                self.ledger.change(block);
            } else if let Some(key) = self.stacks.remove(&(block.tag.source, time)) {
                self.ledger.allocate(block, key);
                if self.mode.leaks {
                    // This is only for the progress line.
                    aggregator.counts.samples += 1;
                } else {
                    let bytes = bytes_of(block.size, self.mode.distance);
                    aggregator.add(key.task, key.stack, time, 1, bytes);
                }
            }
            let since_start = time.saturating_sub(aggregator.began);
            self.curve.set(since_start, self.ledger.live);
        }
    }

    fn end_processes_before(&mut self, time: u64, began: u64) {
        while let Some(event) = self.endings.pop_front_if(|event| event.time < time) {
            match event.kind {
                SidebandKind::Exited { tid } => self.ledger.thread_ended(event.pid, tid),
                _ => self.ledger.executed(event.pid),
            }
            let since_start = event.time.saturating_sub(began);
            self.curve.set(since_start, self.ledger.live);
        }
    }

    /// Every record from before `time` has been read.
    pub(super) fn forget_before(&mut self, time: u64, began: u64) {
        self.stacks.retain(|&(_, taken), _| taken >= time);
        self.end_processes_before(time, began);
    }

    /// Ends the recording at `now`.
    pub(super) fn finish(mut self, now: u64, aggregator: &mut Aggregator) {
        self.end_processes_before(u64::MAX, aggregator.began);
        let since_start = now.saturating_sub(aggregator.began);
        self.curve.set(since_start, self.ledger.live);
        let mode = self.mode;
        if mode.leaks {
            aggregator.counts.samples = 0;
            for (key, block) in self.ledger.in_use() {
                let bytes = bytes_of(block.size, mode.distance);
                aggregator.add(key.task, key.stack, block.time, 1, bytes);
            }
        }
        let mut rows = self.ledger.rows();
        let total = |column: usize| {
            let values = rows.iter().filter_map(|(_, values)| values.get(column));
            values.fold(0, |sum, &value| value.saturating_add(sum))
        };
        let has_curve = aggregator.timeline.is_some() && mode.sees_frees();
        let summary = HeapSummary {
            distance: mode.distance,
            allocated_objects: total(0),
            variance_per_object: (self.ledger.variance_of_objects / total(0).max(1) as f64) as u64,
            allocated_bytes: total(ALLOC_SPACE),
            saw_frees: mode.sees_frees(),
            in_use_bytes: total(INUSE_SPACE),
            peak_bytes: self.ledger.peak,
            unfollowed: self.ledger.unfollowed,
            unseen: self.unseen.finish(now),
            live: has_curve.then(|| self.curve.finish()),
            ..HeapSummary::default()
        };
        for (_, values) in &mut rows {
            values[mode.selected()] = 0;
        }
        aggregator.heap = Some(HeapValues {
            mode,
            rows,
            summary,
        });
    }
}
