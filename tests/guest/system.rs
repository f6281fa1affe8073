//! The whole of a machine, from outside any PID namespace.

use std::process::Command;

use profiler_tests::Folded;

use crate::machine::{busy_in, in_kernel, recorder, shape};

/// Records the whole system while the script runs, and returns the stacks that are not cut short.
/// An emulated profiler on a busy host may fall behind, which is the only excuse for one that is.
#[track_caller]
fn during(flags: &[&str], script: &str) -> Folded {
    let recorder = recorder().args(["--all"]).args(flags);
    let recording = recorder.launch("sh", &["-c", script]);
    let excused = recording
        .summary
        .pointer("/diagnostics/truncated/ring_filling");
    let others =
        recording.figure("/truncated") - excused.and_then(|count| count.as_u64()).unwrap_or(0);
    assert!(
        others * 100 <= 3 * recording.figure("/samples"),
        "{}",
        recording.summary
    );
    recording.folded.only(|stack| !stack.is_truncated())
}

#[test]
fn each_program_is_whole_and_idle_time_is_left_out() {
    let stacks = during(
        &[],
        "shapes chain 1500 & hardened realigned 1500; wait; sleep 0.3",
    );
    let programs = [("shapes", "chain"), ("hardened", "realigned")];
    let working = programs.map(|(program, calls)| {
        let theirs = stacks.of_process(program);
        theirs.assert_true_stacks(&shape(calls));
        theirs.count(|stack| stack.has("middle"))
    });
    // They work for as long as each other, so each has about half.
    assert!(
        working[0].abs_diff(working[1]) * 3 <= working[0] + working[1],
        "{working:?}"
    );
    stacks.assert_none(|stack| stack.process().starts_with("swapper"));
}

#[test]
fn idle_time_is_kept_on_request() {
    let idle =
        during(&["--include-idle"], "sleep 4").only(|stack| stack.process().starts_with("swapper"));
    idle.assert_percent(80.0, |stack| in_kernel(stack, "do_idle"));
    idle.assert_none(|stack| stack.has_user_half());
}

#[test]
fn kernel_threads_have_only_a_kernel_half() {
    // A worker thread takes each network namespace apart.
    let stacks = during(
        &[],
        "for i in $(seq 60); do unshare -n true; done; sleep 0.5",
    );
    let threads = stacks.only(|stack| stack.has("kthread_[k]"));
    let is_working = |stack: &_| in_kernel(stack, "cleanup_net");
    assert!(threads.count(is_working) > 0, "{}", threads.heaviest());
    threads.assert_none(|stack| stack.has_user_half());
    threads.assert_none(|stack| is_working(stack) && !stack.process().starts_with("kworker"));
}

#[test]
fn an_interrupt_sits_on_the_stack_that_it_interrupted() {
    let stacks = during(&[], "shapes interrupts 6000");
    let interrupts =
        stacks.only(|stack| stack.process() == "shapes" && in_kernel(stack, "irq_exit"));
    let truth = busy_in("interrupts", "leaf|socket|__socket|close|__close");
    stacks.of_process("shapes").assert_true_stacks(&truth);
    let over_the_loop = interrupts.count(|stack| truth.is_work(stack));
    assert!(over_the_loop > 0, "{}", stacks.heaviest());
}

#[test]
fn a_kernel_module_is_named() {
    let recorder = recorder();
    let loaded = Command::new("insmod").arg("/lib/brd.ko").status();
    assert!(loaded.expect("busybox").success());
    let script = "for i in $(seq 20); do dd if=/dev/ram0 of=/dev/ram1 bs=1M conv=fsync; done";
    let stacks = recorder.launch("sh", &["-c", script]).folded;
    assert!(
        stacks.count(|stack| in_kernel(stack, "brd_")) > 0,
        "{}",
        stacks.heaviest()
    );
    stacks.assert_none(|stack| in_kernel(stack, "unknown"));
}
