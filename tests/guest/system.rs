//! The whole of a machine, from outside any PID namespace.

use std::process::Command;

use profiler_tests::Folded;

use crate::machine::{in_kernel, is_whole, recorder};

/// Records the whole system while the script runs, and returns the stacks that are not cut short.
/// An emulated profiler on a busy host may fall behind, which is the only excuse for one that is.
#[track_caller]
fn during(flags: &[&str], script: &str) -> Folded {
    let recorder = recorder().args(["--all"]).args(flags);
    let recording = recorder.launch("sh", &["-c", script]);
    let excused = recording
        .summary
        .pointer("/diagnostics/truncated/ring_filling");
    let others = recording.figure("/truncated") - excused.and_then(|it| it.as_u64()).unwrap_or(0);
    assert!(
        others * 100 <= 3 * recording.figure("/samples"),
        "{}",
        recording.summary
    );
    recording.folded.only(|it| !it.is_truncated())
}

#[test]
fn each_program_is_whole_and_idle_time_is_left_out() {
    let stacks = during(
        &[],
        "shapes chain 500 & hardened realigned 500; wait; sleep 0.3",
    );
    for (program, shape) in [("shapes", "chain"), ("hardened", "realigned")] {
        let working = stacks.only(|it| it.process() == program && it.has("middle"));
        working.assert_percent(97.0, |it| is_whole(it, &["main", shape, "middle"]));
    }
    stacks.assert_none(|it| it.process().starts_with("swapper"));
}

#[test]
fn idle_time_is_kept_on_request() {
    let idle =
        during(&["--include-idle"], "sleep 1").only(|it| it.process().starts_with("swapper"));
    idle.assert_percent(80.0, |it| in_kernel(it, "do_idle"));
    idle.assert_none(|it| it.has_user_half());
}

#[test]
fn kernel_threads_have_only_a_kernel_half() {
    // A worker thread takes each network namespace apart.
    let stacks = during(
        &[],
        "for i in $(seq 60); do unshare -n true; done; sleep 0.5",
    );
    let threads = stacks.only(|it| it.has("kthread_[k]"));
    let is_working = |it: &_| in_kernel(it, "cleanup_net");
    assert!(threads.count(is_working) > 0, "{}", threads.heaviest());
    threads.assert_none(|it| it.has_user_half());
    threads.assert_none(|it| is_working(it) && !it.process().starts_with("kworker"));
}

#[test]
fn an_interrupt_sits_on_the_stack_that_it_interrupted() {
    let stacks = during(&[], "shapes interrupts 1500");
    let interrupts = stacks.only(|it| it.process() == "shapes" && in_kernel(it, "irq_exit"));
    let over_the_loop = interrupts.count(|it| is_whole(it, &["main", "interrupts"]));
    assert!(over_the_loop > 0, "{}", stacks.heaviest());
    interrupts.assert_none(|it| it.has("main") && !it.is_rooted_at("_start"));
}

#[test]
fn a_kernel_module_is_named() {
    let recorder = recorder();
    let loaded = Command::new("insmod").arg("/lib/brd.ko").status();
    assert!(loaded.expect("busybox").success());
    let script = "for i in $(seq 20); do dd if=/dev/ram0 of=/dev/ram1 bs=1M conv=fsync; done";
    let stacks = recorder.launch("sh", &["-c", script]).folded;
    assert!(
        stacks.count(|it| in_kernel(it, "brd_")) > 0,
        "{}",
        stacks.heaviest()
    );
    stacks.assert_none(|it| in_kernel(it, "unknown"));
}
