//! Time off the CPU. The stack is taken at switch-out, and the duration at switch-in.
//!
//! A thread that switches very often mostly repeats itself. Its user stack is still walked every
//! time, but a repeat is added to the earlier sample, with no kernel stack and no record. So the
//! totals stay exact while the traffic to user space stays small. A timeline needs each
//! wait's own time, and turns this off.

use core::{
    ffi::c_void,
    ptr,
    sync::atomic::{Ordering, compiler_fence},
};

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::{bpf_get_task_stack, bpf_seq_write, bpf_task_pt_regs},
    macros::map,
    maps::{HashMap, PerCpuArray},
    programs::RawTracePointContext,
};
use profiler_common::{
    arch::native::Registers,
    config::counter,
    records::{
        MAX_KERNEL_FRAMES, MAX_THREADS, STACKS_PER_THREAD, Sample, Sleeper, Tag, Waited, Waits,
    },
    script::mix,
    waking::Futex,
    walk::WalkEnd,
};
use profiler_ebpf::{
    filter::{Target, is_listed},
    setting,
    task::{Task, read_into},
    verifier::opaque,
};

use crate::{
    handover::stack_top,
    jit::Jit,
    maps::{RUNNING, SAMPLING, count, current},
    ring::{backlog, send},
    runtime,
    sample::{Interrupted, begin, complete, describe, now, without_walking},
    scratch::{Scratch, Slot},
    script::Script,
    wakers,
};

/// By the task's address, which not even exec changes.
#[map]
static WAITS: HashMap<u64, Waits> = HashMap::with_max_entries(MAX_THREADS, 0);

/// Too large for the stack.
#[map]
static SLEEPER: PerCpuArray<Sleeper> = PerCpuArray::with_max_entries(1, 0);

// SAFETY: all its fields are numbers.
static NO_WAITS: Waits = unsafe { core::mem::zeroed() };

/// A thread switches very often if it does so this many times in a slice of about 4 ms.
pub const VERY_OFTEN: u32 = 16;
const SLICE_BITS: u32 = 22;
/// Repeats are added to a sample for this long, so that kernel stacks are sampled too.
const MERGE_FOR: u64 = 10_000_000;

#[inline(always)]
pub fn waits_of(task: Task) -> Option<&'static mut Waits> {
    // SAFETY: the scheduler's locks keep a task's events from overlapping.
    WAITS
        .get_ptr_mut(task.0)
        .map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
fn new_waits(task: Task) -> Option<&'static mut Waits> {
    #[expect(
        clippy::needless_borrows_for_generic_args,
        reason = "the stack has no room for a copy"
    )]
    WAITS.insert(task.0, &NO_WAITS, BPF_NOEXIST.into()).ok()?;
    waits_of(task)
}

#[inline(always)]
pub fn on_wakeup(context: &RawTracePointContext) {
    if let Some(waits) = waits_of(Task(context.arg(0)))
        && waits.since != 0
        && waits.woken == 0
    {
        waits.woken = now();
    }
}

/// It also samples a waker, when `wakers::on_waking` calls it. There are no arguments to read then.
#[inline(always)]
pub fn on_switch<const WALK: bool, J: Jit>(context: &RawTracePointContext) -> Option<()> {
    let scratch = runtime::enter(Slot::Switch)?;
    let mut woken = 0;
    if wakers::are_wanted() {
        woken = core::mem::take(&mut scratch.waking.task);
        scratch.waking.is_waker = woken;
    }
    if current(&RUNNING) == 0 {
        return None;
    }
    let (task, runnable) = match woken {
        0 => switch(context)?,
        _ => (Task(woken), false),
    };
    let target = Target::current().filter(|target| target.pid != 0 || woken != 0)?;
    if WALK && J::IS_PLAIN {
        let programs = &runtime::SWITCH_PROGRAMS;
        scratch.waking.task = woken;
        runtime::divert(context, programs, scratch, target, Interrupted::Scheduler);
        scratch.waking.task = 0;
    }
    take_sample::<WALK, J>(context, scratch, task, target, runnable)
}

/// Ends the next task's wait. Returns the task that leaves the CPU, if it is to be sampled, and
/// whether it could go on running.
#[inline(always)]
fn switch(context: &RawTracePointContext) -> Option<(Task, bool)> {
    if let Some(waits) = waits_of(Task(context.arg(2)))
        && waits.since != 0
    {
        end_wait(waits, now());
    }
    let task = Task(context.arg(1));
    let state = task.state();
    if state & Task::DEAD != 0 {
        forget(task);
        return None;
    }
    let was_preempted = context.arg::<u64>(0) as u8 != 0;
    let runnable = was_preempted || state == 0;
    (!runnable || !wakers::only_of_futexes()).then_some((task, runnable))
}

#[inline(always)]
fn end_wait(waits: &mut Waits, time: u64) {
    let (blocked, runnable) = waits.so_far(time);
    waits.since = 0;
    compiler_fence(Ordering::SeqCst);
    let waited = &mut waits.stacks[waits.current as usize % STACKS_PER_THREAD];
    waited.blocked += blocked;
    waited.runnable += runnable;
}

/// A kernel may not run our program at every switch. So a task that is leaving the CPU can have a
/// wait that is still open, which ended when the task got the CPU.
#[inline(never)]
fn end_unseen_wait(task: Task, waits: &mut Waits, leaving: u64) {
    if waits.since != 0 {
        end_wait(waits, leaving.saturating_sub(task.time_on_cpu()));
    }
}

#[inline(never)]
fn forget(task: Task) {
    if let Some(waits) = waits_of(task) {
        end_unseen_wait(task, waits, now());
        waits.stacks.iter().for_each(report);
        // It fails only if the loader has just removed it.
        let _ = WAITS.remove(task.0);
    }
}

#[inline(never)]
fn report(waited: &Waited) {
    let record = ptr::from_ref(waited).cast();
    // SAFETY: that is its size.
    let send = || unsafe { send(record, size_of::<Waited>() as u64, false) };
    if waited.tag.time != 0 && !send() {
        count(counter::RING_FULL, 1);
    }
}

#[inline(always)]
fn take_sample<const WALK: bool, J: Jit>(
    context: &RawTracePointContext,
    scratch: &mut Scratch,
    task: Task,
    target: Target,
    runnable: bool,
) -> Option<()> {
    let Some(waits) = waits_of(task).or_else(|| new_waits(task)) else {
        count(counter::TOO_MANY_THREADS, 1);
        return None;
    };
    begin::<WALK, J>(Slot::Switch, scratch, target, Interrupted::Scheduler);
    let time = scratch.sample.tag.time;
    // The same frames are another stack if user space went on from them, or the code is new.
    let end = u64::from(bytemuck::cast::<WalkEnd, u32>(scratch.sample.end));
    scratch.hash ^= scratch.sample.as_of << 8 | end << 1 | u64::from(runnable);
    // Different script functions wait under the same native frames.
    if let Some(script) = Script::of_sample(Slot::Switch, scratch) {
        scratch.hash ^= script.hash;
    }
    if wakers::only_of_futexes() {
        scratch.sample.period = futex(&scratch.sample, &scratch.handover.registers);
        scratch.hash = mix(scratch.hash, scratch.sample.period);
    }
    // SAFETY: a field of a reference. Volatile, so that the verifier checks the walk only once.
    if wakers::are_wanted() && unsafe { ptr::read_volatile(&scratch.waking.is_waker) } != 0 {
        wakers::finish(context, scratch, waits);
        return None;
    }
    end_unseen_wait(task, waits, time);
    waits.woken = if runnable { time } else { 0 };

    if setting!(SAMPLING, merge_waits) == 0 || !merge(waits, scratch) {
        scratch.sample.tag.kind = Tag::WAIT;
        if !complete(context, Slot::Switch, scratch, Interrupted::Scheduler) {
            if wakers::are_wanted() {
                wakers::note_loss(time);
            }
            return None;
        }
        take_over_a_stack(waits, &scratch.sample.tag, scratch.hash);
    }
    // A waker on another CPU takes this as a sign that the rest is there.
    compiler_fence(Ordering::SeqCst);
    waits.since = time;
    Some(())
}

#[inline(always)]
fn futex(sample: &Sample, registers: &Registers) -> u64 {
    match sample.end {
        WalkEnd::NO_USER_HALF | WalkEnd::THIRTY_TWO_BIT => 0,
        _ => Futex::of(registers).0,
    }
}

/// Returns whether the wait that is beginning was added to an earlier sample.
#[inline(never)]
fn merge(waits: &mut Waits, scratch: &Scratch) -> bool {
    let sample = &scratch.sample;
    let slice = sample.tag.time >> SLICE_BITS;
    if waits.slice != slice {
        // Half carries over, so that a thread stays fast across the edge of a slice.
        waits.switches = if slice == waits.slice + 1 {
            waits.switches / 2
        } else {
            0
        };
        waits.slice = slice;
    }
    waits.switches += 1;
    if sample.user_frames == 0 || sample.end.needs_user_space() {
        return false;
    }
    let Some(index) = waits.hashes.iter().position(|&hash| hash == scratch.hash) else {
        return false;
    };
    let index = opaque(index as u64) as usize % STACKS_PER_THREAD;
    let is_fresh = sample.tag.time - waits.stacks[index].tag.time < MERGE_FOR;
    if !(is_fresh && waits.switches >= VERY_OFTEN) && backlog() < setting!(SAMPLING, ring_bytes) / 4
    {
        // The new sample takes this one's place.
        waits.hashes[index] = 0;
        return false;
    }
    waits.stacks[index].merged += 1;
    waits.current = index as u32;
    true
}

/// Reports the oldest stack, and puts the sample with this tag in its place.
#[inline(never)]
fn take_over_a_stack(waits: &mut Waits, tag: &Tag, hash: u64) {
    let age = |index: usize| (waits.hashes[index] != 0, waits.stacks[index].tag.time);
    let oldest = (0..STACKS_PER_THREAD)
        .min_by_key(|&index| age(index))
        .unwrap_or(0);
    let index = opaque(oldest as u64) as usize % STACKS_PER_THREAD;
    report(&waits.stacks[index]);
    // In this order, a copy made meanwhile never has one sample's tag and another's times.
    let waited = &mut waits.stacks[index];
    waited.tag.time = 0;
    compiler_fence(Ordering::SeqCst);
    (waited.blocked, waited.runnable, waited.merged) = (0, 0, opaque(0));
    compiler_fence(Ordering::SeqCst);
    waited.tag = Tag {
        kind: Tag::WAITED,
        ..*tag
    };
    waits.hashes[index] = hash;
    waits.current = index as u32;
}

/// Begins a wait for a target that is off the CPU already, and writes a `Sleeper` to `file`.
#[inline(always)]
pub fn on_task(file: *mut c_void, pointer: *mut c_void) -> Option<()> {
    let task = Task(pointer as u64);
    // The loader has listed a cgroup's processes.
    let target = Target::of(task, is_listed)?;
    if task.is_on_cpu() || task.state() & Task::DEAD != 0 {
        return None;
    }
    // SAFETY: only this program uses it.
    let sleeper = unsafe { &mut *SLEEPER.get_ptr_mut(0)? };
    let Some(waits) = new_waits(task) else {
        // Unless it has just switched out, and been sampled.
        return waits_of(task)
            .is_none()
            .then(|| count(counter::TOO_MANY_THREADS, 1));
    };
    sleeper.task = task.0;
    describe(&mut sleeper.sample, Slot::Sleeper, target);
    sleeper.sample.tag.kind = Tag::WAIT;
    sleeper.handover.tag = sleeper.sample.tag;
    let time = sleeper.sample.tag.time;
    take_over_a_stack(waits, &sleeper.sample.tag, 0);
    waits.woken = if task.state() == 0 { time } else { 0 };
    waits.since = time;

    // SAFETY: the iterator holds the task, and the frames have that much room.
    unsafe {
        read_into(
            &mut sleeper.handover.registers,
            bpf_task_pt_regs(pointer.cast()) as u64,
        );
        if setting!(SAMPLING, kernel_stacks) != 0 {
            let (frames, size) = (
                sleeper.kernel_frames.as_mut_ptr(),
                8 * MAX_KERNEL_FRAMES as u32,
            );
            let size = bpf_get_task_stack(pointer.cast(), frames.cast(), size, 0);
            sleeper.sample.kernel_frames = (size.max(0) / 8) as u32;
        }
    }
    sleeper.handover.cursor = sleeper.handover.registers.cursor();
    sleeper.thread_pointer = task.thread_pointer();
    sleeper.stack_top = stack_top(task, sleeper.handover.cursor.sp);
    sleeper.sample.end = if setting!(SAMPLING, user_stacks) != 0 && task.has_user_half() {
        without_walking(&sleeper.handover.registers).unwrap_or(WalkEnd::NO_TABLE)
    } else {
        WalkEnd::NO_USER_HALF
    };
    sleeper.sample.period = futex(&sleeper.sample, &sleeper.handover.registers);
    if task.is_on_cpu() {
        waits.since = 0;
    }
    // SAFETY: that is its size.
    if unsafe {
        bpf_seq_write(
            file.cast(),
            ptr::from_ref(sleeper).cast(),
            size_of::<Sleeper>() as u32,
        )
    } != 0
    {
        // The buffer is full, and the iterator will come to this task again.
        let _ = WAITS.remove(task.0);
    }
    Some(())
}
