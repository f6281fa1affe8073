//! Each eBPF program loads on this kernel, within a budget, and gives a right result.

use std::process::Command;

use profiler_tests::{Recorder, Recording, Running, Stack, Truth};

use crate::machine::{at_own_rate, emulated, outcome, recorder, recursion, shape};

/// The verifier gives up at a million instructions, and each one adds to our start-up time. A
/// change that multiplies its work should fail here, and not on a user's kernel.
const BUDGET: u64 = 75_000;
/// These hold the whole sampler and a second step, and are loaded only for a JVM or for Node.
const JIT_BUDGET: u64 = 100_000;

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
        counts.iter().any(|&(name, _)| name == program),
        "no {program} in:\n{stderr}"
    );
    assert!(
        counts.iter().all(|&(name, count)| count
            <= if name.ends_with("_java") || name.ends_with("_node") {
                JIT_BUDGET
            } else {
                BUDGET
            }),
        "{counts:?}"
    );
    println!("{counts:?}");
}

fn verbose(flags: &[&str]) -> Recorder {
    recorder().args(["-v"]).args(flags)
}

/// With `bpf_loop` and without, and the name of the program in each.
fn both_ways(flags: &[&str], program: &str) -> [(Recorder, String); 2] {
    [
        (at_own_rate(flags), program.to_owned()),
        (
            at_own_rate(flags).handing_over(),
            format!("{program}_no_loop"),
        ),
    ]
}

#[track_caller]
fn assert_recursion_is_whole(recording: &Recording) {
    recording.folded.assert_true_stacks(&recursion());
}

#[test]
fn sampling() {
    let recording = verbose(&[]).launch("shapes", &["recursion", "400"]);
    assert_within_budget(&recording.stderr, "on_event");
    assert_recursion_is_whole(&recording);
}

#[test]
fn sampling_with_no_bpf_loop_hands_every_stack_over_and_says_so() {
    let recording = verbose(&[])
        .handing_over()
        .launch("shapes", &["recursion", "400"]);
    assert_within_budget(&recording.stderr, "on_event_no_loop");
    assert_recursion_is_whole(&recording);
    let working = recording.folded.count(|stack| stack.has("middle"));
    assert!(recording.figure("/diagnostics/handed_over") >= working);
    recording.assert_says("no bpf_loop");
}

#[test]
fn a_tracepoint() {
    let flags = ["-v", "-e", "syscalls:sys_enter_getppid", "-c", "1"];
    for (recorder, program) in both_ways(&flags, "on_trace") {
        let recording = recorder.launch("shapes", &["calls", "100"]);
        assert_within_budget(&recording.stderr, &program);
        let truth = Truth::c().work("main;calls;counted;getppid");
        recording.folded.assert_true_stacks(&truth);
        let is_ours = |stack: &_| truth.is_work(stack);
        assert_eq!(
            recording.folded.count(is_ours),
            100,
            "{}",
            recording.folded.heaviest()
        );
    }
}

/// This guest has no JVM and no Node, so these are only verified.
#[test]
fn the_programs_for_java_and_node() {
    for runtime in ["java", "node"] {
        for (flags, program) in [
            (&["-v", "--wall"][..], "on_switch"),
            (&["-v", "--wakers"], "on_switch"),
            (&["-v", "--locks"], "on_switch"),
            (&["-v", "-e", "syscalls:sys_enter_getppid"], "on_trace"),
        ] {
            let mut recorder = at_own_rate(flags);
            recorder.command.env("PROFILER_LOAD_RUNTIME", runtime);
            let recording = recorder.launch("shapes", &["calls", "100"]);
            assert_within_budget(&recording.stderr, &format!("{program}_{runtime}"));
        }
    }
}

#[test]
fn a_software_event() {
    let recorder = at_own_rate(&["-e", "page-faults", "-c", "1"]);
    let stacks = recorder.launch("shapes", &["faults", "100"]).folded;
    // Starting takes about as many faults as the work does.
    let truth = emulated(Truth::c().work("main;faults;...")).work_at_least(20.0);
    stacks.assert_true_stacks(&truth);
    let faults = stacks.count(|stack| truth.is_work(stack));
    assert!((100..110).contains(&faults), "{}", stacks.heaviest());
}

#[test]
fn time_off_the_cpu() {
    for (recorder, program) in both_ways(&["-v", "--off-cpu"], "on_switch") {
        let recording = recorder.launch("shapes", &["sleeps", "500"]);
        assert_within_budget(&recording.stderr, &program);
        let truth = Truth::c()
            .work("main;sleeps;usleep;...")
            .aside("sleeps;*@plt|.plt|_dl_runtime_resolve*|ld-linux*;...");
        recording
            .folded
            .assert_true_stacks(&emulated(truth.clone()));
        let is_asleep = |stack: &Stack| truth.is_work(stack) && stack.leaf() == "[blocked]";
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
fn wakers_and_locks() {
    for (recorder, program) in both_ways(&["-v", "--wakers"], "on_switch") {
        let recording = recorder.launch("shapes", &["sleeps", "200"]);
        assert_within_budget(&recording.stderr, &program);
        assert_within_budget(&recording.stderr, "on_waking");
        let by_timer = |stack: &Stack| stack.has("sleeps") && stack.has("[woken by an interrupt]");
        let folded = recording.folded;
        assert!(folded.count(by_timer) > 0, "{}", folded.heaviest());
    }
    for (recorder, program) in both_ways(&["-v", "--locks"], "on_switch") {
        let recording = recorder.launch("shapes", &["sleeps", "10"]);
        assert_within_budget(&recording.stderr, &program);
        recording.assert_says("No thread slept on a lock");
    }
}

#[test]
fn a_thread_that_was_already_waiting() {
    let target = Running::start(Command::new("shapes").args(["thread_on_cue", "800"]));
    let pid = target.pid().to_string();
    // The command starts once sampling has, and ends with the target.
    let script = format!(
        "echo > /proc/{pid}/fd/0; until grep -q State:.Z /proc/{pid}/status; do sleep 0.2; done"
    );
    let recording = verbose(&["--wall", "-p", &pid]).launch("sh", &["-c", &script]);
    assert_within_budget(&recording.stderr, "on_wakeup");
    let stacks = recording.folded.of_process("shapes");
    let truth = Truth::c()
        .thread("cued_worker;middle;leaf")
        .timed_in("middle")
        .aside("cued_worker;...")
        .library_work("main;thread_on_cue;...");
    stacks.assert_true_stacks(&emulated(truth));

    // The main thread waits for as long as the worker works, which is 800 ms by a count that
    // leaves out what an emulated timer skips.
    let working = stacks.count(|stack| stack.has_run(&["cued_worker", "middle"]));
    let waiting = stacks.count(|stack| stack.has("thread_on_cue") && stack.leaf() == "[blocked]");
    let elapsed = 1000 * recording.figure("/duration_ms");
    assert!(
        working >= 560_000
            && (720_000..=elapsed).contains(&waiting)
            && working <= waiting * 11 / 10,
        "{working} and {waiting} of {elapsed}:\n{}",
        stacks.heaviest()
    );
}

/// The arm64 guest has an emulated counter, and the others have none.
#[test]
fn cycles() {
    let recorder = at_own_rate(&["-e", "cycles", "-c", "5000000"]);
    if cfg!(target_arch = "aarch64") {
        let stacks = recorder.launch("shapes", &["chain", "600"]).folded;
        stacks.assert_true_stacks(&shape("chain"));
    } else {
        let mut command = recorder.command;
        let (status, text) = outcome(command.args(["--", "true"]));
        assert!(status == Some(125) && text.contains("no counter"), "{text}");
    }
}
