//! System calls: counted as they begin, so that those that never return count too.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use profiler_common::calls::{ErrorKey, SYSCALLS, state};
use profiler_ebpf::{
    task::{Task, read},
    verifier::atomic_add,
};

use crate::stats::{add_call, add_time, current_state, is_running, is_target, now};

const HIGHEST_ERRNO: u64 = 4095;

#[repr(C)]
struct Call {
    /// Zero between calls.
    began: u64,
    tally: u64,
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
pub fn enter(registers: u64, number: u64) {
    let state = current_state();
    if state == state::STOPPED || !is_target(state) {
        return;
    }
    let table = if is_32_bit(registers) { SYSCALLS } else { 0 };
    let tally = table + (number as u32).min(SYSCALLS - 1);
    if is_running(state) {
        add_call(tally);
    }
    let task = Task::current().0;
    let known = THREADS.get_ptr_mut(task);
    let call = Call {
        began: now(),
        tally: tally.into(),
    };
    match known {
        // SAFETY: the pointer is the map's.
        Some(known) => unsafe { known.write(call) },
        // If the map is full, the call is reported as not timed.
        None => _ = THREADS.insert(task, call, 0),
    }
}

/// Counts the call that this thread began before counting did.
#[inline(always)]
pub fn count_current() {
    // SAFETY: only this thread changes its entry.
    if let Some(call) = unsafe { THREADS.get(Task::current().0) } {
        add_call(call.tally as u32);
    }
}

#[inline(always)]
pub fn leave(result: u64) -> Option<()> {
    // SAFETY: the pointer is the map's, and only this thread changes its entry.
    let call = unsafe { &mut *THREADS.get_ptr_mut(Task::current().0)? };
    let began = core::mem::take(&mut call.began);
    if began == 0 || !is_running(current_state()) {
        return None;
    }
    let (tally, errno) = (call.tally as u32, result.wrapping_neg());
    add_time(tally, now() - began);
    if (1..=HIGHEST_ERRNO).contains(&errno) {
        let errno = errno as u32;
        let key = ErrorKey { tally, errno };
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
pub fn forget_thread() {
    // Most threads have no entry.
    let _ = THREADS.remove(Task::current().0);
}
