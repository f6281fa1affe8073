//! The programs that walk Ruby and PHP load on this kernel, within the budget.

use std::process::Command;

use profiler_tests::Running;

use crate::{machine::recorder, verifier::assert_within_budget};

#[track_caller]
fn assert_loads(language: &str) {
    let fake = Running::start(&mut Command::new(format!("fake_{language}")));
    let recording = recorder()
        .args(["-v", "--wall"])
        .attach(fake.pid(), "200ms");
    for program in ["on_event", "on_switch"] {
        assert_within_budget(&recording.stderr, &format!("{program}_{language}"));
    }
}

#[test]
fn php() {
    assert_loads("php");
}

/// On arm64 we find a thread's context only in a shared library, which this is not.
#[cfg(target_arch = "x86_64")]
#[test]
fn ruby() {
    assert_loads("ruby");
}
