//! Go: goroutines, the runtime's system stack, and calls into C.

use profiler_tests::{Folded, Recorder, Stack, Truth, build, source};

#[track_caller]
fn check(case: &str, truth: Truth) -> Folded {
    let program = build("go_stacks.go", &[]);
    let mut recorder = Recorder::on_one_cpu();
    recorder.command.env("GOMAXPROCS", "2");
    let folded = recorder.launch(&program.path, &[case]).folded;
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

/// Only one stack is copied, so a sample that needs two is marked until the kernel has its tables.
fn on_two_stacks(truth: Truth) -> Truth {
    truth.truncated_at_most(10.0).work_at_least(80.0)
}

#[test]
fn the_system_stack() {
    let truth = on_two_stacks(repeating("main.allocate;..."));
    let folded = check("system", truth.work_at_least(10.0));
    let switched = folded.only(|stack| stack.has("runtime.systemstack"));
    assert!(switched.count(|stack| stack.has("main.allocate")) > 0);
}

#[test]
fn a_stack_grows_under_the_function_that_outgrew_it() {
    let descent = "runtime.goexit;main.grow.func1;main.climber;main.descend+";
    let truth = repeating("main.grow;...")
        .library_work(&format!("{descent};runtime.morestack;runtime.newstack;..."))
        .aside(&format!("{descent};runtime.duffzero"))
        .aside("main.climber;runtime.chansend1;...");
    let folded = check("grow", on_two_stacks(truth).work_at_least(20.0));
    folded.assert_percent(10.0, |stack| {
        stack.has("runtime.copystack") && stack.has("main.climber")
    });
}

#[test]
fn c_frames_between_go_frames() {
    let into_c = "runtime.cgocall;runtime.asmcgocall;_cgo_*?";
    let and_back = "call_back;crosscall2;runtime.cgocallback;runtime.cgocallbackg+;\
        runtime.cgocallbackg1;_cgoexp_*;main.call_back*;main.relay";
    let round = format!("main._Cfunc_c_relay;{into_c};c_relay;{and_back}");
    let start = "runtime.goexit;main.main.func1;main.repeat";
    let mut truth = Truth::go().aside(&format!("{start};syscall.*|runtime.chansend1;..."));
    let mut path = format!("{start};main.relayTwice;main.relay");
    for _ in 0..2 {
        // At any point of a round, the runtime may be at its bookkeeping.
        for frame in round.split(';') {
            path = format!("{path};{frame}");
            if frame.starts_with("runtime.")
                || frame.starts_with("call_back")
                || frame.starts_with("_cgo")
                || frame.starts_with("main._C")
            {
                truth = truth.aside(&format!(
                    "{path};runtime.*|_cgo_*|x_cgo_*|gosave_*|*pthread_*|*@plt|_dl_*;..."
                ));
            }
        }
    }
    let truth = truth
        .aside(&format!("{path};main.descend+;runtime.duffzero"))
        .aside(&format!(
            "{path};main.callC;main._Cfunc_c_outer;runtime.cgocall;runtime.*|gosave_*;..."
        ))
        .library_work(&format!("{path};main.middle;main.leaf"))
        .library_work(&format!(
            "{path};main.callC;main._Cfunc_c_outer;{into_c};c_outer;c_leaf"
        ));
    check("callback", on_two_stacks(truth));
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
    let truth = repeating("main.callC;main._Cfunc_c_outer")
        .aside("main._Cfunc_c_outer;runtime.cgocall;...")
        .library_work("main._Cfunc_c_outer;runtime.cgocall;runtime.asmcgocall;c_outer;c_leaf");
    let folded = check("cgo", on_two_stacks(truth));
    folded.assert_percent(80.0, |stack| stack.has("main.callC") && stack.has("c_leaf"));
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
