//! The off-CPU programs: attaching them, and the waits that they have not reported.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use aya::{
    maps::{HashMap, MapData, ProgramArray},
    programs::Iter,
};
use bytemuck::Zeroable;
use profiler_common::{
    arch::native::RED_ZONE,
    records::{PAGE, STACKS_PER_THREAD, Sleeper, Waited, Waits},
    waking::wakers,
};

use super::{Plain, Programs, host};
use crate::{
    stacks::{
        pipeline::{Blocked, Inquiry, SampleBatch, ScriptHalf},
        runtime::Walked,
        unwind::HandedOver,
    },
    sys::memory::RemoteMemory,
};

/// The most that is copied of a sleeping thread's stack.
const MAX_BYTES: u64 = 1 << 20;

pub struct WaitMap {
    waits: HashMap<MapData, u64, Plain<Waits>>,
    /// The way from the wakers' program to the switches'. The kernel empties it when it is closed.
    _switch_program: Option<ProgramArray<MapData>>,
}

impl WaitMap {
    /// For `Sampling::wakers`.
    pub(super) fn wakers(inquiry: Inquiry) -> u64 {
        match inquiry {
            Inquiry::None => wakers::NONE,
            Inquiry::Wakers => wakers::ALL,
            Inquiry::Locks => wakers::OF_FUTEXES,
        }
    }

    pub(super) fn attach(
        programs: &mut Programs,
        on_switch: &str,
        inquiry: Inquiry,
    ) -> Result<Self> {
        programs.attach_to_tracepoint("on_wakeup", "sched_wakeup")?;
        programs.attach_to_tracepoint(on_switch, "sched_switch")?;
        programs.program("on_task")?;
        let mut switch_program = None;
        if inquiry != Inquiry::None {
            ensure!(
                host::has_tail_calls(),
                "on arm64, --wakers and --locks need Linux 6.0 or later. --off-cpu works here"
            );
            programs.attach_to_tracepoint("on_waking", "sched_waking")?;
            let mut array: ProgramArray<MapData> = programs.take_map("SWITCH_PROGRAM")?;
            array.set(0, programs.program(on_switch)?.fd()?, 0)?;
            switch_program = Some(array);
        }
        Ok(Self {
            waits: programs.take_map("WAITS")?,
            _switch_program: switch_program,
        })
    }

    /// The threads that are blocked at this moment, even if sampling has stopped.
    pub fn blocked(&self) -> Vec<Blocked> {
        let all = self.waits.iter().flatten().map(|(_, Plain(waits))| waits);
        let blocked = all.filter(|waits| waits.since != 0 && waits.woken == 0);
        let of = |waits: Waits| Blocked {
            tag: waits.stacks[waits.current as usize % STACKS_PER_THREAD].tag,
            since: waits.since,
        };
        blocked.map(of).collect()
    }

    /// Every unreported wait, those that are still going on counted up to `now`.
    pub fn unreported(&self, now: u64) -> Vec<Waited> {
        let mut all = Vec::new();
        for (_, Plain(mut waits)) in self.waits.iter().flatten() {
            if waits.since != 0 {
                let (blocked, runnable) = waits.so_far(now);
                let current = &mut waits.stacks[waits.current as usize % STACKS_PER_THREAD];
                current.blocked += blocked;
                current.runnable += runnable;
            }
            all.extend(
                waits
                    .stacks
                    .into_iter()
                    .filter(|report| report.tag.time != 0),
            );
        }
        all
    }

    pub(super) fn clear(&mut self) {
        let tasks: Vec<u64> = self.waits.keys().flatten().collect();
        for task in tasks {
            // It fails only if the thread has just ended.
            let _ = self.waits.remove(&task);
        }
    }

    /// Begins a wait for each target that is off the CPU already.
    pub(super) fn sleepers(programs: &mut Programs) -> Result<Vec<Sleeper>> {
        let program: &mut Iter = programs.program("on_task")?.try_into()?;
        let link = program
            .attach()
            .context("cannot list the sleeping threads")?;
        let mut file = program.take_link(link)?.into_file()?;
        let (mut sleepers, mut sleeper) = (Vec::new(), Sleeper::zeroed());
        while file
            .read_exact(bytemuck::bytes_of_mut(&mut sleeper))
            .is_ok()
        {
            sleepers.push(sleeper);
        }
        Ok(sleepers)
    }

    /// Adds a sleeper as a handover. Reading its stack neither stops nor traces it.
    /// `script` was walked just now.
    pub fn add_sleeper(
        &self,
        sleeper: &Sleeper,
        mut script: Option<Walked>,
        batch: &mut SampleBatch,
    ) {
        let sample = &sleeper.sample;
        let mut copy = HandedOver {
            handover: sleeper.handover,
            pages: Vec::new(),
            bytes: Vec::new(),
        };
        let first = sleeper.handover.cursor.sp.saturating_sub(RED_ZONE) & !(PAGE as u64 - 1);
        if sample.end.needs_user_space()
            && let Some(memory) = RemoteMemory::of(sample.tid)
        {
            let mut page = [0; PAGE];
            for address in
                (first..=sleeper.stack_top.min(first.saturating_add(MAX_BYTES))).step_by(PAGE)
            {
                if memory.read(address, &mut page) {
                    copy.pages.push(address);
                    copy.bytes.extend_from_slice(&page);
                }
            }
        }
        // If it has run since, the copy is of some other stack than the registers'.
        if !self
            .waits
            .get(&sleeper.task, 0)
            .is_ok_and(|waits| waits.0.since == sample.tag.time)
        {
            copy.pages.clear();
            script = None;
        }
        let time = sample.tag.time;
        let script = script.map(|Walked { list, descriptions }| {
            for mut described in descriptions {
                described.description.tag.time = time;
                batch.descriptions.push(described);
            }
            Box::new(ScriptHalf {
                time,
                list,
                stack_pointers: Vec::new(),
            })
        });
        let frames = &sleeper.kernel_frames[..sample.kernel_frames as usize];
        batch.push_sample(sample, frames, Some(Box::new(copy)), script);
    }
}
