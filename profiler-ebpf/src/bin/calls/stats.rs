//! Whose calls count now, and adding them up.

use aya_ebpf::{
    helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns},
    macros::map,
    maps::{Array, PerCpuArray},
};
use profiler_common::calls::{BUCKETS, CallStats, Counting, hits, state};
use profiler_ebpf::{
    filter::Target,
    setting,
    task::{AnyTask, Task},
    verifier::{atomic_add, opaque, raise},
};

#[unsafe(no_mangle)]
// SAFETY: all its fields are numbers.
pub static COUNTING: Counting = unsafe { core::mem::zeroed() };

#[map]
static STATE: Array<u64> = Array::with_max_entries(1, 0);

/// The loader sets its size. Each CPU has its own copy of every slot, as far as memory allows.
#[map]
static STATS: Array<CallStats> = Array::with_max_entries(1, 0);

#[map]
static HITS: PerCpuArray<u64> = PerCpuArray::with_max_entries(2 * hits::OF_OTHERS, 0);

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn current_state() -> u64 {
    STATE.get(0).copied().unwrap_or(state::STOPPED)
}

/// Whether counting has begun and not yet ended.
#[inline(always)]
pub fn is_running() -> bool {
    let state = current_state();
    state == state::RUNNING || state > state::ONLY
}

/// What the running task is to the counting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Other,
    /// A target that still runs the profiler's code, as a launched command does until its exec.
    Profiler,
    Counted,
}

#[inline(always)]
pub fn caller() -> Caller {
    match current_state() {
        state::STOPPED => Caller::Other,
        only @ state::ONLY.. => {
            match u64::from(Task::current().leader().id()) == only - state::ONLY {
                true => Caller::Counted,
                false => Caller::Other,
            }
        }
        state => match Target::current() {
            None => Caller::Other,
            Some(target) if state == state::UNTIL_EXEC || is_profiler(target) => Caller::Profiler,
            Some(_) => Caller::Counted,
        },
    }
}

/// Notes that a probe of this kind has slowed the running task, and says whether the task counts.
#[inline(never)]
pub fn note_hit(kind: u32) -> bool {
    let is_counted = caller() == Caller::Counted;
    if (is_counted || Task::current().leader().id() != setting!(COUNTING, profiler))
        && let Some(hits) = HITS.get_ptr_mut(kind + u32::from(!is_counted) * hits::OF_OTHERS)
    {
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(hits, 1) };
    }
    is_counted
}

/// Whether it is the profiler, or a copy that the profiler has forked.
#[inline(always)]
fn is_profiler(Target { leader, pid, .. }: Target) -> bool {
    let profiler = setting!(COUNTING, profiler);
    let field = leader.0 + u64::from(setting!(COUNTING, task_parent));
    // SAFETY: the verifier checks the load against the structure.
    let parent = AnyTask::<true>(unsafe { (field as *const u64).read_volatile() });
    let execs = |task: AnyTask<true>| task.space_key(0, task).execs;
    // As a namespace's first process, the profiler is also the parent of orphans.
    pid == profiler
        || (execs(leader) == execs(parent)
            && leader.name()[0] == parent.name()[0]
            && parent.leader().id() == profiler)
}

#[inline(always)]
pub fn start_at_exec() {
    if current_state() == state::UNTIL_EXEC
        && Target::current().is_some()
        && let Some(state) = STATE.get_ptr_mut(0)
    {
        // SAFETY: the pointer is the map's.
        unsafe { state.write(state::RUNNING) };
    }
}

#[inline(always)]
fn stats_of(slot: u32) -> Option<*mut CallStats> {
    // SAFETY: no arguments.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let copy = cpu.checked_rem(setting!(COUNTING, copies))?;
    STATS.get_ptr_mut(copy * setting!(COUNTING, slots) + slot)
}

#[inline(always)]
pub fn add_call(slot: u32) {
    if let Some(stats) = stats_of(slot) {
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(&raw mut (*stats).calls, 1) };
    }
}

#[inline(always)]
pub fn add_time(slot: u32, nanoseconds: u64) {
    let Some(stats) = stats_of(slot) else {
        return;
    };
    let bucket = (opaque((nanoseconds | 1).ilog2().into()) as usize).min(BUCKETS - 1);
    // SAFETY: the pointer is the map's.
    unsafe {
        atomic_add(&raw mut (*stats).nanoseconds, nanoseconds);
        atomic_add(&raw mut (*stats).buckets[bucket], 1);
        let can_exchange = setting!(COUNTING, can_exchange) != 0;
        raise(&raw mut (*stats).longest, nanoseconds, can_exchange);
    }
}
