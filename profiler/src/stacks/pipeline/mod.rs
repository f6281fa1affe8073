//! From the kernel's samples and sideband events to whole stacks, counted. It needs no kernel itself.

mod aggregator;
mod batch;
mod causes;
mod heap;
mod held;
mod interval;
mod jit_frames;
mod locks;
mod recorded;
mod resolve;
mod runtimes;
mod script_summary;
mod splice;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod truncation;
mod uploader;
mod wait;
mod waits;

use std::{mem, sync::Arc};

use profiler_common::{
    records::{Sample, Sleeper, Tag, Waited},
    script::{Thread, salt},
    walk::WalkEnd,
};

use self::{
    aggregator::{Aggregator, FrameIndex, FrameKey, SampleKey},
    resolve::FrameResolver,
    runtimes::{RuntimeState, Runtimes},
    splice::{Splicer, UserFrames},
    uploader::{TableUploader, UploadedState},
    waits::OpenWaits,
};
pub use self::{
    batch::{RawSample, SampleBatch, ScriptHalf},
    heap::{Heap, HeapMode, LIBRARY_PREFIX, own_heap},
    interval::Interval,
    recorded::UserHalf,
    runtimes::{Publication, ScriptMode},
    tables::KernelTables,
    waits::{Blocked, Inquiry},
};
use crate::{
    profile::Measure,
    stacks::{
        process::{Processes, Replaced, Scope, SidebandEvent, SidebandKind},
        runtime::{Refusal, Walked},
        symbols::{self, CodeAddress, PerfMap, Symbols},
        unwind::{JitStep, Unwinder},
    },
    sys::{clock, memory::RemoteMemory, procfs},
};

/// What we keep with each address space.
#[derive(Default)]
pub struct ProcessState {
    pub uploaded: UploadedState,
    runtime: RuntimeState,
    /// It is opened when a sample first meets generated code.
    perf_map: Option<Arc<PerfMap>>,
    cgroup: Option<Arc<str>>,
}

pub struct Pipeline {
    pub aggregator: Aggregator,
    pub processes: Processes<ProcessState>,
    pub runtimes: Runtimes,
    /// A heap is recorded in one interval.
    pub heap: Option<Heap>,
    unwinder: Unwinder,
    uploader: TableUploader,
    pub waits: OpenWaits,
    symbols: Symbols,
    /// Whether new intervals keep each sample's time.
    pub timeline: bool,
    /// Whether a sample weighs its event's period, which for a clock is in nanoseconds, and not 1.
    weighs_periods: bool,
    /// Reused for each sample: its user frames, then its whole stack. Both are leaf first.
    addresses: Vec<u64>,
    stack: Vec<FrameIndex>,
}

impl Pipeline {
    pub fn new(
        scope: &Scope,
        symbols: &symbols::Options,
        timeline: bool,
        measure: &Measure,
    ) -> Self {
        let mut processes = Processes::new(scope, &symbols.debug_dirs);
        match &scope.pids {
            Some(pids) => processes.adopt_targets(pids.iter().copied()),
            None => processes.adopt_targets(procfs::running()),
        }
        let symbols = Symbols::start(symbols.clone());
        Self {
            aggregator: Aggregator::new(&symbols, timeline),
            processes,
            runtimes: Runtimes::default(),
            heap: None,
            unwinder: Unwinder::default(),
            uploader: TableUploader::default(),
            waits: OpenWaits::default(),
            symbols,
            timeline,
            weighs_periods: !matches!(measure, Measure::CpuTime { .. }),
            addresses: Vec::new(),
            stack: Vec::new(),
        }
    }

    /// Has the frames of language runtimes recorded, beginning with the processes that run already.
    pub fn find_runtimes(&mut self, mode: ScriptMode) {
        self.runtimes.mode = mode;
        self.processes
            .pids()
            .for_each(|pid| self.runtimes.adopted(pid));
        self.runtimes.publish_new(&mut self.processes);
    }

    /// While no samples are taken, no new program's files are opened.
    pub fn set_resting(&mut self, is_resting: bool) {
        // A heap's recording checks each program as it starts.
        if is_resting && self.heap.is_none() {
            return self.processes.rest();
        }
        for pid in self.processes.resume() {
            self.runtimes.adopted(pid);
        }
        self.runtimes.publish_new(&mut self.processes);
    }

    /// Has the sample's address space ready. See [`Processes::wake`] for what must follow.
    pub fn wake(&mut self, sample: &Sample) {
        match sample.end {
            WalkEnd::NO_USER_HALF => self.processes.notice(sample.space.pid),
            _ => self.processes.wake(sample.space.pid, sample.tag.time),
        }
    }

    /// Lets the walks work out the rules of a little more code that has no unwind data. Until this
    /// is first called, there is no limit.
    pub fn allow_inference(&mut self) {
        self.unwinder.allow_inference();
    }

    /// The script frames of a thread that is off the CPU, as they are now.
    pub fn walk_sleeper(&mut self, sleeper: &Sleeper) -> Option<Walked> {
        let sample = &sleeper.sample;
        sample.end.needs_user_space().then_some(())?;
        self.wake(sample);
        let space = self.processes.at(sample.space.pid, sample.tag.time)?;
        self.runtimes
            .refresh(sample.space.pid, space, sample.tag.time);
        let attached = space.extra.runtime.attached()?;
        let thread = Thread {
            pointer: sleeper.thread_pointer,
            registers: sleeper.handover.registers,
        };
        let mut memory = RemoteMemory::of(sample.tid)?;
        attached.walk(&thread, salt(&sample.space), &mut memory)
    }

    /// Ends an interval, given the waits that the kernel has not reported.
    pub fn next_aggregator(&mut self, unreported: &[Waited]) -> Aggregator {
        let mut old = mem::replace(
            &mut self.aggregator,
            Aggregator::new(&self.symbols, self.timeline),
        );
        self.waits.cut(unreported, &mut old, &mut self.aggregator);
        if let Some(heap) = self.heap.take() {
            heap.finish(clock::now(), &mut old);
        }
        old
    }

    pub fn forget_before(&mut self, time: u64, tables: Option<&mut impl KernelTables>) {
        self.aggregator.release_files();
        self.processes.forget_before(time);
        self.waits.forget_before(time);
        self.runtimes.forget_before(time);
        if let Some(heap) = &mut self.heap {
            heap.forget_before(time, self.aggregator.began);
        }
        uploader::tidy(&mut self.unwinder, tables);
    }

    /// Whether `take` has work to do even with nothing new.
    pub fn is_busy(&self) -> bool {
        self.uploader.is_busy()
    }

    /// `events` are all those up to `now`, and the samples are older than that.
    pub fn take(
        &mut self,
        events: &[SidebandEvent],
        batch: &SampleBatch,
        now: u64,
        mut tables: Option<&mut impl KernelTables>,
    ) {
        self.apply(events, tables.as_deref_mut());
        for described in &batch.descriptions {
            self.runtimes.descriptions.insert(described.clone());
        }
        for raw in batch.samples() {
            self.add(raw);
        }
        for woken in &batch.woken {
            self.waits.wake(woken, &mut self.aggregator);
        }
        self.waits.end(&batch.waited, now, &mut self.aggregator);
        if let Some(heap) = &mut self.heap {
            heap.apply(&batch.blocks, &mut self.aggregator);
        }
        self.uploader
            .upload(&mut self.processes, &mut self.unwinder, now, tables);
    }

    /// The first step of `take`, which finds the runtimes of new processes.
    pub fn apply(&mut self, events: &[SidebandEvent], mut tables: Option<&mut impl KernelTables>) {
        for event in events {
            self.aggregator.counts.throttled += u64::from(event.kind == SidebandKind::Throttled);
            match self.processes.apply(event) {
                Replaced::Nothing => {}
                Replaced::CodeOf(pid) => self.uploader.refresh(pid),
                Replaced::Everything => {
                    uploader::with_tables(tables.as_deref_mut(), KernelTables::clear)
                }
            }
            if let Some((heap, space)) = self.heap.as_mut().zip(self.processes.current(event.pid)) {
                heap.notice(event, space);
            }
            if let SidebandKind::Mapped(mapped) = &event.kind
                && let Some(space) = self.processes.current(event.pid)
            {
                self.runtimes.mapped(event.pid, space, mapped.start);
            }
        }
        self.runtimes.publish_new(&mut self.processes);
    }

    fn add(&mut self, raw: RawSample) {
        let sample = raw.sample;
        let (pid, time) = (sample.space.pid, sample.tag.time);
        if sample.end != WalkEnd::NO_USER_HALF && !self.processes.knows(pid) {
            self.processes.adopt(pid, clock::now());
        }
        if self.processes.look_for_moved_code(sample) != Replaced::Nothing {
            self.uploader.refresh(pid);
        }
        let mut space = self.processes.at(pid, time);
        if space.as_ref().is_some_and(|space| space.is_before_launch) {
            return;
        }

        self.stack.clear();
        for (index, &address) in raw.kernel_frames.iter().enumerate() {
            // All but the first are return addresses.
            let address = address - u64::from(index > 0);
            let frame = || CodeAddress::Kernel(address);
            self.stack
                .push(self.aggregator.intern(FrameKey::Kernel(address), frame));
        }
        let kernel_frames = self.stack.len();
        let end = match &mut space {
            _ if sample.end == WalkEnd::NO_USER_HALF => sample.end,
            None => WalkEnd::MAPPINGS_LOST,
            Some(space) if space.is_dormant() => WalkEnd::MAPPINGS_LOST,
            Some(space) => {
                self.addresses.clear();
                self.addresses.extend_from_slice(raw.user_frames);
                let mut end = sample.end;
                if raw.handed_over.is_some() {
                    // It may be the first sample in generated code, which only the runtime can walk.
                    space.extra.runtime.retry_if_starting();
                }
                self.runtimes.refresh(pid, space, time);
                let is_starting = space
                    .extra
                    .runtime
                    .refusal()
                    .is_some_and(Refusal::is_starting);
                let mut found = space.extra.runtime.found.take();
                let jit = found.as_mut().and_then(|found| found.jit(sample));
                if let Some(handed_over) = raw.handed_over {
                    let step = jit.as_ref().map(|namer| &*namer.jit as &dyn JitStep);
                    end = self
                        .unwinder
                        .finish(space, handed_over, step, &mut self.addresses);
                    // Until the runtime is ready, the kernel would walk its code by frame pointers.
                    if !is_starting {
                        self.uploader
                            .record_miss(space, sample, &self.addresses, end);
                    }
                }
                end = self
                    .unwinder
                    .trim_false_callers(space, time, &mut self.addresses, end);
                let mut resolver = FrameResolver {
                    aggregator: &mut self.aggregator,
                    unwinder: &mut self.unwinder,
                    jit,
                    is_starting,
                    raw,
                    stack: &mut self.stack,
                };
                let end = resolver.resolve_frames(space, &self.addresses, end);
                space.extra.runtime.found = found;
                if end == WalkEnd::CODE_REPLACED {
                    self.uploader.record_miss(space, sample, &[], end);
                }
                let mut splicer = Splicer {
                    aggregator: &mut self.aggregator,
                    runtimes: &mut self.runtimes,
                    raw,
                    stack: &mut self.stack,
                };
                splicer.splice(
                    space,
                    &UserFrames {
                        start: kernel_frames,
                        addresses: &self.addresses,
                        finished_at: &self.unwinder.stack_pointers,
                        is_whole: end.is_complete(),
                    },
                );
                end
            }
        };
        if let Some(heap) = &mut self.heap {
            heap.trim(&mut self.stack, &self.aggregator.frames);
        }
        if !end.is_complete() && self.stack.len() == kernel_frames {
            self.stack.push(FrameIndex::UNKNOWN);
        }

        let stack = self.aggregator.stack(&self.stack, end);
        if sample.tag.kind == Tag::WAKER {
            return self.waits.add_waker(sample, stack, &mut self.aggregator);
        }
        let cgroup = space.as_mut().map(|space| {
            &*space
                .extra
                .cgroup
                .get_or_insert_with(|| procfs::cgroup(pid).unwrap_or_default().into())
        });

        self.aggregator.counts.handed_over += u64::from(raw.handed_over.is_some());
        let task = self.aggregator.task(sample, cgroup);
        if sample.tag.kind == Tag::WAIT {
            let key = SampleKey { task, stack };
            self.waits.begin(sample, key, space, &mut self.aggregator);
        } else if let Some(heap) = &mut self.heap {
            heap.sampled(&sample.tag, SampleKey { task, stack });
        } else {
            self.aggregator.add(
                task,
                stack,
                time,
                1,
                if self.weighs_periods {
                    sample.period
                } else {
                    1
                },
            );
        }
    }
}
