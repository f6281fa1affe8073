//! Each eBPF program loads on this kernel, within a budget, and gives a right result.

use profiler_tests::{Recorder, Recording};

use crate::machine::{is_whole, recorder};

/// The verifier gives up at a million instructions, and each one adds to our start-up time. A
/// change that multiplies its work should fail here, and not on a user's kernel.
const BUDGET: u64 = 50_000;

/// Checks the lines that `-v` prints, of which one must be about `program`.
#[track_caller]
fn assert_within_budget(stderr: &str, program: &str) {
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

/// As on a kernel with no `bpf_loop`.
fn plain(flags: &[&str]) -> Recorder {
    let mut recorder = verbose(flags);
    recorder.command.env("PROFILER_NO_BPF_LOOP", "1");
    recorder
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
    let recording = plain(&[]).launch("shapes", &["recursion", "400"]);
    assert_within_budget(&recording.stderr, "on_event_plain");
    assert_recursion_is_whole(&recording);
    let working = recording.folded.count(|it| it.has("middle"));
    assert!(recording.figure("/diagnostics/handed_over") >= working);
    assert!(
        recording.stderr.contains("no bpf_loop"),
        "{}",
        recording.stderr
    );
}
