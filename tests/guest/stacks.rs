//! Stacks of known shapes are whole, on this kernel and this processor.

use profiler_tests::{Folded, Recording, Stack};

use crate::machine::{busy_thread, in_kernel, is_whole, record, recorder};

/// The samples of the shape itself. Under emulation, starting a program is a large share.
#[track_caller]
fn in_main(recording: &Recording) -> Folded {
    recording
        .folded
        .assert_percent(97.0, |it| !it.is_truncated());
    recording.folded.only(|it| it.has("main") || it.has("leaf"))
}

#[test]
fn a_frameless_leaf_has_its_caller() {
    let stacks = in_main(&record("chain"));
    stacks.assert_percent(60.0, |it| it.has("leaf"));
    let leaves = stacks.only(|it| it.has("leaf"));
    leaves.assert_percent(100.0, |it| {
        is_whole(it, &["main", "chain", "middle", "leaf"])
    });
}

#[test]
fn a_system_call_has_both_halves() {
    in_main(&record("system_call")).assert_percent(80.0, |it| {
        is_whole(it, &["main", "system_call"]) && in_kernel(it, "vfs_read")
    });
}

/// One frame, the return from the signal, lies between the interrupted code and the handler.
fn is_through_signal(stack: &Stack) -> bool {
    let at = |name| stack.frames.iter().position(|it| it == name);
    is_whole(stack, &["await_signal", "interrupted"])
        && stack.has_in_order(&["main", "await_signal"])
        && stack.has_run(&["handler", "middle"])
        && at("interrupted").map(|it| it + 2) == at("handler")
}

#[test]
fn a_handler_continues_into_the_interrupted_code() {
    let stacks = in_main(&record("signal_on_own_stack"));
    let handling = stacks.only(|it| it.has("middle"));
    handling.assert_percent(97.0, is_through_signal);
}

#[test]
fn so_does_a_handler_on_the_alternate_stack() {
    // Only one stack is handed over, so the first samples stop at the other, and say so.
    let shape = ["signal_on_alternate_stack", "1200"];
    let stacks = recorder().launch("shapes", &shape).folded;
    let handling = stacks.only(|it| it.has("middle"));
    assert!(
        handling.count(is_through_signal) >= 10,
        "{}",
        handling.heaviest()
    );
    handling.assert_percent(100.0, |it| is_through_signal(it) || it.is_truncated());
}

#[test]
fn the_vdso_is_walked_and_named() {
    let stacks = in_main(&record("vdso"));
    let is_reading = |it: &Stack| it.frames.iter().any(|it| it.contains("clock_get"));
    let stacks = stacks.only(|it| it.has("vdso") || is_reading(it));
    stacks.assert_percent(97.0, |it| is_whole(it, &["main", "vdso"]));
    // The C library's function is the caller, and the vDSO's is the leaf.
    let is_in_vdso = |stack: &Stack| {
        let at = stack.frames.iter().position(|it| it == "vdso");
        let below = at.map_or(&[][..], |at| &stack.frames[at + 1..]);
        matches!(below, [libc, .., _] if libc.contains("clock_get")) && !stack.has_kernel_half()
    };
    stacks.assert_percent(10.0, is_in_vdso);
    stacks.assert_none(|it| it.has("[unknown]"));
}

#[test]
fn a_plt_stub_has_its_caller() {
    let stubs = in_main(&record("plt")).only(|it| it.has("pthread_testcancel@plt"));
    assert!(stubs.total() > 0);
    stubs.assert_none(|it| !is_whole(it, &["main", "plt", "pthread_testcancel@plt"]));
}

#[test]
fn recursion_a_thousand_deep_is_whole() {
    let deepest = in_main(&record("recursion")).only(|it| it.has("middle"));
    deepest.assert_percent(97.0, |it| {
        let depth = it.frames.iter().filter(|it| *it == "descend").count();
        is_whole(it, &["descend", "middle"]) && depth == 1000
    });
}

#[test]
fn a_realigned_stack_is_whole() {
    in_main(&record("realigned"))
        .only(|it| it.has("middle"))
        .assert_percent(97.0, |it| is_whole(it, &["main", "realigned", "middle"]));
}

#[test]
fn signed_return_addresses_are_followed() {
    if cfg!(target_arch = "aarch64") {
        let cpu = std::fs::read_to_string("/proc/cpuinfo").expect("/proc");
        assert!(cpu.contains(" paca"), "this guest signs nothing");
    }
    let recording = recorder().launch("hardened", &["signal_on_own_stack", "500"]);
    let handling = in_main(&recording).only(|it| it.has("middle"));
    handling.assert_percent(97.0, is_through_signal);
}

#[test]
fn short_lived_processes_are_whole() {
    let script = "for i in $(seq 40); do shapes chain 20; done";
    let stacks = recorder().launch("sh", &["-c", script]).folded;
    let ours = stacks.only(|it| it.process() == "shapes");
    ours.assert_percent(97.0, |it| !it.is_truncated());
    let working = ours.only(|it| it.has("middle"));
    working.assert_percent(97.0, |it| is_whole(it, &["main", "chain", "middle"]));
    // Much of their time goes on binding symbols, through a trampoline whose unwind data is off.
    ours.assert_none(|it| it.has_run(&["main", "main"]) || it.has_run(&["middle", "middle"]));
    // 40 times 20 ms is 159 samples. A busy host makes an emulated timer skip some.
    assert!(working.total() >= 80, "{} samples", working.total());
}

#[test]
fn a_running_thread_is_walked_in_the_kernel() {
    let target = busy_thread();
    let recording = recorder().attach(target.pid(), "3s");
    let stacks = &recording.folded;
    stacks.assert_percent(99.0, |it| {
        !it.is_truncated() && it.has_run(&["worker", "middle"])
    });
    let in_kernel = recording.figure("/diagnostics/unwound_in_kernel");
    assert!(in_kernel * 2 >= stacks.total(), "{}", recording.summary);
    assert_eq!(recording.figure("/lost"), 0);
}

#[test]
fn go_is_whole_on_its_own_stacks_and_the_systems() {
    let stacks = recorder().launch("goroutines", &[]).folded;
    stacks.assert_percent(90.0, |it| !it.is_truncated());
    let computing = stacks.only(|it| it.has("main.leaf") && !it.is_truncated());
    computing.assert_percent(100.0, |it| {
        it.frames[1].starts_with("runtime.goexit")
            && it.has_run(&["main.worker", "main.middle", "main.leaf"])
    });
    stacks.assert_none(|it| it.has("main.middle") && !it.is_truncated() && !it.has("main.worker"));
}
