//! Python's programs load on this kernel, within the budget, and find the frames that it reports.

use std::{collections::BTreeSet, process::Command};

use profiler_tests::{Folded, Recorder, Recording, Running, Stack, wait_until_asleep};

use crate::{
    machine::{recorder, require_guest},
    verifier::assert_within_budget,
};

const WORKLOAD: [&str; 2] = ["-S", "/lib/python_stacks.py"];

fn record(mut recorder: Recorder, shape: &[&str]) -> Recording {
    recorder.command.env("PYTHONHOME", "/");
    recorder.launch("python3", &[&WORKLOAD, shape].concat())
}

fn waits() -> Recorder {
    require_guest();
    Recorder::new().args(["-v", "--off-cpu", "--lines"])
}

#[track_caller]
fn assert_as_reported(folded: &Folded, reported: &str) {
    let asleep = folded.only(|stack| stack.has_like("*nanosleep*"));
    let text = |stack: &Stack| stack.script_frames().join(";");
    let ours: BTreeSet<String> = asleep.0.iter().map(text).collect();
    assert!(!ours.is_empty(), "{}", folded.heaviest());
    assert_eq!(ours, reported.lines().map(str::to_owned).collect());
}

#[test]
fn waits_have_the_stacks_that_the_script_reports() {
    let recording = record(waits(), &["forks"]);
    assert_within_budget(&recording.stderr, "on_switch_python");
    assert_as_reported(&recording.folded, &recording.stdout());
}

#[test]
fn threads_that_were_asleep_have_theirs() {
    let mut python = Command::new("python3");
    let mut running = Running::start(python.env("PYTHONHOME", "/").args(WORKLOAD).arg("asleep"));
    let reported = running.read_line() + &running.read_line();
    wait_until_asleep(running.pid());
    assert_as_reported(&waits().attach(running.pid(), "100ms").folded, &reported);
}

#[test]
fn script_frames_stand_among_native_ones() {
    let recording = record(recorder().args(["-v"]), &["calls", "1000"]);
    assert_within_budget(&recording.stderr, "on_event_python");
    let packing = recording.folded.only(|stack| stack.has("deflate"));
    let calls = ["<module>", "calls", "packs"].map(|name| format!("{name} (python_stacks.py)"));
    assert!(packing.total() > 0, "{}", recording.folded.heaviest());
    packing.assert_none(|stack| {
        let mut callees = stack.frames.iter().skip_while(|name| *name != "deflate");
        stack.script_frames() != calls || callees.any(|name| name.ends_with("_[j]"))
    });
}

#[test]
fn a_tracepoint_counts_each_call_once() {
    require_guest();
    let flags = ["-v", "-e", "syscalls:sys_enter_getppid", "-c", "1"];
    let recording = record(Recorder::new().args(flags), &["pings", "100"]);
    assert_within_budget(&recording.stderr, "on_trace_python");
    let is_ping = |stack: &Stack| stack.has("pings (python_stacks.py)_[j]");
    assert_eq!(recording.folded.count(is_ping), 100);
}
