//! Workloads that swamp the whole machine, and would upset any test that ran beside them.

use std::sync::Mutex;

use profiler_tests::{Recorder, Truth, build};

static ALONE: Mutex<()> = Mutex::new(());

/// They all hand over at once, and compete with the reader for the CPUs.
#[test]
fn a_thousand_busy_processes_are_whole() {
    let _alone = ALONE.lock();
    let program = build("crowd.c", &[]);
    let recording = Recorder::new().launch(&program.path, &["live", "1000"]);
    // Each process works for 2 ms, so forking and exiting are a large share.
    let truth = Truth::c()
        .work("main;work")
        .timed_in("work")
        .aside("work;...");
    let truth = truth
        .work_at_least(50.0)
        .truncated_at_most(3.0)
        .kernel_only_at_most(25.0);
    recording.folded.assert_true_stacks(&truth);
    assert_eq!(recording.figure("/lost"), 0);
}

#[test]
fn stacks_are_whole_again_after_records_of_mappings_are_lost() {
    let _alone = ALONE.lock();
    let program = build("unruly.c", &[]);
    let folded = Recorder::new().launch(&program.path, &["flood"]).folded;
    folded.assert_percent(1.0, |stack| stack.has_run(&["[truncated]", "[unknown]"]));
    let truth = Truth::c()
        .work("main;flood;before|after")
        .timed_in("before|after")
        .aside("flood;...");
    folded.assert_true_stacks(&truth.clone().work_at_least(0.0).truncated_at_most(100.0));
    folded
        .only(|stack| stack.has("after"))
        .assert_true_stacks(&truth);
}

/// The reader is not woken for each of so many records, so it must come for them by itself.
#[test]
fn pages_that_are_flipped_without_pause_cost_no_stacks() {
    let _alone = ALONE.lock();
    let program = build("flipping.c", &[]);
    let recording = Recorder::new().launch(&program.path, &["30000", "0"]);
    let folded = recording
        .folded
        .only(|stack| stack.has("flip") || stack.is_truncated());
    let truth = Truth::c()
        .work("main;flip")
        .work("main;flip;...")
        .aside("main;...");
    folded.assert_true_stacks(&truth.truncated_at_most(50.0).work_at_least(50.0));
}
