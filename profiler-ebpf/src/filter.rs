//! Which tasks are targets.

use aya_ebpf::{
    macros::map,
    maps::{Array, CgroupArray},
    programs::RawTracePointContext,
};
use profiler_common::config::{Filter, PID_LIMIT};

use crate::{
    setting,
    task::{AnyTask, Task},
    verifier::atomic_add,
};

#[unsafe(no_mangle)]
// SAFETY: all its fields are numbers.
pub static FILTER: Filter = unsafe { core::mem::zeroed() };

/// A bit for each PID. Unlike a hash map it cannot fill, and needs no clearing at exit.
#[map]
static TARGETS: Array<u64> = Array::with_max_entries(PID_LIMIT / 64, 0);

#[map]
static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

#[derive(Clone, Copy)]
pub struct Target<const TYPED: bool = true> {
    pub task: AnyTask<TYPED>,
    pub leader: AnyTask<TYPED>,
    pub pid: u32,
}

impl Target {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        Self::of(AnyTask::running(), |_| {
            CGROUP.current_task_under_cgroup(0) == Ok(true)
        })
    }
}

impl<const TYPED: bool> Target<TYPED> {
    /// Only the running task's cgroup can be tested here, so the caller tests that, by PID.
    #[inline(always)]
    pub fn of(task: AnyTask<TYPED>, is_in_cgroup: impl FnOnce(u32) -> bool) -> Option<Self> {
        let leader = task.leader();
        let pid = leader.id();
        let chosen = match setting!(FILTER, by) {
            _ if pid == 0 => setting!(FILTER, include_idle) != 0 && task.global_id() == 0,
            Filter::BY_PID => is_listed(pid),
            Filter::BY_NAME => is_the_name(leader.name()),
            Filter::BY_CGROUP => is_in_cgroup(pid),
            _ => true,
        };
        chosen.then_some(Self { task, leader, pid })
    }
}

#[inline(always)]
pub fn is_listed(pid: u32) -> bool {
    TARGETS
        .get(pid / 64)
        .is_some_and(|word| (word >> (pid % 64)) & 1 != 0)
}

#[inline(always)]
fn is_the_name(name: [u64; 2]) -> bool {
    name[0] & setting!(FILTER, name_mask[0]) == setting!(FILTER, name[0])
        && name[1] & setting!(FILTER, name_mask[1]) == setting!(FILTER, name[1])
}

/// A new process is a target exactly if its parent is, whatever became of the last one with its PID.
///
/// This is for `sched_wakeup_new`, which runs in the parent with the run queue locked. At
/// `sched_process_fork` it could be preempted, and the kernel would skip other forks meanwhile.
#[inline(always)]
pub fn follow_fork(context: &RawTracePointContext) {
    let child = Task(context.arg(0));
    let pid = child.id();
    if pid == 0 || child.leader() != child {
        return;
    }
    let forker = Task::current();
    let parent = forker.leader().id();
    // The launcher's other threads start its own helpers.
    let is_launch = forker.id() == setting!(FILTER, launcher);
    let chosen = parent != 0 && (is_listed(parent) || is_launch);
    if chosen != is_listed(pid)
        && let Some(word) = TARGETS.get_ptr_mut(pid / 64)
    {
        // Nothing else changes this bit now, so adding sets it and subtracting clears it.
        let bit = 1u64 << (pid % 64);
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(word, if chosen { bit } else { bit.wrapping_neg() }) };
    }
}
