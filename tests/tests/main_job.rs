//! The main job: a right profile of a process, a command, or the whole system.

use std::{fs, process::Command};

use profiler_tests::{Recorder, Running, Stack, build, profiler, require_root, scratch, source};

fn python() -> Running {
    Running::start(Command::new("/usr/bin/python3").arg(source("python_load.py")))
}

#[test]
fn python_has_whole_stacks_walked_in_the_kernel() {
    let python = python();
    let recording = Recorder::new().attach(python.pid(), "5s");
    recording.folded.assert_percent(99.5, |it| {
        it.is_rooted_at("_start") && it.has("Py_BytesMain")
    });
    let samples = recording.figure("/samples");
    assert_eq!(samples, recording.folded.total());
    assert_eq!(recording.figure("/lost"), 0);
    let in_kernel = recording.figure("/diagnostics/unwound_in_kernel");
    assert!(in_kernel * 100 >= samples * 95, "{}", recording.summary);
}

#[test]
fn redirected_output_is_a_flame_graph_and_nothing_else() {
    require_root();
    let (python, folder) = (python(), scratch());
    let path = folder.path().join("flame.svg");
    let mut command = profiler();
    command.args([
        "-p",
        &python.pid().to_string(),
        "-d",
        "500ms",
        "--title",
        "A <title>",
    ]);
    let output = command
        .stdout(fs::File::create(&path).unwrap())
        .output()
        .unwrap();
    let (svg, stderr) = (
        fs::read_to_string(path).unwrap(),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(output.status.success(), "{stderr}");
    assert!(svg.starts_with("<?xml") && svg.trim_end().ends_with("</svg>"));
    assert!(svg.contains("<title>_PyEval_EvalFrameDefault (") && svg.contains("A &lt;title&gt;"));
    assert!(
        stderr.contains("whole stacks") && stderr.contains("none lost"),
        "{stderr}"
    );
}

#[test]
fn shares_and_the_count_of_samples_follow_cpu_time() {
    let program = build("shares.c", &[]);
    for (frequency, milliseconds) in [(999.0, "2000"), (3001.0, "1000")] {
        let recorder = Recorder::new().args(["-F", &frequency.to_string()]);
        let recording = recorder.launch(&program.path, &[milliseconds]);
        for (function, share) in [("half", 50.0), ("three_tenths", 30.0), ("fifth", 20.0)] {
            let found = recording
                .folded
                .percent(|it| it.has_run(&["main", function]));
            assert!((found - share).abs() <= 2.0, "{function} has {found}%");
        }
        let expected = recording.stdout().trim().parse::<f64>().unwrap() / 1000.0 * frequency;
        let samples = recording.folded.total() as f64;
        assert!(
            (samples / expected - 1.0).abs() <= 0.05,
            "{samples}, not {expected}"
        );
    }
}

#[test]
fn threads_that_were_running_before_are_covered() {
    let program = build("threads.c", &[]);
    // The second time, the main thread has exited and /proc/PID/maps is empty.
    for args in [&[][..], &["exit"]] {
        let running = program.start(args);
        std::thread::sleep(std::time::Duration::from_millis(100));
        let folded = Recorder::new()
            .args(["--split", "pid,thread"])
            .attach(running.pid(), "700ms")
            .folded;
        let process = format!("threads ({})", running.pid());
        folded.assert_percent(97.0, |it| {
            it.process() == process && !it.is_truncated() && it.frames[2..].contains(&it.frames[1])
        });
        for name in ["first", "second", "third"] {
            folded.assert_percent(5.0, |it| it.is_rooted_at(name));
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
    let theirs = recording.folded.only(|it| it.has("short_inner"));
    let truth = ["main", "run", "short_outer", "short_inner"];
    let right = theirs.count(|it| it.is_rooted_at("_start") && it.has_run(&truth));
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
        .assert_percent(99.0, |it| !it.is_truncated());
    recording
        .folded
        .assert_none(|it| it.process().starts_with("profiler") && it.has_user_half());
}

#[test]
fn the_whole_system_is_its_own_pid_namespace() {
    let (shares, stacks) = (build("shares.c", &[]), build("stacks.c", &[]));
    let outsider = build("threads.c", &[]);
    let _outsider = outsider.start(&[]);
    let (shares, stacks) = (shares.path.display(), stacks.path.display());
    // One of them is in a namespace below ours.
    let script = format!("{shares} 1000 & unshare -pf {stacks} deep 1000; wait");
    let folded = Recorder::in_pid_namespace()
        .args(["-a"])
        .launch("sh", &["-c", &script])
        .folded;

    for (process, function) in [("shares", "main"), ("stacks", "recurse")] {
        let theirs = folded.only(|it| it.process() == process);
        theirs.assert_true_stacks(|it| it.is_rooted_at("_start") && it.has(function));
        // A second each, at the default of 99 Hz.
        assert!(
            (50..200).contains(&theirs.total()),
            "{process}: {}",
            theirs.total()
        );
    }
    folded.assert_none(|it| it.process() == "threads" || it.process().starts_with("swapper"));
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
    user.assert_percent(90.0, |it| it.has_run(&["system_calls", "syscall"]));
    let kernel = record("-K");
    kernel.assert_none(Stack::has_user_half);
    kernel.assert_percent(90.0, |it| {
        it.frames.iter().any(|it| it.contains("sys_getrandom"))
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
    folded.assert_none(|it| it.has("early_inner"));
    folded.assert_percent(90.0, |it| it.has("late_inner"));
}
