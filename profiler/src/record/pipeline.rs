//! From the kernel's samples and changes to whole stacks in a tally. It needs no kernel itself.

use std::{mem, sync::Arc};

use profiler_common::{
    records::{Tag, Waited},
    walk::End,
};

use super::{
    Settings,
    placing::{Placing, Runtime},
    supply::{self, Given, Supply},
    tally::{Spot, Tally},
    waits::OpenWaits,
};
use crate::{
    kernel::{self, Batch, Change, Tables, Taken, What},
    process::{self, Processes, Replaced},
    profile::Measure,
    symbols::Symbols,
    target::Selector,
    unwind::Unwinder,
};

/// What we keep with each address space.
#[derive(Default)]
pub struct Notes {
    pub given: Given,
    pub runtime: Option<Runtime>,
    cgroup: Option<Arc<str>>,
}

pub struct Pipeline {
    pub tally: Tally,
    pub processes: Processes<Notes>,
    unwinder: Unwinder,
    supply: Supply,
    waits: OpenWaits,
    symbols: Symbols,
    timeline: bool,
    /// Samples weigh their period, which for a clock is nanoseconds.
    weighs_periods: bool,
    /// Reused for each sample: its user frames, then its whole stack. Both are leaf first.
    addresses: Vec<u64>,
    stack: Vec<Spot>,
}

impl Pipeline {
    pub fn new(selector: &Selector, settings: &Settings, measure: &Measure) -> Self {
        let mut processes = Processes::new(selector, &settings.symbols.debug_dirs);
        match selector.pids() {
            Some(pids) => pids.iter().for_each(|&pid| processes.adopt(pid, 0)),
            None => process::running().for_each(|pid| processes.adopt(pid, 0)),
        }
        let symbols = Symbols::start(settings.symbols.clone());
        Self {
            tally: Tally::new(&symbols, settings.timeline),
            processes,
            unwinder: Unwinder::default(),
            supply: Supply::default(),
            waits: OpenWaits::default(),
            symbols,
            timeline: settings.timeline,
            weighs_periods: !matches!(measure, Measure::CpuTime { .. }),
            addresses: Vec::new(),
            stack: Vec::new(),
        }
    }

    /// Ends a period, given the waits that the kernel has not reported.
    pub fn next_tally(&mut self, unreported: &[Waited]) -> Tally {
        let mut old = mem::replace(&mut self.tally, Tally::new(&self.symbols, self.timeline));
        self.waits.cut(unreported, &mut old, &mut self.tally);
        old
    }

    pub fn forget_before(&mut self, time: u64, tables: Option<&mut Tables>) {
        self.processes.forget_before(time);
        self.waits.forget_before(time);
        supply::tidy(&mut self.unwinder, tables);
    }

    /// Whether `take` has work to do even with nothing new.
    pub fn is_busy(&self) -> bool {
        self.supply.is_busy()
    }

    /// `changes` are all those up to `now`, and the samples are older than that.
    pub fn take(
        &mut self,
        changes: &[Change],
        batch: &Batch,
        now: u64,
        mut tables: Option<&mut Tables>,
    ) {
        for change in changes {
            self.tally.counts.throttled += u64::from(change.what == What::Throttled);
            match self.processes.apply(change) {
                Replaced::Nothing => {}
                Replaced::CodeOf(pid) => self.supply.refresh(pid),
                Replaced::Everything => supply::with_tables(tables.as_deref_mut(), Tables::clear),
            }
        }
        for taken in batch.samples() {
            self.add(taken);
        }
        self.waits.end(&batch.waited, now, &mut self.tally);
        self.supply
            .deliver(&mut self.processes, &mut self.unwinder, now, tables);
    }

    fn add(&mut self, taken: Taken) {
        let sample = taken.sample;
        let (pid, time) = (sample.space.pid, sample.tag.time);
        if sample.end != End::NO_USER_HALF && !self.processes.knows(pid) {
            self.processes.adopt(pid, kernel::now());
        }
        let mut space = self.processes.at(pid, time);
        if space.as_ref().is_some_and(|it| it.is_before_launch) {
            return;
        }

        self.stack.clear();
        for (index, &address) in taken.kernel_frames.iter().enumerate() {
            // All but the first are return addresses.
            self.stack
                .push(self.tally.kernel_spot(address - u64::from(index > 0)));
        }
        let kernel_frames = self.stack.len();
        let end = match &mut space {
            _ if sample.end == End::NO_USER_HALF => sample.end,
            None => End::MAPPINGS_LOST,
            Some(space) => {
                self.addresses.clear();
                self.addresses.extend_from_slice(taken.user_frames);
                let mut end = sample.end;
                if let Some(handed_over) = taken.handed_over {
                    end = self
                        .unwinder
                        .finish(space, handed_over, &mut self.addresses);
                    self.supply.note(space, sample, &self.addresses, end);
                }
                end = self
                    .unwinder
                    .drop_strays(space, time, &mut self.addresses, end);
                let mut placing = Placing {
                    tally: &mut self.tally,
                    unwinder: &mut self.unwinder,
                    taken,
                    stack: &mut self.stack,
                };
                let end = placing.add(space, &self.addresses).err().unwrap_or(end);
                if end == End::CODE_REPLACED {
                    self.supply.note(space, sample, &[], end);
                }
                end
            }
        };
        if !end.is_complete() && self.stack.len() == kernel_frames {
            self.stack.push(Spot::UNKNOWN);
        }

        let cgroup = space.map(|space| {
            &*space
                .extra
                .cgroup
                .get_or_insert_with(|| process::cgroup(pid).unwrap_or_default().into())
        });

        self.tally.counts.handed_over += u64::from(taken.handed_over.is_some());
        let stack = self.tally.stack(&self.stack, end);
        let task = self.tally.task(sample, cgroup);
        if sample.tag.kind == Tag::WAIT {
            self.waits.begin(&sample.tag, task, stack, &mut self.tally);
        } else {
            self.tally.add(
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
