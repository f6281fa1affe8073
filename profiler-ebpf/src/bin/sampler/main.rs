//! The programs that take samples. Each has a twin for kernels with no `bpf_loop`, which hands
//! every stack over to user space.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

mod handover;
mod jit;
mod maps;
mod ring;
mod runtime;
mod sample;
mod scratch;
mod script;
mod tables;
mod waits;
mod wakers;
mod walk;
mod window;

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    macros::{perf_event, raw_tracepoint, tracepoint},
    programs::{PerfEventContext, RawTracePointContext, TracePointContext},
};
use profiler_common::{
    arch::native::Registers,
    config::counter,
    script::{php::Php, python::Python, ruby::Ruby},
};
use profiler_ebpf::{
    filter::{Target, follow_fork},
    setting,
};

use crate::{
    jit::{HotSpot, Jit, V8, jit_programs},
    maps::{RUNNING, SAMPLING, count, current},
    sample::{Interrupted, begin, complete, now},
    scratch::Slot,
    script::script_programs,
};

script_programs!(Python, on_event_python, on_trace_python, on_switch_python);
script_programs!(Ruby, on_event_ruby, on_trace_ruby, on_switch_ruby);
script_programs!(Php, on_event_php, on_trace_php, on_switch_php);
jit_programs!(HotSpot, on_event_java, on_trace_java, on_switch_java);
jit_programs!(V8, on_event_node, on_trace_node, on_switch_node);

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> i32 {
    follow_fork(&context);
    0
}

#[perf_event]
fn on_event(context: PerfEventContext) -> u32 {
    sample_event::<true, ()>(&context);
    0
}

#[perf_event]
fn on_event_no_loop(context: PerfEventContext) -> u32 {
    sample_event::<false, ()>(&context);
    0
}

/// Returns 1, or other tools that count the tracepoint would see nothing.
#[tracepoint]
fn on_trace(context: TracePointContext) -> u32 {
    sample_tracepoint::<true, ()>(&context);
    1
}

#[tracepoint]
fn on_trace_no_loop(context: TracePointContext) -> u32 {
    sample_tracepoint::<false, ()>(&context);
    1
}

#[raw_tracepoint]
fn on_switch(context: RawTracePointContext) -> i32 {
    waits::on_switch::<true, ()>(&context);
    0
}

#[raw_tracepoint]
fn on_switch_no_loop(context: RawTracePointContext) -> i32 {
    waits::on_switch::<false, ()>(&context);
    0
}

#[raw_tracepoint]
fn on_wakeup(context: RawTracePointContext) -> i32 {
    waits::on_wakeup(&context);
    0
}

#[raw_tracepoint]
fn on_waking(context: RawTracePointContext) -> i32 {
    wakers::on_waking(&context);
    0
}

/// The kernel's `bpf_iter__task`, whose layout is fixed. `meta` starts with the file to write to.
#[repr(C)]
struct TaskIteration {
    meta: *const *mut c_void,
    task: *mut c_void,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn on_task(context: &TaskIteration) -> i32 {
    if !context.task.is_null() {
        // SAFETY: the kernel always gives a `meta`.
        waits::on_task(unsafe { *context.meta }, context.task);
    }
    0
}

#[inline(always)]
fn sample_event<const WALK: bool, J: Jit>(context: &PerfEventContext) -> Option<()> {
    let scratch = runtime::enter(Slot::Event)?;
    let is_timed = setting!(SAMPLING, timed) != 0;
    if is_timed && scratch.has_script == 0 {
        scratch.began = now();
    }
    let target = Target::current()?;
    // `bpf_perf_event_data` is the interrupted registers, then the period.
    let words = context.as_ptr().cast::<u64>();
    // SAFETY: both words are inside it.
    let (pc, period) = unsafe {
        let period = words.add(size_of::<Registers>() / 8);
        (words.add(Registers::PC).read(), period.read())
    };
    let interrupted = if (pc as i64) < 0 {
        Interrupted::Kernel
    } else {
        Interrupted::User
    };
    if WALK && J::IS_PLAIN {
        let programs = &runtime::EVENT_PROGRAMS;
        runtime::divert(context, programs, scratch, target, interrupted);
    }
    if interrupted == Interrupted::User {
        copy_registers(words, &mut scratch.handover.registers);
    }
    scratch.sample.period = period;
    begin::<WALK, J>(Slot::Event, scratch, target, interrupted);
    complete(context, Slot::Event, scratch, interrupted);
    is_timed.then(|| count(counter::NANOSECONDS, now() - scratch.began))
}

/// The verifier wants a constant offset in each load from a context, so this cannot be a loop.
#[inline(always)]
fn copy_registers(context: *const u64, into: &mut Registers) {
    macro_rules! copy {
        ($($index:literal)+) => {$(
            if let Some(word) = into.0.get_mut($index) {
                // SAFETY: the context starts with the registers.
                *word = unsafe { context.add($index).read_volatile() };
            }
        )+};
    }
    const { assert!(size_of::<Registers>() <= 36 * 8) };
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35);
}

#[inline(always)]
fn sample_tracepoint<const WALK: bool, J: Jit>(context: &TracePointContext) -> Option<()> {
    let scratch = runtime::enter(Slot::Event)?;
    let target = Target::current()?;
    if J::IS_PLAIN && scratch.has_script == 0 {
        scratch.skipped += u64::from(current(&RUNNING));
    }
    if scratch.skipped >= setting!(SAMPLING, every) {
        if WALK && J::IS_PLAIN {
            let programs = &runtime::TRACE_PROGRAMS;
            runtime::divert(context, programs, scratch, target, Interrupted::Kernel);
        }
        scratch.sample.period = core::mem::take(&mut scratch.skipped);
        begin::<WALK, J>(Slot::Event, scratch, target, Interrupted::Kernel);
        complete(context, Slot::Event, scratch, Interrupted::Kernel);
    }
    Some(())
}
