//! The programs that take samples. Each has a twin for kernels with no `bpf_loop`, which hands
//! every stack over to user space.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

mod handover;
mod maps;
mod ring;
mod sample;
mod walk;

use aya_ebpf::{
    EbpfContext,
    macros::{perf_event, raw_tracepoint, tracepoint},
    programs::{PerfEventContext, RawTracePointContext, TracePointContext},
};
use profiler_common::arch::native::Registers;
use profiler_ebpf::{
    filter::{Target, follow_fork},
    setting,
};

use crate::{
    maps::{RUNNING, SAMPLING, Scratch, Slot, current},
    sample::{Interrupted, take},
};

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> i32 {
    follow_fork(&context);
    0
}

#[perf_event]
fn on_event(context: PerfEventContext) -> u32 {
    sample_event::<true>(&context);
    0
}

#[perf_event]
fn on_event_plain(context: PerfEventContext) -> u32 {
    sample_event::<false>(&context);
    0
}

/// Returns 1, or other tools that count the tracepoint would see nothing.
#[tracepoint]
fn on_trace(context: TracePointContext) -> u32 {
    sample_tracepoint::<true>(&context);
    1
}

#[tracepoint]
fn on_trace_plain(context: TracePointContext) -> u32 {
    sample_tracepoint::<false>(&context);
    1
}

#[inline(always)]
fn sample_event<const WALK: bool>(context: &PerfEventContext) -> Option<()> {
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
    let scratch = Scratch::get(Slot::Event)?;
    scratch.sample.period = period;
    take::<WALK>(context, Slot::Event, scratch, target, interrupted);
    Some(())
}

#[inline(always)]
fn sample_tracepoint<const WALK: bool>(context: &TracePointContext) -> Option<()> {
    let target = Target::current()?;
    let scratch = Scratch::get(Slot::Event)?;
    scratch.skipped += u64::from(current(&RUNNING));
    if scratch.skipped >= setting!(SAMPLING, every) {
        scratch.sample.period = core::mem::take(&mut scratch.skipped);
        take::<WALK>(context, Slot::Event, scratch, target, Interrupted::Kernel);
    }
    Some(())
}
