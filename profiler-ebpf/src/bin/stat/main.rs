//! Credits each CPU's counters to the targets, for the stretches in which one of them runs there.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

use aya_ebpf::{
    bindings::BPF_F_CURRENT_CPU,
    helpers::{
        bpf_ktime_get_ns,
        generated::{bpf_perf_event_read, bpf_perf_event_read_value},
    },
    macros::{map, raw_tracepoint},
    maps::{PerCpuArray, PerfEventArray},
    programs::RawTracePointContext,
};
use profiler_ebpf::{
    filter::{Target, follow_fork},
    setting,
    task::{Task, read},
    verifier::{atomic_add, raise},
};

#[repr(C)]
struct Settings {
    /// How many are in use.
    counters: u32,
    /// The kernel cannot give us a counter's times, which then read as zero.
    values_only: u32,
    /// Offsets in `task_struct`.
    user_time: u32,
    system_time: u32,
    can_exchange: u32,
}

#[unsafe(no_mangle)]
// SAFETY: all its fields are numbers.
static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// A counter's value, and the times for which it was enabled and was counting. Or else the
/// clock, and a task's user and system time.
type Reading = [u64; 3];

/// The times, then each counter. The loader sets their sizes.
#[map]
static LAST: PerCpuArray<Reading> = PerCpuArray::with_max_entries(1, 0);
#[map]
static TOTALS: PerCpuArray<Reading> = PerCpuArray::with_max_entries(1, 0);

/// Each counter needs a map of its own, since the loader allows one entry for each CPU.
macro_rules! counters {
    ($($slot:literal $name:ident)+) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)+

        #[inline(always)]
        fn settle_counters(is_target: bool) {
            $(if $slot <= setting!(SETTINGS, counters) && let Some(reading) = read_counter(&$name) {
                settle($slot, &reading, is_target);
            })+
        }
    };
}

counters! {
    1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5 6 COUNTER_6 7 COUNTER_7 8 COUNTER_8
    9 COUNTER_9 10 COUNTER_10 11 COUNTER_11 12 COUNTER_12 13 COUNTER_13 14 COUNTER_14 15 COUNTER_15
    16 COUNTER_16
}

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> i32 {
    follow_fork(&context);
    0
}

#[raw_tracepoint]
fn on_switch(context: RawTracePointContext) -> i32 {
    end_stretch();
    if let Some(last) = LAST.get_ptr_mut(0) {
        let [user, system] = times(Task(context.arg(2)));
        // SAFETY: the pointer is the map's, and nothing interrupts a switch.
        unsafe { ((*last)[1], (*last)[2]) = (user, system) };
    }
    0
}

/// For when the running task may be about to become a target, or cease to be one. A switch
/// can preempt it.
#[raw_tracepoint]
fn on_change(_: RawTracePointContext) -> i32 {
    end_stretch();
    0
}

/// The loader runs this on each CPU, before it reads the totals. It may interrupt `on_change`, and
/// so must be another program, with a stack of its own.
#[raw_tracepoint]
fn on_read(_: RawTracePointContext) -> i32 {
    end_stretch();
    0
}

/// A task's user and system time.
#[inline(always)]
fn times(task: Task) -> [u64; 2] {
    [
        read(task.0 + u64::from(setting!(SETTINGS, user_time))),
        read(task.0 + u64::from(setting!(SETTINGS, system_time))),
    ]
}

#[inline(always)]
fn end_stretch() {
    let target = Target::current();
    // SAFETY: no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    let [user, system] = times(Task::current());
    // The idle task uses no time, but what interrupts it does count.
    let uses_time = target.is_some_and(|target| target.pid != 0);
    settle(0, &[now, user, system], uses_time);
    settle_counters(target.is_some());
}

#[inline(always)]
fn read_counter(counter: &PerfEventArray<u32>) -> Option<Reading> {
    let mut reading = core::mem::MaybeUninit::<Reading>::uninit();
    let (map, into) = (core::ptr::from_ref(counter), reading.as_mut_ptr().cast());
    if setting!(SETTINGS, values_only) != 0 {
        // SAFETY: the array is its map's definition.
        let value = unsafe { bpf_perf_event_read(map as *mut _, BPF_F_CURRENT_CPU) };
        return (value as i64 >= 0).then_some([value, 0, 0]);
    }
    let size = size_of::<Reading>() as u32;
    // SAFETY: the array is its map's definition, and the helper fills the whole reading.
    unsafe {
        let error = bpf_perf_event_read_value(map as *mut _, BPF_F_CURRENT_CPU, into, size);
        (error == 0).then(|| reading.assume_init())
    }
}

/// Adds what has changed since the last reading to the total, if it is the targets'. A reading
/// from before this program was preempted is older than the last, and changes nothing.
#[inline(never)]
fn settle(slot: u32, reading: &Reading, is_target: bool) {
    let (Some(last), Some(total)) = (LAST.get_ptr_mut(slot), TOTALS.get_ptr_mut(slot)) else {
        return;
    };
    let can_exchange = setting!(SETTINGS, can_exchange) != 0;
    for (word, &now) in reading.iter().enumerate() {
        // SAFETY: the pointers are the maps', to values as long as the reading.
        unsafe {
            let change = raise(last.cast::<u64>().add(word), now, can_exchange);
            atomic_add(total.cast::<u64>().add(word), change * u64::from(is_target));
        }
    }
}
