//! Stacks at a sleep, which the script prints on the same line.

use std::{collections::BTreeSet, process::Command};

use profiler_tests::{Folded, Recorder, Running, Stack, wait_until_asleep};

use super::{minor, python, record, workload};
use crate::{MISSING, script_frames};

pub fn waits() -> Recorder {
    Recorder::new().args(["--off-cpu", "--lines"])
}

/// Before 3.11 a sleep is a `select`.
pub fn is_asleep(stack: &Stack) -> bool {
    let is_sleep = |frame: &String| {
        let name = frame.split(' ').next().unwrap_or_default();
        name.contains("nanosleep") || name == "select"
    };
    stack.user_half().iter().any(is_sleep)
}

/// Code knows its class only from 3.11, so before that the script cannot say.
fn comparable(frame: &str, minor: u32) -> &str {
    let name = &frame[..frame.find(" (").unwrap_or(0)];
    match name.rfind('.') {
        Some(dot) if minor < 11 => &frame[dot + 1..],
        _ => frame,
    }
}

#[track_caller]
pub fn assert_as_reported(folded: &Folded, reported: &str) {
    let minor = minor();
    let text = |stack: &Stack| {
        let frames = script_frames(stack).into_iter();
        let frames: Vec<_> = frames.map(|frame| comparable(frame, minor)).collect();
        frames.join(";")
    };
    let ours: BTreeSet<String> = folded.only(is_asleep).0.iter().map(text).collect();
    let theirs: BTreeSet<String> = reported.lines().map(str::to_owned).collect();
    assert!(!theirs.is_empty());
    assert_eq!(ours, theirs);
}

#[test]
fn constructors_generators_coroutines_callbacks_threads_and_any_alphabet() {
    let recording = record(waits(), &["assorted"]);
    assert_as_reported(&recording.folded, &recording.stdout());
    for class in ["Cat", "Dog"] {
        let constructor = format!("{class}.__init__ (python_stacks.py:*");
        assert!(recording.folded.count(|stack| stack.has_like(&constructor)) > 0);
    }
}

#[test]
fn an_exception_that_is_thrown_through_waiting_coroutines() {
    for depth in ["0", "2"] {
        let recording = record(waits(), &["thrown", depth]);
        if minor() > 9 {
            assert_as_reported(&recording.folded, &recording.stdout());
        } else {
            // Python itself has lost the callers.
            let asleep = recording.folded.only(is_asleep);
            asleep.assert_all(|stack| script_frames(stack) == [MISSING]);
        }
    }
}

#[test]
fn a_tracer_is_under_the_generator_that_it_traces() {
    let asleep = record(waits(), &["traced"]).folded.only(is_asleep);
    asleep.assert_all(|stack| {
        let frames = script_frames(stack).into_iter();
        let names = frames.filter_map(|frame| frame.split(' ').next()?.rsplit('.').next());
        names.eq(["<module>", "traced", "pause", "tracer", "rest"])
    });
}

#[test]
fn a_thousand_frames_are_whole_and_more_keep_their_leaf_side() {
    let recording = record(waits(), &["deep", "1000"]);
    assert_as_reported(&recording.folded, &recording.stdout());

    let recording = record(waits(), &["deep", "1500"]);
    let asleep = recording.folded.only(is_asleep);
    let frames = script_frames(&asleep.0[0]);
    let reported = recording.stdout();
    let reported: Vec<&str> = reported.trim().split(';').collect();
    assert_eq!(frames[0], MISSING);
    assert_eq!(frames[1..], reported[reported.len() - 1024..]);
}

#[test]
fn forked_children_with_different_code_at_one_address() {
    let recording = record(waits(), &["forks"]);
    assert_as_reported(&recording.folded, &recording.stdout());
}

#[test]
fn threads_that_were_asleep_before_the_recording() {
    let mut running = Running::start(Command::new(python()).args([&*workload(), "asleep"]));
    let reported = running.read_line() + &running.read_line();
    wait_until_asleep(running.pid());
    let recording = waits().attach(running.pid(), "50ms");
    assert_as_reported(&recording.folded, &reported);
}

/// The caller's line says which function it called.
#[test]
fn code_that_takes_the_address_of_freed_code_has_its_own_name() {
    // With more lines, the caller's table would be larger than the kernel copies.
    let recording = record(waits(), &["reused", "300"]);
    let mut seen = BTreeSet::new();
    for stack in &recording.folded.only(is_asleep).0 {
        let [.., caller, callee] = script_frames(stack)[..] else {
            panic!("{stack:?}");
        };
        let line = caller.trim_start_matches("caller (caller.py:");
        let number = line.trim_end_matches(')').parse::<u32>().expect(caller) - 2;
        assert_eq!(callee, format!("f{number:04} (m{number:04}.py:1)"));
        seen.insert(number);
    }
    // A sleep may end before its thread has left the CPU.
    assert!(seen.len() > 150, "{}", seen.len());
}
