//! The programs that count and time calls: to functions, and to the kernel.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

mod functions;
mod stats;
mod syscalls;

use aya_ebpf::{
    macros::{raw_tracepoint, uprobe},
    programs::{ProbeContext, RawTracePointContext},
};
use profiler_ebpf::filter::follow_fork;

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> i32 {
    follow_fork(&context);
    0
}

/// A launched command counts from its exec: until then it runs the profiler's code.
#[raw_tracepoint]
fn on_exec(_: RawTracePointContext) -> i32 {
    if stats::start_at_exec() {
        syscalls::count_current();
    }
    0
}

#[raw_tracepoint]
fn on_exit(_: RawTracePointContext) -> i32 {
    syscalls::forget_thread();
    0
}

#[raw_tracepoint]
fn on_sys_enter(context: RawTracePointContext) -> i32 {
    syscalls::enter(context.arg(0), context.arg(1));
    0
}

#[raw_tracepoint]
fn on_sys_exit(context: RawTracePointContext) -> i32 {
    syscalls::leave(context.arg(1));
    0
}

#[uprobe]
fn on_probe(context: ProbeContext) -> u32 {
    functions::hit(&context);
    0
}
