//! Workloads that swamp the whole machine, and would upset any test that ran beside them.

use std::sync::Mutex;

use profiler_tests::{Recorder, build};

static ALONE: Mutex<()> = Mutex::new(());

/// They all hand over at once, and compete with the reader for the CPUs.
#[test]
fn a_thousand_busy_processes_are_whole() {
    let _alone = ALONE.lock();
    let program = build("crowd.c", &[]);
    let recording = Recorder::new().launch(&program.path, &["live", "1000"]);
    recording
        .folded
        .assert_percent(97.0, |it| !it.is_truncated());
    assert_eq!(recording.figure("/lost"), 0);
}

#[test]
fn stacks_are_whole_again_after_records_of_mappings_are_lost() {
    let _alone = ALONE.lock();
    let program = build("unruly.c", &[]);
    let folded = Recorder::new().launch(&program.path, &["flood"]).folded;
    folded.assert_percent(1.0, |it| it.has_run(&["[truncated]", "[unknown]"]));
    let after = folded.only(|it| it.has("after"));
    after.assert_true_stacks(|it| it.is_rooted_at("_start") && it.has_run(&["flood", "after"]));
}
