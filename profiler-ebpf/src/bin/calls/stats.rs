//! Whose calls count now, and adding them up.

use aya_ebpf::{
    helpers::bpf_ktime_get_ns,
    macros::map,
    maps::{Array, PerCpuArray},
};
use profiler_common::calls::{BUCKETS, CallStats, state};
use profiler_ebpf::{
    filter::Target,
    task::Task,
    verifier::{atomic_add, opaque},
};

#[map]
static STATE: Array<u64> = Array::with_max_entries(1, 0);

/// The loader sets its size. A uprobe's program can be preempted, so even these need atomic adds.
#[map]
static TALLIES: PerCpuArray<CallStats> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_state() -> u64 {
    STATE.get(0).copied().unwrap_or(state::STOPPED)
}

/// Whether counting has begun and not yet ended.
#[inline(always)]
pub fn is_running(state: u64) -> bool {
    state == state::RUNNING || state > state::ONLY
}

#[inline(always)]
pub fn is_target(state: u64) -> bool {
    if state > state::ONLY {
        u64::from(Task::current().leader().id()) == state - state::ONLY
    } else {
        Target::current().is_some()
    }
}

/// Returns whether counting began with this exec.
#[inline(always)]
pub fn start_at_exec() -> bool {
    let starts = current_state() == state::UNTIL_EXEC && Target::current().is_some();
    if starts && let Some(state) = STATE.get_ptr_mut(0) {
        // SAFETY: the pointer is the map's.
        unsafe { state.write(state::RUNNING) };
    }
    starts
}

#[inline(always)]
pub fn add_call(index: u32) {
    if let Some(tally) = TALLIES.get_ptr_mut(index) {
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(&raw mut (*tally).calls, 1) };
    }
}

#[inline(always)]
pub fn add_time(index: u32, nanoseconds: u64) {
    let Some(tally) = TALLIES.get_ptr_mut(index) else {
        return;
    };
    let bucket = (opaque((nanoseconds | 1).ilog2().into()) as usize).min(BUCKETS - 1);
    // SAFETY: the pointer is the map's.
    unsafe {
        atomic_add(&raw mut (*tally).nanoseconds, nanoseconds);
        atomic_add(&raw mut (*tally).buckets[bucket], 1);
        if nanoseconds > (*tally).longest {
            (*tally).longest = nanoseconds;
        }
    }
}
