//! Why threads wait: wakers, locks, and the table of waits. Counts are microseconds.

mod locks;
mod wakers;

use std::path::Path;

use profiler_tests::{Folded, profiler};

/// What `report` prints for a saved profile.
#[track_caller]
fn report(saved: &Path, flags: &[&str]) -> String {
    let output = profiler().arg("report").arg(saved).args(flags).output();
    let output = output.expect("the profiler runs");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).expect("text")
}

/// The waiters' stacks, and those of the threads that they waited for, each as a profile of its own.
fn halves(folded: &Folded) -> [Folded; 2] {
    let is_cause = |frame: &String| {
        let markers = ["[woken by ", "[held by ", "[no waker", "[holder unknown"];
        markers.iter().any(|marker| frame.starts_with(marker))
    };
    let waiters = folded.edited(|frames| {
        frames.truncate(frames.iter().position(is_cause).unwrap_or(frames.len()));
        frames.retain(|frame| !frame.starts_with("[mutex ") && !frame.starts_with("[rwlock "));
    });
    let by_threads = folded.only(|stack| {
        (stack.has_like("[woken by *") || stack.has_like("[held by *"))
            && !stack.has("[woken by an interrupt]")
            && !stack.has("[user frames not taken]")
    });
    let others = by_threads.edited(|frames| {
        frames.drain(..frames.iter().position(is_cause).expect("a marker"));
        if frames[1] == "[callers missing]" {
            frames[1] = "[truncated]".into();
        }
    });
    [waiters, others]
}
