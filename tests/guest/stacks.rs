//! Stacks of known shapes are true, on this kernel and this processor.

use profiler_tests::{Truth, known};

use crate::machine::{
    at_own_rate, busy_in, busy_thread, emulated, in_kernel, reading, record, recorder, recursion,
    shape,
};

#[test]
fn a_frameless_leaf_has_its_caller() {
    let stacks = record("chain").folded;
    stacks.assert_true_stacks(&shape("chain"));
    stacks
        .only(|stack| stack.has("main"))
        .assert_percent(60.0, |stack| stack.has("leaf"));
}

#[test]
fn a_system_call_has_both_halves() {
    let stacks = record("system_call").folded;
    stacks.assert_true_stacks(&reading());
    let in_main = stacks.only(|stack| stack.has("main"));
    in_main.assert_percent(80.0, |stack| in_kernel(stack, "vfs_read"));
}

/// One frame, the return from the signal, lies between the interrupted code and the handler. A
/// shape that ends in its call to `await_signal` has no frame.
fn through_signal(case: &str) -> Truth {
    shape(&format!("{case}?;await_signal;interrupted;*;handler"))
        .aside(&format!("{case};..."))
        .aside("await_signal;...")
        // The timer goes on, and its signal finds `waiting` cleared.
        .interrupted_by("__restore_rt|__kernel_rt_sigreturn|[vdso]+0x*|libc.so.6+0x*;handler")
}

#[test]
fn a_handler_continues_into_the_interrupted_code() {
    let case = "signal_on_own_stack";
    record(case)
        .folded
        .assert_true_stacks(&through_signal(case));
}

#[test]
fn so_does_a_handler_on_the_alternate_stack() {
    // Only one stack is handed over, so the first samples stop at the other, and say so. Under
    // emulation the first tables take seconds to build.
    let case = "signal_on_alternate_stack";
    let truth = through_signal(case)
        .work_at_least(0.0)
        .truncated_at_most(100.0);
    let stacks = recorder().launch("shapes", &[case, "6000"]).folded;
    stacks.assert_true_stacks(&truth);
    assert!(
        stacks.count(|stack| truth.is_work(stack)) >= 10,
        "{}",
        stacks.heaviest()
    );
}

#[test]
fn the_vdso_is_walked_and_named() {
    // The C library's function is the caller, and the vDSO's is the leaf.
    let calls = "clock_get*|__clock_get*;__vdso_clock_get*|__kernel_clock_get*;[vdso]+0x*?";
    let truth = busy_in("vdso", calls).work_at_least(10.0);
    record("vdso").folded.assert_true_stacks(&truth);
}

#[test]
fn a_plt_stub_has_its_caller() {
    let recorder = at_own_rate(&["-e", "page-faults", "-c", "1"]);
    let stacks = recorder.launch("shapes", &["plt", "100"]).folded;
    let truth = Truth::c()
        .work("main;plt;pthread_testcancel@plt")
        .aside("main;plt;...");
    // Starting takes about as many faults.
    let truth = emulated(truth).work_at_least(20.0);
    stacks.assert_true_stacks(&truth);
    let in_stub = stacks.count(|stack| truth.is_work(stack));
    assert_eq!(in_stub, 100, "{}", stacks.heaviest());
}

#[test]
fn recursion_a_thousand_deep_is_whole() {
    record("recursion").folded.assert_true_stacks(&recursion());
}

#[test]
fn a_realigned_stack_is_whole() {
    record("realigned")
        .folded
        .assert_true_stacks(&shape("realigned"));
}

#[test]
fn signed_return_addresses_are_followed() {
    if cfg!(target_arch = "aarch64") {
        let cpu = std::fs::read_to_string("/proc/cpuinfo").expect("/proc");
        assert!(cpu.contains(" paca"), "this guest signs nothing");
    }
    let case = "signal_on_own_stack";
    let stacks = recorder().launch("hardened", &[case, "500"]).folded;
    stacks.assert_true_stacks(&through_signal(case));
}

/// Much of their time goes on binding symbols, through a trampoline whose unwind data is off.
#[test]
fn short_lived_processes_are_whole() {
    // The first tables take an emulated profiler seconds to build, and the ring would fill meanwhile.
    let script = "shapes chain 20; sleep 10; for i in $(seq 40); do shapes chain 20; done";
    let stacks = recorder().launch("sh", &["-c", script]).folded;
    let ours = stacks.of_process("shapes");
    ours.assert_true_stacks(&shape("chain").work_at_least(10.0).kernel_only_at_most(40.0));
    // 40 times 20 ms is 159 samples. A busy host makes an emulated timer skip some.
    let working = ours.count(|stack| stack.has("middle"));
    assert!(working >= 80, "{working} samples");
}

#[test]
fn a_running_thread_is_walked_in_the_kernel() {
    let target = busy_thread();
    let recording = recorder().attach(target.pid(), "3s");
    let stacks = &recording.folded;
    stacks.assert_true_stacks(&emulated(known::shapes_thread()).truncated_at_most(0.5));
    let in_kernel = recording.figure("/diagnostics/unwound_in_kernel");
    assert!(in_kernel * 2 >= stacks.total(), "{}", recording.summary);
    assert_eq!(recording.figure("/lost"), 0);
}

#[test]
fn go_is_whole_on_its_own_stacks_and_the_systems() {
    let truth = Truth::go()
        .work("runtime.goexit;main.main.func1?;main.worker;main.middle;main.leaf")
        .aside("main.middle;runtime.*|time.*;...");
    let truth = emulated(truth).work_at_least(10.0).truncated_at_most(10.0);
    recorder()
        .launch("goroutines", &[])
        .folded
        .assert_true_stacks(&truth);
}
