//! System calls: counted as they begin, so that those that never return count too.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use profiler_common::calls::{ErrorKey, SYSCALLS};
use profiler_ebpf::{
    task::{Task, read},
    verifier::atomic_add,
};

use crate::stats::{Caller, add_call, add_time, caller, is_running, now};

const HIGHEST_ERRNO: u64 = 4095;

#[repr(C)]
struct Call {
    /// Zero between calls.
    began: u64,
    slot: u32,
    is_counted: u32,
}

/// By task, since exec can change a thread's id. The loader sets its size. An entry lasts as long
/// as its thread: inserting and deleting would be most of each call's cost.
#[map]
static THREADS: HashMap<u64, Call> = HashMap::with_max_entries(1, 0);

#[map]
static ERRORS: HashMap<ErrorKey, u64> = HashMap::with_max_entries(8192, 0);

/// From the code segment or the processor state, in the saved user registers.
#[inline(always)]
fn is_32_bit(registers: u64) -> bool {
    if cfg!(bpf_target_arch = "aarch64") {
        read::<u64>(registers + 33 * 8) & 0x10 != 0
    } else {
        read::<u16>(registers + 17 * 8) == 0x23
    }
}

#[inline(always)]
pub fn enter(number: u64, registers: impl FnOnce() -> u64) {
    let caller = caller();
    if caller == Caller::Other {
        return;
    }
    let table = if is_32_bit(registers()) { SYSCALLS } else { 0 };
    let slot = table + (number as u32).min(SYSCALLS - 1);
    let is_counted = caller == Caller::Counted;
    if is_counted {
        add_call(slot);
    }
    let task = Task::current().0;
    let known = THREADS.get_ptr_mut(task);
    let call = Call {
        began: now(),
        slot,
        is_counted: is_counted.into(),
    };
    match known {
        // SAFETY: the pointer is the map's.
        Some(known) => unsafe { known.write(call) },
        // If the map is full, the call is reported as not timed.
        None => _ = THREADS.insert(task, call, 0),
    }
}

#[inline(always)]
fn current_call() -> Option<&'static mut Call> {
    // SAFETY: the pointer is the map's, and only this thread changes its entry.
    Some(unsafe { &mut *THREADS.get_ptr_mut(Task::current().0)? })
}

/// Counts the exec that has just turned the profiler's child into the command.
#[inline(always)]
pub fn count_exec() {
    if let Some(call) = current_call()
        && call.began != 0
        && call.is_counted == 0
        && caller() == Caller::Counted
    {
        call.is_counted = 1;
        add_call(call.slot);
    }
}

#[inline(always)]
pub fn leave(result: u64) -> Option<()> {
    let call = current_call()?;
    let began = core::mem::take(&mut call.began);
    if began == 0 || call.is_counted == 0 || !is_running() {
        return None;
    }
    let (slot, errno) = (call.slot, result.wrapping_neg());
    add_time(slot, now() - began);
    if (1..=HIGHEST_ERRNO).contains(&errno) {
        let errno = errno as u32;
        let key = ErrorKey { slot, errno };
        let count = ERRORS.get_ptr_mut(key).or_else(|| {
            // Another CPU may be first.
            let _ = ERRORS.insert(key, 0, BPF_NOEXIST.into());
            ERRORS.get_ptr_mut(key)
        })?;
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(count, 1) };
    }
    Some(())
}

#[inline(always)]
pub fn forget_thread(task: Task) {
    // Most threads have no entry.
    let _ = THREADS.remove(task.0);
}
