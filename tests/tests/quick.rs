//! One short test of each main thing that the profiler does, for `cargo xtask test quick`.
//! Together they must stay within about 15 seconds.

use std::{fs, process::Command};

use profiler_tests::{
    Recorder, Running, Truth, build, known, profiler, profiler_path, require_root, scratch, source,
    wait_until_asleep,
};

#[test]
fn a_frameless_leaf_has_its_caller() {
    let program = build("stacks.c", &[]);
    for recorder in Recorder::both_walkers() {
        let folded = recorder.launch(&program.path, &["plain", "300"]).folded;
        folded.assert_true_stacks(&known::stacks("plain"));
    }
}

#[test]
fn a_system_call_has_both_halves() {
    let program = build("stacks.c", &[]);
    for recorder in Recorder::both_walkers() {
        let folded = recorder
            .launch(&program.path, &["system_calls", "300"])
            .folded;
        folded.assert_true_stacks(&known::system_calls());
        folded.assert_percent(90.0, |stack| stack.has_like("*sys_getrandom_[k]"));
    }
}

#[test]
fn a_process_that_has_exited_is_named_with_its_inlined_calls() {
    let program = build("named.c", &["-g"]);
    let folded = Recorder::new().launch(&program.path, &["300"]).folded;
    folded.assert_true_stacks(&known::named("middle_[i];hidden_leaf"));
}

#[test]
fn cpp_templates_and_operators() {
    let calls = "main;geometry::run;geometry::visit<double>;geometry::Grid<double, 3>::operator()";
    let truth = Truth::c().work(calls).timed_in("geometry::run");
    for flags in [&[][..], &["-g"]] {
        let program = build("mangled.cpp", flags);
        let recording = Recorder::new().launch(&program.path, &[]);
        recording.folded.assert_true_stacks(&truth);
    }
}

#[test]
fn a_perf_map_that_grows_and_ends_in_half_a_line() {
    let program = build("toy_jit.c", &[]);
    let create = "sh:echo 10 10 other > $MAP; echo $MAP";
    let steps = [create, "run:300", "map:late", "half:unfinis", "run:300"];
    let recording = Recorder::new().launch(&program.path, &steps);
    fs::remove_file(recording.stdout().trim()).unwrap();
    let folded = recording.folded.of_process("toy_jit");
    folded.assert_true_stacks(&known::toy_jit("late_[j]"));
}

#[test]
fn a_forked_child_has_its_parents_code() {
    let program = build("twin.c", &["-DNAME=alpha", "-DPAD=8"]);
    let folded = Recorder::new()
        .launch(&program.path, &["300", "fork"])
        .folded;
    let truth = known::twin(Truth::c(), "main;in_child?", "alpha");
    folded.assert_true_stacks(&truth.aside("in_child;..."));
    folded.assert_percent(42.0, |stack| stack.has_run(&["main", "run"]));
    folded.assert_percent(42.0, |stack| stack.has_run(&["in_child", "run"]));
}

#[test]
fn shares_and_the_count_of_samples_follow_cpu_time() {
    let program = build("shares.c", &[]);
    for (frequency, milliseconds) in [(999.0, "2000"), (3001.0, "1000")] {
        let recorder = Recorder::new().args(["-F", &frequency.to_string()]);
        let recording = recorder.launch(&program.path, &[milliseconds]);
        let folded = &recording.folded;
        folded.assert_true_stacks(&known::shares());
        for (function, share) in [("half", 50.0), ("three_tenths", 30.0), ("fifth", 20.0)] {
            let found = folded.percent(|stack| stack.has(function));
            assert!((found - share).abs() <= 2.0, "{function} has {found}%");
        }
        let expected = recording.stdout().trim().parse::<f64>().unwrap() / 1000.0 * frequency;
        let samples = folded.total() as f64;
        assert!(
            (samples / expected - 1.0).abs() <= 0.05,
            "{samples}, not {expected}"
        );
    }
}

#[test]
fn redirected_output_is_a_flame_graph_and_nothing_else() {
    require_root();
    let python = Running::start(Command::new("/usr/bin/python3").arg(source("python_load.py")));
    let folder = scratch();
    let path = folder.path().join("flame.svg");
    let mut command = profiler();
    command.args(["-p", &python.pid().to_string()]);
    command.args(["-d", "500ms", "--title", "A <title>"]);
    let output = command
        .stdout(fs::File::create(&path).unwrap())
        .output()
        .unwrap();
    let svg = fs::read_to_string(path).unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    assert!(svg.starts_with("<?xml") && svg.trim_end().ends_with("</svg>"));
    assert!(svg.contains("<title>fibonacci (python_load.py)") && svg.contains("A &lt;title&gt;"));
    assert!(
        stderr.contains("whole stacks") && stderr.contains("none lost"),
        "{stderr}"
    );
}

#[test]
fn a_process_that_sleeps_throughout_has_the_whole_duration() {
    let program = build("waiting.c", &[]);
    let running = program.start(&["asleep"]);
    wait_until_asleep(running.pid());
    let recording = Recorder::new()
        .args(["--off-cpu"])
        .attach(running.pid(), "1s");
    let microseconds = 1000.0 * recording.figure("/duration_ms") as f64;
    known::assert_asleep_throughout(&recording.folded, microseconds);
}

#[test]
fn a_tracepoint_gives_every_occurrence() {
    let program = build("known_events.c", &[]);
    let recorder = || Recorder::new().args(["-e", "syscalls:sys_enter_getppid"]);
    // The sleeps let the unwind tables reach the kernel on a busy machine.
    let steps = ["calls=1", "sleeps=100", "calls=999"];
    let folded = recorder().launch(&program.path, &steps).folded;
    assert_eq!(folded.total(), 1000, "{}", folded.heaviest());
    folded.assert_true_stacks(
        &Truth::c()
            .work("main;make_calls;syscall")
            .work_at_least(99.0),
    );

    let recording = recorder()
        .args(["-c", "10"])
        .launch(&program.path, &["calls=2000"]);
    assert!((1900..=2000).contains(&recording.folded.total()));
    assert_eq!(recording.figure("/samples") * 10, recording.folded.total());
    assert_eq!(recording.figure("/lost"), 0);
}

#[test]
fn the_status_is_the_commands() {
    for (script, status) in [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)] {
        let recording = Recorder::new()
            .args(["--", "sh", "-c", script])
            .finish_anyhow();
        assert_eq!(recording.output.status.code(), Some(status));
    }
}

#[test]
fn a_saved_recording_reopens_as_it_was_recorded_without_root_or_binary() {
    let (program, folder) = (build("hot_line.c", &["-g"]), scratch());
    let files = ["a.pb.gz", "a.folded", "a.svg", "a.txt"];
    let mut recorder = Recorder::new().args(files.iter().flat_map(|file| ["-o", file]));
    recorder.command.current_dir(&folder);
    let folded = recorder.launch(&program.path, &[]).folded;
    drop(program);
    folded.assert_percent(8.0, |stack| {
        stack.has_run(&["descend", "descend", "folded_in_[i]"])
    });
    folded.assert_percent(2.0, |stack| {
        stack.has("ask_kernel") && stack.has_kernel_half()
    });

    // A copy, since the user may not be able to reach the build folder.
    let script = r#"cp "$0" profiler; chmod a+r a.pb.gz
        for pair in folded:folded svg:svg text:txt; do
            setpriv --reuid 65534 --regid 65534 --clear-groups \
                ./profiler report a.pb.gz -f "${pair%:*}" | cmp - "a.${pair#*:}"
        done"#;
    let mut shell = Command::new("bash");
    shell
        .args(["-eo", "pipefail", "-c", script])
        .arg(profiler_path());
    let output = shell.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
