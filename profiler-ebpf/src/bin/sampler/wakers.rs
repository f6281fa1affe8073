//! Who ends a wait. `sched_waking` runs in the waker, whether that is a thread or an interrupt.
//!
//! A target's stack is walked by the program for switches, which is reached by a tail call and
//! finds `Waking::task` set. So every runtime's walker serves wakers too. Both tracepoints run with
//! interrupts off and under the scheduler's locks, so they share their working memory, and the
//! rule on reading user memory.

use core::{
    ptr,
    sync::atomic::{Ordering, compiler_fence},
};

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_task_btf, bpf_task_pt_regs},
    macros::map,
    maps::{Array, ProgramArray},
    programs::RawTracePointContext,
};
use profiler_common::{
    config::counter,
    records::{STACKS_PER_THREAD, Tag, Waits},
    script::mix,
    waking::{Futex, RECENT_BITS, REUSE_FOR, Recent, Woken, wakers},
    walk::WalkEnd,
};
use profiler_ebpf::{
    filter::Target,
    setting,
    task::{AnyTask, Task, read_into},
    verifier::opaque,
};

use crate::{
    maps::{RUNNING, SAMPLING, count, current},
    ring::send,
    sample::{Interrupted, complete, describe, now},
    scratch::{Scratch, Slot},
    waits::{VERY_OFTEN, waits_of},
};

#[map]
static SWITCH_PROGRAM: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// For `Woken::last_loss`.
#[map]
static LAST_LOSS: Array<u64> = Array::with_max_entries(1, 0);

/// The size of a kernel stack. Interrupts have stacks of their own.
const KERNEL_STACK_BITS: u32 = 14;

#[inline(always)]
pub fn are_wanted() -> bool {
    setting!(SAMPLING, wakers) != wakers::NONE
}

#[inline(always)]
pub fn only_of_futexes() -> bool {
    setting!(SAMPLING, wakers) == wakers::OF_FUTEXES
}

#[inline(always)]
pub fn on_waking(context: &RawTracePointContext) -> Option<()> {
    let (task, running) = (Task(context.arg(0)), AnyTask::running());
    // A lock's release counts even if the waiter has not quite left the CPU: others may have.
    let waits = waits_of(task).filter(|waits| match waits.since {
        0 => only_of_futexes(),
        _ => waits.woken == 0,
    })?;
    // A task wakes itself with interrupts on, when the working memory is not ours.
    if current(&RUNNING) == 0 || task == running.untyped() {
        return None;
    }
    let scratch = Scratch::get(Slot::Switch)?;
    if only_of_futexes() {
        // SAFETY: the running task is a valid argument.
        let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
        read_into(&mut scratch.handover.registers, registers as u64);
        if !Futex::of(&scratch.handover.registers).is_release() {
            scratch.sample.tag.time = now();
            report(waits, scratch, 0);
            return None;
        }
    }
    if Target::current().is_some() {
        scratch.waking.task = task.0;
        scratch.waking.arguments = context.as_ptr() as u64;
        // SAFETY: nothing is held that would need dropping.
        unsafe { SWITCH_PROGRAM.tail_call(context, 0) };
        scratch.waking.task = 0;
    }
    // The memory of a process that is no target is never read.
    let leader = running.leader();
    let outsider = Target {
        task: running,
        leader,
        pid: leader.id(),
    };
    describe(&mut scratch.sample, Slot::Switch, outsider);
    scratch.sample.end = WalkEnd::NO_USER_HALF;
    scratch.sample.period = 0;
    scratch.has_script = 0;
    finish(context, scratch, waits);
    Some(())
}

/// Sends the waker's sample, which has its user half, unless it repeats a recent one. Then ends
/// the blocked part of the wait.
#[inline(always)]
pub fn finish(context: &RawTracePointContext, scratch: &mut Scratch, waits: &mut Waits) {
    let mut sampled = earlier_sample(waits, scratch);
    if sampled == 0 {
        scratch.sample.tag.kind = Tag::WAKER;
        if complete(context, Slot::Switch, scratch, Interrupted::Scheduler) {
            sampled = remember(scratch);
        }
    }
    report(waits, scratch, sampled);
}

#[inline(always)]
fn recent(scratch: &mut Scratch) -> &mut Recent {
    let index = opaque(scratch.hash >> (64 - RECENT_BITS)) as usize;
    &mut scratch.waking.recent[index % (1 << RECENT_BITS)]
}

/// The time of a sample that can stand for this one, or zero.
#[inline(never)]
fn earlier_sample(waits: &Waits, scratch: &mut Scratch) -> u64 {
    let sample = &scratch.sample;
    let mut hash = mix(scratch.hash, sample.tid.into());
    let mut can_repeat = sample.user_frames != 0 && !sample.end.needs_user_space();
    if setting!(SAMPLING, kernel_stacks) != 0 {
        // SAFETY: a field of a reference. Volatile, so that the verifier sees a number.
        let arguments = unsafe { ptr::read_volatile(&scratch.waking.arguments) };
        hash = mix(hash, arguments >> KERNEL_STACK_BITS);
        // The kernel frames may differ, so this is only for waits that are merged themselves.
        can_repeat &= setting!(SAMPLING, merge_waits) != 0 && waits.switches >= VERY_OFTEN;
    }
    let time = sample.tag.time;
    scratch.hash = hash;
    let recent = recent(scratch);
    match can_repeat && recent.hash == hash && time - recent.time < REUSE_FOR {
        true => recent.time,
        false => 0,
    }
}

/// Returns the sample's time.
#[inline(never)]
fn remember(scratch: &mut Scratch) -> u64 {
    let (hash, time) = (scratch.hash, scratch.sample.tag.time);
    *recent(scratch) = Recent { hash, time };
    time
}

/// The end of a wait will go unreported.
#[inline(always)]
pub fn note_loss(time: u64) {
    if let Some(last_loss) = LAST_LOSS.get_ptr_mut(0) {
        // SAFETY: the pointer is the map's.
        unsafe { last_loss.write_volatile(time) };
    }
}

/// `sampled` is the time of the waker's sample, or zero.
#[inline(never)]
fn report(waits: &mut Waits, scratch: &mut Scratch, sampled: u64) -> Option<()> {
    let (tag, last_loss) = (scratch.sample.tag, LAST_LOSS.get_ptr(0)?);
    // SAFETY: a field of a reference. Volatile, since the task may be leaving another CPU.
    let since = unsafe { ptr::read_volatile(&waits.since) };
    compiler_fence(Ordering::SeqCst);
    let waited = &waits.stacks[waits.current as usize % STACKS_PER_THREAD];
    let record = &mut scratch.waking.record;
    (record.tag.kind, record.tag.time) = (Tag::WOKEN, tag.time);
    record.wait = waited.tag;
    (record.waker.source, record.waker.time) = (tag.source, sampled);
    record.since = since;
    record.blocked_before = waited.blocked;
    record.merged = waited.merged;
    match since {
        0 => record.wait.time = 0,
        _ => waits.woken = tag.time,
    }
    // SAFETY: the pointer is the map's, and that is the record's size.
    unsafe {
        record.last_loss = last_loss.read_volatile();
        let size = size_of::<Woken>() as u64;
        if !send(ptr::from_ref(record).cast(), size, false) {
            note_loss(tag.time);
            count(counter::RING_FULL, 1);
        }
    }
    Some(())
}
