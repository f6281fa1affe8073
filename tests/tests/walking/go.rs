//! Go: goroutines, the runtime's system stack, and calls into C.

use profiler_tests::{Folded, Recorder, Stack, Truth, build, source};

#[track_caller]
fn check(case: &str, truth: Truth) -> Folded {
    let program = build("go_stacks.go", &[]);
    let folded = Recorder::new().launch(&program.path, &[case]).folded;
    folded.assert_true_stacks(&truth);
    folded
}

/// The goroutine that `main` starts, busy in these calls.
fn repeating(calls: &str) -> Truth {
    Truth::go()
        .work(&format!(
            "runtime.goexit;main.main.func1;main.repeat;{calls}"
        ))
        .aside("main.repeat;syscall.*|runtime.chansend1;...")
}

/// `leaf` has no frame, so following frame pointers would skip its caller.
#[test]
fn a_goroutine() {
    check("goroutine", repeating("main.middle;main.leaf"));
}

#[test]
fn the_system_stack() {
    let folded = check("system", repeating("main.allocate;...").work_at_least(10.0));
    folded.assert_percent(5.0, |stack| stack.has("runtime.systemstack"));
}

/// `time.now` moves to the system stack, and is walked by a frame pointer that it sets late.
#[test]
fn reading_the_clock() {
    let truth =
        repeating("main.readClock;time.Now;time.now;...").aside("main.readClock;time.Time.*;...");
    check("clock", truth.work_at_least(50.0));
}

#[test]
fn a_call_into_c() {
    let truth = repeating("main.callC;main._Cfunc_c_outer;runtime.cgocall;...");
    check("cgo", truth.work("runtime.asmcgocall;c_outer;c_leaf"));
}

/// With no C library, the runtime's own assembly is the entry point. Its first instruction faults.
#[test]
fn the_entry_point_is_a_root() {
    let recorder = Recorder::new().args(["-e", "page-faults"]);
    let file = source("goroutines.go");
    let folded = recorder.launch("gofmt", &[file.to_str().unwrap()]).folded;
    let is_entry = |frame: &String| frame.starts_with("_rt0_") || frame == "_start";
    let entering = folded.only(|stack| stack.frames.iter().any(is_entry));
    assert!(entering.total() > 0, "{}", folded.heaviest());
    entering.assert_none(Stack::is_truncated);
}
