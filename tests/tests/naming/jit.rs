//! Generated code is named from perf maps.

use std::{fs, process::Command};

use profiler_tests::{Recorder, Recording, Running, Truth, build, known, scratch, source};

use crate::{MS_TO_ATTACH, TO_ITS_END};

/// Runs `toy_jit.c` through these steps, and deletes its map afterwards.
pub fn record_toy(steps: &[&str]) -> Recording {
    let program = build("toy_jit.c", &[]);
    let steps = [&["sh:rm -f $MAP; echo $MAP"], steps].concat();
    let mut recording = Recorder::new().launch(&program.path, &steps);
    let _ = fs::remove_file(recording.stdout().trim());
    recording.folded = recording.folded.of_process("toy_jit");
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
    folded.assert_true_stacks(&known::toy_jit("first_[j]|second_[j]"));
    let first = folded.percent(|stack| stack.has("first_[j]"));
    assert!((28.0..39.0).contains(&first), "{}", folded.heaviest());
}

#[test]
fn the_map_of_another_process_or_user_gives_no_names() {
    for spoil in ["sh:touch -d '1 hour ago' $MAP", "sh:chown 12345 $MAP"] {
        let recording = record_toy(&["map:stale", spoil, "run:300"]);
        recording
            .folded
            .assert_true_stacks(&known::toy_jit("[unknown]"));
        recording.assert_says("another user's or an earlier process's");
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
    Recorder::new()
        .args(["--no-scripts"])
        .attach(running.pid(), TO_ITS_END)
}

#[test]
fn node_with_a_perf_map() {
    let folded = node(&[
        "--perf-basic-prof",
        "--no-turbo-inlining",
        "--interpreted-frames-native-stack",
    ])
    .folded;
    let truth = Truth::node()
        .work("node::Start;...;outerLoop named.js:9_[j];hotLeaf named.js:3_[j]")
        .aside("outerLoop named.js:9_[j];...")
        .aside("hotLeaf named.js:3_[j];...");
    folded.assert_true_stacks(&truth);
}

#[test]
fn node_without_one() {
    node(&[]).assert_says("--perf-basic-prof");
}

/// Attaches to a JVM once it is warm, and records to its end, as if we could not read its tables.
/// The calls are short, so that many samples fall in a prologue or an epilogue.
fn java(flags: &[&str]) -> Recording {
    let folder = build("Named.java", &[]).folder;
    let mut java = Command::new("java");
    java.args(["-XX:+PreserveFramePointer", "-XX:-Inline"])
        .args(["-Xbatch", "-XX:-TieredCompilation"])
        .args(flags);
    let running = Running::start(
        java.args(["-cp", ".", "Named", "30000000", "50"])
            .current_dir(&folder),
    );
    let _map = MapOf(running.pid());
    Recorder::new()
        .args(["--no-scripts"])
        .attach(running.pid(), TO_ITS_END)
}

#[test]
fn the_jvm_with_a_map_written_at_exit() {
    let folded = java(&["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]).folded;
    let truth = Truth::jvm().work("JavaMain;...;Named.outerLoop_[j];Named.hotLeaf_[j]");
    folded.assert_true_stacks(&truth);
}

#[test]
fn the_jvm_without_one() {
    java(&[]).assert_says("-XX:+DumpPerfMapAtExit");
}
