//! Generated code is named from perf maps.

use std::{fs, process::Command};

use profiler_tests::{Recorder, Recording, Running, Stack, build, scratch, source};

use crate::{MS_TO_ATTACH, TO_ITS_END, assert_advises, sh};

/// The true stack of `toy_jit.c`.
pub fn is_generated(stack: &Stack, name: &str) -> bool {
    stack.is_rooted_at("_start")
        && stack.has_run(&["main", "run_generated", &format!("{name}_[j]")])
}

/// Runs `toy_jit.c` through these steps, and deletes its map afterwards.
pub fn record_toy(steps: &[&str]) -> Recording {
    let program = build("toy_jit.c", &[]);
    let steps = [&["sh:rm -f $MAP; echo $MAP"], steps].concat();
    let mut recording = Recorder::new().launch(&program.path, &steps);
    let _ = fs::remove_file(recording.stdout().trim());
    recording.folded = recording.folded.only(|it| it.process() == "toy_jit");
    recording
}

/// Deletes the perf map of a process.
struct MapOf(u32);

impl Drop for MapOf {
    fn drop(&mut self) {
        let _ = fs::remove_file(format!("/tmp/perf-{}.map", self.0));
    }
}

#[test]
fn a_map_that_grows_and_ends_in_half_a_line() {
    let recording = record_toy(&[
        "sh:echo 10 10 other > $MAP",
        "run:300",
        "map:late",
        "half:unfinis",
        "run:300",
    ]);
    recording
        .folded
        .assert_true_stacks(|it| is_generated(it, "late"));
}

#[test]
fn an_address_given_to_other_code() {
    let pause = "sh:sleep 0.5";
    let folded = record_toy(&[
        "map:first",
        "run:300",
        pause,
        "map:second",
        pause,
        "run:600",
    ])
    .folded;
    folded.assert_true_stacks(|it| is_generated(it, "first") || is_generated(it, "second"));
    let first = folded.percent(|it| is_generated(it, "first"));
    assert!((28.0..39.0).contains(&first), "{}", folded.heaviest());
}

#[test]
fn the_map_of_another_process_or_user_gives_no_names() {
    for spoil in ["sh:touch -d '1 hour ago' $MAP", "sh:chown 12345 $MAP"] {
        let recording = record_toy(&["map:stale", spoil, "run:300"]);
        recording
            .folded
            .assert_true_stacks(|it| it.has_run(&["run_generated", "[unknown]"]));
        assert_advises(&recording, "another user's or an earlier process's");
    }
}

fn node(flags: &[&str]) -> Recording {
    let folder = scratch();
    let mut node = Command::new("node");
    node.args(flags)
        .arg(source("named.js"))
        .arg(MS_TO_ATTACH)
        .current_dir(&folder);
    let running = Running::start(&mut node);
    let _map = MapOf(running.pid());
    Recorder::new().attach(running.pid(), TO_ITS_END)
}

#[test]
fn node_with_a_perf_map() {
    let folded = node(&[
        "--perf-basic-prof",
        "--no-turbo-inlining",
        "--interpreted-frames-native-stack",
    ])
    .folded;
    let calls = ["outerLoop named.js:8_[j]", "hotLeaf named.js:2_[j]"];
    folded.assert_true_stacks(|it| it.is_rooted_at("_start") && it.has_run(&calls));
}

#[test]
fn node_without_one() {
    assert_advises(&node(&[]), "--perf-basic-prof");
}

/// Attaches to a JVM once it is warm, and records to its end.
fn java(flags: &[&str]) -> Recording {
    let folder = scratch();
    sh(&folder, "javac -d . $SOURCES/Named.java");
    let mut java = Command::new("java");
    java.args(["-XX:+PreserveFramePointer", "-XX:-Inline", "-Xbatch"])
        .args(flags);
    let running = Running::start(
        java.args(["-cp", ".", "Named", "1500"])
            .current_dir(&folder),
    );
    let _map = MapOf(running.pid());
    Recorder::new().attach(running.pid(), TO_ITS_END)
}

#[test]
fn the_jvm_with_a_map_written_at_exit() {
    let folded = java(&["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]).folded;
    let calls = ["Named.outerLoop_[j]", "Named.hotLeaf_[j]"];
    folded.assert_true_stacks(|it| {
        !it.is_truncated() && it.has("start_thread") && it.has_run(&calls)
    });
}

#[test]
fn the_jvm_without_one() {
    assert_advises(&java(&[]), "-XX:+DumpPerfMapAtExit");
}
