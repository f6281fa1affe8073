//! The main job: a right profile of a process, a command, or the whole system.

use std::process::Command;

use profiler_tests::{
    Recorder, Running, Stack, Truth, build, known, source, thread_files, wait_until,
};

#[test]
fn python_has_whole_stacks_walked_in_the_kernel() {
    let python = Running::start(Command::new("/usr/bin/python3").arg(source("python_load.py")));
    let recording = Recorder::new().attach(python.pid(), "5s");
    // `main` ends in a jump, and so has no frame. The interpreter's static functions have no names.
    let running = "_start;__libc_start_main;__libc_start_call_main;Py_BytesMain;Py_RunMain;\
        _PyRun_AnyFileObject;_PyRun_SimpleFileObject;python3*+0x*;python3*+0x*;python3*+0x*;\
        PyEval_EvalCode;_PyEval_EvalFrameDefault;...";
    let truth = Truth::default().library_work(running);
    recording
        .folded
        .assert_true_stacks(&truth.work_at_least(99.5));
    let samples = recording.figure("/samples");
    assert_eq!(samples, recording.folded.total());
    assert_eq!(recording.figure("/lost"), 0);
    let in_kernel = recording.figure("/diagnostics/unwound_in_kernel");
    assert!(in_kernel * 100 >= samples * 95, "{}", recording.summary);
}

#[test]
fn threads_that_were_running_before_are_covered() {
    let program = build("threads.c", &[]);
    // The second time, the main thread has exited and /proc/PID/maps is empty.
    for args in [&[][..], &["exit"]] {
        let running = program.start(args);
        wait_until("each thread has named itself", || {
            let names = thread_files(running.pid(), "comm");
            names.iter().filter(|name| *name != "threads\n").count() == 3
        });
        wait_until("the main thread is at rest", || {
            !thread_files(running.pid(), "status")[0].contains("R (running)")
        });
        let folded = Recorder::new()
            .args(["--split", "pid,thread"])
            .attach(running.pid(), "700ms")
            .folded;
        let process = format!("threads ({})", running.pid());
        folded.assert_all(|stack| stack.process() == process);
        folded.assert_all(|stack| {
            stack.is_truncated() || stack.frames[2..].contains(&stack.frames[1])
        });
        let without_thread = folded.edited(|frames| drop(frames.remove(1)));
        without_thread.assert_true_stacks(&known::threads());
        for name in ["first", "second", "third"] {
            // The scheduler decides each one's share.
            assert!(
                folded.count(|stack| stack.is_rooted_at(name)) >= 20,
                "{}",
                folded.heaviest()
            );
        }
    }
}

#[test]
fn short_processes_are_all_there_though_they_have_exited() {
    let program = build("twin.c", &["-DNAME=short", "-DPAD=8"]);
    let script = format!(
        "for i in $(seq 150); do {} 10; done",
        program.path.display()
    );
    let recording = Recorder::new()
        .args(["--split", "pid"])
        .launch("sh", &["-c", &script]);
    let theirs = recording.folded.only(|stack| stack.has("short_inner"));
    let truth = known::twin(Truth::c(), "main", "short")
        .work_at_least(75.0)
        .kernel_only_at_most(8.0);
    recording
        .folded
        .only(|stack| stack.process().starts_with("twin"))
        .assert_true_stacks(&truth);
    let right = theirs.count(|stack| truth.is_work(stack));
    assert!(
        right >= 150 * 10 * 95 / 100,
        "{right} samples\n{}",
        recording.folded.heaviest()
    );
    let mut processes: Vec<&str> = theirs.0.iter().map(Stack::process).collect();
    processes.dedup();
    assert_eq!(processes.len(), 150);
    recording
        .folded
        .assert_percent(99.0, |stack| !stack.is_truncated());
    recording
        .folded
        .assert_none(|stack| stack.process().starts_with("profiler") && stack.has_user_half());
}

#[test]
fn the_whole_system_is_its_own_pid_namespace() {
    let (shares, stacks) = (build("shares.c", &[]), build("stacks.c", &[]));
    let outsider = build("threads.c", &[]);
    let _outsider = outsider.start(&[]);
    let (shares, stacks) = (shares.path.display(), stacks.path.display());
    // One of them is in a namespace below ours.
    let script = format!("{shares} 6000 & unshare -pf {stacks} deep 6000; wait");
    let folded = Recorder::in_pid_namespace()
        .args(["-a"])
        .launch("sh", &["-c", &script])
        .folded;

    let deep = known::stacks(&format!("deep{}", ";recurse".repeat(1000)));
    for (process, truth) in [("shares", known::shares()), ("stacks", deep)] {
        let theirs = folded.of_process(process);
        theirs.assert_true_stacks(&truth);
        // Six seconds each, at the default of 99 Hz. On a shared CPU it is chance whom a tick meets,
        // and over one second chance alone would break these bounds.
        assert!(
            (85..115).contains(&(theirs.total() / 6)),
            "{process}: {}",
            theirs.total()
        );
    }
    folded.assert_none(|stack| {
        stack.process() == "threads" || stack.process().starts_with("swapper")
    });
}

#[test]
fn either_half_of_the_stack_can_be_left_out() {
    let program = build("stacks.c", &[]);
    let record = |flag| {
        Recorder::new()
            .args([flag])
            .launch(&program.path, &["system_calls", "300"])
            .folded
    };
    let user = record("-U");
    user.assert_none(Stack::has_kernel_half);
    // What is left of a sample in `exec` or `exit` is the process's name.
    let nameless = |stack: &Stack| stack.frames.len() == 1;
    user.assert_percent(96.0, |stack| !nameless(stack));
    user.only(|stack| !nameless(stack))
        .assert_true_stacks(&known::system_calls());
    let kernel = record("-K");
    kernel.assert_none(Stack::has_user_half);
    kernel.assert_percent(90.0, |stack| {
        stack
            .frames
            .iter()
            .any(|frame| frame.contains("sys_getrandom"))
    });
}

#[test]
fn a_delay_leaves_out_what_comes_first() {
    let early = build("twin.c", &["-DNAME=early", "-DPAD=8"]);
    let late = build("twin.c", &["-DNAME=late", "-DPAD=8"]);
    let script = format!(
        "{} 50; sleep 2; {} 300",
        early.path.display(),
        late.path.display()
    );
    let folded = Recorder::new()
        .args(["--delay", "1.5s"])
        .launch("sh", &["-c", &script])
        .folded;
    folded.assert_none(|stack| stack.has("early_inner"));
    folded
        .of_process("twin")
        .assert_true_stacks(&known::twin(Truth::c(), "main", "late"));
}
