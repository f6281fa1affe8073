//! The programs that count and time calls: to functions, and to the kernel.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

mod events;
mod functions;
mod stats;
mod sums;
mod syscalls;

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_task_btf, bpf_task_pt_regs},
    macros::{kprobe, raw_tracepoint, tracepoint, uprobe},
    programs::{ProbeContext, RawTracePointContext, TracePointContext},
};
use profiler_ebpf::{filter::follow_fork, task::Task};

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> i32 {
    follow_fork(&context);
    0
}

/// A launched command counts from its exec: until then it runs the profiler's code.
#[raw_tracepoint]
fn on_exec(_: RawTracePointContext) -> i32 {
    stats::start_at_exec();
    syscalls::count_exec();
    0
}

/// For `sched_process_free`, which unlike a task's exit is never preempted, and so never skipped.
#[raw_tracepoint]
fn on_free(context: RawTracePointContext) -> i32 {
    syscalls::forget_thread(Task(context.arg(0)));
    events::forget_thread(Task(context.arg(0)));
    0
}

#[raw_tracepoint]
fn on_switch(context: RawTracePointContext) -> i32 {
    events::switch(Task(context.arg(1)), Task(context.arg(2)));
    0
}

#[raw_tracepoint]
fn on_sys_enter(context: RawTracePointContext) -> i32 {
    syscalls::enter(context.arg(1), || context.arg(0));
    0
}

#[raw_tracepoint]
fn on_sys_exit(context: RawTracePointContext) -> i32 {
    syscalls::leave(context.arg(1));
    0
}

/// The twins for the classic tracepoints, whose records hold a header, the call's number and then
/// its result. They return 1, or other tools that count the tracepoint would see nothing.
#[tracepoint]
fn on_classic_enter(context: TracePointContext) -> u32 {
    // SAFETY: the running task is a valid argument.
    let registers = || unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64;
    syscalls::enter(record_word::<1>(&context), registers);
    1
}

#[tracepoint]
fn on_classic_exit(context: TracePointContext) -> u32 {
    syscalls::leave(record_word::<2>(&context));
    1
}

#[inline(always)]
fn record_word<const WORD: usize>(context: &TracePointContext) -> u64 {
    // SAFETY: the kernel checks the offset against the record as it attaches the program.
    unsafe { context.as_ptr().cast::<u64>().add(WORD).read() }
}

#[uprobe]
fn on_probe(context: ProbeContext) -> u32 {
    functions::hit(&context);
    0
}

#[kprobe]
fn on_kernel_probe(context: ProbeContext) -> u32 {
    functions::hit_in_kernel(&context);
    0
}
