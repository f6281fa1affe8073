//! Each eBPF program loads on this kernel, within a budget, and gives a right result.

use profiler_tests::{Recorder, Recording, Stack};

use crate::machine::{busy_thread, is_whole, outcome, recorder, require_guest};

/// The verifier gives up at a million instructions, and each one adds to our start-up time. A
/// change that multiplies its work should fail here, and not on a user's kernel.
const BUDGET: u64 = 50_000;

/// Checks the lines that `-v` prints, of which one must be about `program`.
#[track_caller]
pub fn assert_within_budget(stderr: &str, program: &str) {
    let counts = stderr.lines().filter_map(|line| {
        let (name, count) = line
            .strip_suffix(" instructions verified")?
            .rsplit_once(": ")?;
        Some((name.rsplit(' ').next()?, count.parse::<u64>().ok()?))
    });
    let counts: Vec<_> = counts.collect();
    assert!(
        counts.iter().any(|it| it.0 == program),
        "no {program} in:\n{stderr}"
    );
    assert!(counts.iter().all(|it| it.1 <= BUDGET), "{counts:?}");
    println!("{counts:?}");
}

fn verbose(flags: &[&str]) -> Recorder {
    recorder().args(["-v"]).args(flags)
}

fn at_own_rate(flags: &[&str]) -> Recorder {
    require_guest();
    Recorder::new().args(flags)
}

/// As on a kernel with no `bpf_loop`.
fn plain(mut recorder: Recorder) -> Recorder {
    recorder.command.env("PROFILER_NO_BPF_LOOP", "1");
    recorder
}

/// With `bpf_loop` and without, and the name of the program in each.
fn both_ways(flags: &[&str], program: &str) -> [(Recorder, String); 2] {
    [
        (at_own_rate(flags), program.to_owned()),
        (plain(at_own_rate(flags)), format!("{program}_no_loop")),
    ]
}

#[track_caller]
fn assert_recursion_is_whole(recording: &Recording) {
    let working = recording.folded.only(|it| it.has("middle"));
    working.assert_percent(97.0, |it| {
        is_whole(it, &["descend", "middle"]) && it.frames.len() > 1000
    });
}

#[test]
fn sampling() {
    let recording = verbose(&[]).launch("shapes", &["recursion", "400"]);
    assert_within_budget(&recording.stderr, "on_event");
    assert_recursion_is_whole(&recording);
}

#[test]
fn sampling_with_no_bpf_loop_hands_every_stack_over_and_says_so() {
    let recording = plain(verbose(&[])).launch("shapes", &["recursion", "400"]);
    assert_within_budget(&recording.stderr, "on_event_no_loop");
    assert_recursion_is_whole(&recording);
    let working = recording.folded.count(|it| it.has("middle"));
    assert!(recording.figure("/diagnostics/handed_over") >= working);
    assert!(
        recording.stderr.contains("no bpf_loop"),
        "{}",
        recording.stderr
    );
}

#[test]
fn a_tracepoint() {
    let flags = ["-v", "-e", "syscalls:sys_enter_getppid", "-c", "1"];
    for (recorder, program) in both_ways(&flags, "on_trace") {
        let recording = recorder.launch("shapes", &["calls", "100"]);
        assert_within_budget(&recording.stderr, &program);
        let is_ours = |it: &_| is_whole(it, &["calls", "counted", "getppid"]);
        assert_eq!(
            recording.folded.count(is_ours),
            100,
            "{}",
            recording.folded.heaviest()
        );
    }
}

#[test]
fn a_software_event() {
    let recorder = at_own_rate(&["-e", "page-faults", "-c", "1"]);
    let stacks = recorder.launch("shapes", &["faults", "100"]).folded;
    let faults = stacks.count(|it| is_whole(it, &["main", "faults"]));
    assert!((100..110).contains(&faults), "{}", stacks.heaviest());
}

#[test]
fn time_off_the_cpu() {
    for (recorder, program) in both_ways(&["-v", "--off-cpu"], "on_switch") {
        let recording = recorder.launch("shapes", &["sleeps", "500"]);
        assert_within_budget(&recording.stderr, &program);
        let is_asleep = |it: &Stack| is_whole(it, &["main", "sleeps"]) && it.leaf() == "[blocked]";
        let microseconds = recording.folded.count(is_asleep);
        // An emulated timer is late by as long as the host keeps it waiting.
        assert!(
            (400_000..2_000_000).contains(&microseconds),
            "{}",
            recording.folded.heaviest()
        );
    }
}

#[test]
fn a_thread_that_was_already_waiting() {
    let target = busy_thread();
    let recording = verbose(&["--wall"]).attach(target.pid(), "1s");
    assert_within_budget(&recording.stderr, "on_wakeup");
    let stacks = &recording.folded;
    // Half each, less the samples that an emulated timer skips.
    stacks.assert_percent(5.0, |it| it.has_run(&["worker", "middle"]));
    stacks.assert_percent(30.0, |it| it.leaf() == "[blocked]" && !it.has("worker"));
}

/// The arm64 guest has an emulated counter, and the others have none.
#[test]
fn cycles() {
    let recorder = at_own_rate(&["-e", "cycles", "-c", "5000000"]);
    if cfg!(target_arch = "aarch64") {
        let stacks = recorder.launch("shapes", &["chain", "600"]).folded;
        let working = stacks.only(|it| it.has("middle"));
        working.assert_percent(97.0, |it| is_whole(it, &["main", "chain", "middle"]));
    } else {
        let mut command = recorder.command;
        let (status, text) = outcome(command.args(["--", "true"]));
        assert!(status == Some(125) && text.contains("no counter"), "{text}");
    }
}
