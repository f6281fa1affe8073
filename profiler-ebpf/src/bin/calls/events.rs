//! Each thread's own count of events, from counters that belong to the CPUs.
//!
//! A running thread's count is its CPU's counter plus an offset. The counter is added to the offset
//! as the thread leaves a CPU, and taken from it as the thread arrives on one.

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_CPU, BPF_NOEXIST},
    helpers::generated::bpf_perf_event_read,
    macros::map,
    maps::{Array, HashMap, PerfEventArray},
};
use profiler_common::calls::{Amounts, MAX_EVENTS};
use profiler_ebpf::{setting, task::Task, verifier::atomic_add};

use crate::stats::COUNTING;

#[repr(C)]
struct Thread {
    switches: u64,
    /// One from a switch away from the thread until a switch to it.
    is_away: u64,
    /// How often a counter could not be read or a switch was not seen, which spoils the offsets.
    gaps: u64,
    offsets: [u64; MAX_EVENTS],
}

/// By task, for threads that have met a probe. The loader sets its size.
#[map]
static OFFSETS: HashMap<u64, Thread> = HashMap::with_max_entries(1, 0);
/// It stays zero. A frame has no room for one.
#[map]
static NEW_THREAD: Array<Thread> = Array::with_max_entries(1, 0);

#[map]
static COUNTER_0: PerfEventArray<u32> = PerfEventArray::new(0);
#[map]
static COUNTER_1: PerfEventArray<u32> = PerfEventArray::new(0);
#[map]
static COUNTER_2: PerfEventArray<u32> = PerfEventArray::new(0);
#[map]
static COUNTER_3: PerfEventArray<u32> = PerfEventArray::new(0);

/// Gives each counter in use to `take`, with its index. A negative value is an error.
#[inline(always)]
fn read_counters(mut take: impl FnMut(usize, u64)) {
    macro_rules! read {
        ($($index:literal $counter:ident)+) => {$(
            if $index < setting!(COUNTING, events) {
                let map = core::ptr::from_ref(&$counter) as *mut _;
                // SAFETY: the array is its map's definition.
                take($index, unsafe { bpf_perf_event_read(map, BPF_F_CURRENT_CPU) });
            }
        )+};
    }
    read!(0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3);
}

#[inline(always)]
pub fn switch(from: Task, to: Task) {
    shift(from, 1);
    shift(to, u64::MAX);
}

#[inline(never)]
fn shift(task: Task, sign: u64) {
    let Some(thread) = OFFSETS.get_ptr_mut(task.0) else {
        return;
    };
    // SAFETY: the pointer is the map's, and nothing interrupts a switch.
    let thread = unsafe { &mut *thread };
    let is_leaving = u64::from(sign == 1);
    thread.switches += 1;
    thread.gaps += u64::from(thread.is_away == is_leaving);
    thread.is_away = is_leaving;
    read_counters(|index, value| {
        thread.gaps += value >> 63;
        thread.offsets[index] = thread.offsets[index].wrapping_add(value.wrapping_mul(sign));
    });
}

/// Writes the running thread's counts after the time in `into`. Two readings can be compared only
/// if they return the same number, and it is not zero.
#[inline(never)]
pub fn read(into: &mut Amounts) -> u64 {
    if setting!(COUNTING, events) == 0 {
        return 1;
    }
    let task = Task::current().0;
    let thread = OFFSETS.get_ptr_mut(task).or_else(|| {
        let _ = OFFSETS.insert(task, NEW_THREAD.get(0)?, BPF_NOEXIST.into());
        OFFSETS.get_ptr_mut(task)
    });
    let Some(thread) = thread else {
        return 0;
    };
    // A switch between reading a counter and reading its offset spoils the sum.
    for _ in 0..4 {
        // SAFETY: the pointer is the map's. The reads are volatile since a switch changes them.
        unsafe {
            let switches = (&raw const (*thread).switches).read_volatile();
            if (&raw const (*thread).is_away).read_volatile() != 0 {
                (&raw mut (*thread).is_away).write_volatile(0);
                atomic_add(&raw mut (*thread).gaps, 1);
            }
            let mut errors = 0;
            read_counters(|index, value| {
                errors |= value;
                let offset = (&raw const (*thread).offsets[index]).read_volatile();
                into[1 + index] = value.wrapping_add(offset);
            });
            let gaps = (&raw const (*thread).gaps).read_volatile();
            if errors >> 63 == 0 && switches == (&raw const (*thread).switches).read_volatile() {
                return 1 + gaps;
            }
        }
    }
    0
}

#[inline(always)]
pub fn forget_thread(task: Task) {
    // Most threads have no entry.
    let _ = OFFSETS.remove(task.0);
}
