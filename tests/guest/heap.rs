//! The heap's programs load on this kernel, within the verifier's budget, and count exactly.

use std::process::{Command, Stdio};

use profiler_tests::{Recorder, Recording, Running};

use crate::{machine::require_guest, verifier::assert_within_budget};

/// Only a program that aya loads has its instructions counted.
fn leaks(with_links: bool) -> Recorder {
    require_guest();
    let mut recorder = Recorder::new().args(["-v", "--leaks", "-c", "1"]);
    if !with_links {
        recorder.command.env("PROFILER_NO_UPROBE_LINKS", "1");
    }
    recorder
}

#[track_caller]
fn assert_exact(recording: &Recording) {
    let kept = [
        "by_malloc",
        "by_calloc",
        "by_posix_memalign",
        "before_growth",
        "before_failure",
    ]
    .map(|site| (recording.folded).count(|stack| stack.has_run(&["main", "family", site])));
    assert_eq!(
        kept,
        [101, 102, 106, 0, 20],
        "{}",
        recording.folded.heaviest()
    );
}

#[test]
fn the_verifier_takes_the_program_with_no_bpf_loop() {
    let recording = leaks(false).handing_over().launch("heap", &["unthreaded"]);
    assert_within_budget(&recording.stderr, "on_probe_no_loop");
    assert_exact(&recording);
}

#[test]
fn the_verifier_takes_the_programs_of_each_runtime() {
    for runtime in ["python", "ruby", "php", "java", "node"] {
        let mut recorder = leaks(false);
        recorder.command.env("PROFILER_LOAD_RUNTIME", runtime);
        let recording = recorder.launch("heap", &["unthreaded"]);
        assert_within_budget(&recording.stderr, &format!("on_probe_{runtime}"));
        assert_exact(&recording);
    }
}

#[test]
fn a_running_process_is_exact() {
    let mut target = Running::start(Command::new("heap").args(["unthreaded", "wait"]));
    let pid = target.pid().to_string();
    let mut recorder = leaks(true).args(["--force", "-p", &pid]);
    let input = target.child.stdin.take().unwrap();
    recorder.command.stdin(Stdio::from(input));
    // The command starts once sampling has, and ends with the target.
    let script = format!(
        "printf '\\n\\n' >&0; until grep -q State:.Z /proc/{pid}/status; do sleep 0.2; done"
    );
    assert_exact(&recorder.launch("sh", &["-c", &script]));
}
