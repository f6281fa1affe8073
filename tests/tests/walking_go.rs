//! Go: goroutines, the runtime's system stack, and calls into C.

use std::process::Command;

use profiler_tests::{Recorder, Stack, scratch, source};

const ROOTS: [&str; 9] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.systemstack",
    "runtime.asmcgocall",
    "runtime.clone",
    "_start",
];

#[test]
fn every_stack_reaches_a_root_of_the_runtime() {
    let folder = scratch();
    let program = folder.path().join("go_stacks");
    let mut go = Command::new("go");
    go.args(["build", "-buildvcs=false", "-o"])
        .arg(&program)
        .current_dir(source("go_stacks"));
    assert!(
        go.env("CGO_ENABLED", "1")
            .status()
            .expect("CANNOT RUN: no go")
            .success()
    );

    let record = |case| {
        let folded = Recorder::new()
            .launch(&program, &[case])
            .folded
            .only(|it| it.has_user_half());
        folded.assert_percent(97.0, |it| {
            let in_c_thread = !it.is_truncated() && it.has_in_order(&["threadentry"]);
            in_c_thread || ROOTS.iter().any(|root| it.is_rooted_at(root))
        });
        folded
    };
    let goroutine = record("goroutine");
    goroutine.assert_percent(90.0, |it| {
        it.is_rooted_at("runtime.goexit")
            && it.has_run(&["main.repeat", "main.middle", "main.leaf"])
    });
    // `leaf` has no frame, so following frame pointers would skip its caller.
    goroutine.assert_none(|it| it.has("main.leaf") && !it.is_truncated() && !it.has("main.middle"));
    record("system").assert_percent(5.0, |it| it.has("runtime.systemstack"));
    // `time.now` moves to the system stack, and is walked by a frame pointer that it sets late.
    let clock = record("clock").only(|it| it.has("time.now") && it.has("main.repeat"));
    clock.assert_percent(100.0, |it| {
        it.has_run(&["main.readClock", "time.Now", "time.now"])
    });
    record("cgo").assert_percent(90.0, |it| {
        it.has_in_order(&["runtime.asmcgocall", "c_outer", "c_leaf"])
    });
}

/// With no C library, the runtime's own assembly is the entry point. Its first instruction faults.
#[test]
fn the_entry_point_is_a_root() {
    let recorder = Recorder::new().args(["-e", "page-faults"]);
    let file = source("goroutines.go");
    let folded = recorder.launch("gofmt", &[file.to_str().unwrap()]).folded;
    let is_entry = |frame: &String| frame.starts_with("_rt0_") || frame == "_start";
    let entering = folded.only(|it| it.frames.iter().any(is_entry));
    assert!(entering.total() > 0, "{}", folded.heaviest());
    entering.assert_none(Stack::is_truncated);
}
