//! What does not depend on Python's version: kinds of build, damage, modes and views.

use std::{fs, path::Path, process::Command};

use profiler_tests::{Build, Recorder, Recording, Stack, build, profiler, scratch};

use crate::{
    MISSING,
    python::{
        record,
        reported::{assert_as_reported, is_asleep, waits},
        workload,
    },
};

#[test]
fn a_program_that_embeds_the_library_and_copies_its_variables() {
    let flags = [
        "-fno-pic",
        "-no-pie",
        "-I/usr/include/python3.11",
        "-lpython3.11",
    ];
    let program = build("embeds_python.c", &flags);
    let recording = waits().launch(&program.path, &[&workload(), "forks"]);
    assert_as_reported(&recording.folded, &recording.stdout());
}

#[test]
fn a_renamed_interpreter_that_a_shell_becomes_in_its_own_pid_namespace() {
    let folder = scratch();
    let renamed = folder.path().join("service");
    fs::copy("/usr/bin/python3", &renamed).unwrap();
    let script = format!("exec {} {} forks", renamed.display(), workload());
    let recording = waits().launch("unshare", &["-pf", "--mount-proc", "sh", "-c", &script]);
    assert_as_reported(&recording.folded, &recording.stdout());
}

/// Only `true` runs, so nothing but a look at the script can have had the program loaded.
#[test]
fn the_walker_is_verified_before_a_launch_that_will_need_it() {
    let folder = scratch();
    let script = folder.path().join("job");
    for (argument, is_needed) in [("/usr/bin/python3", true), ("/bin/sh", false)] {
        let write = format!("echo '#!/bin/true {argument}' > \"$0\"; chmod +x \"$0\"");
        let written = Command::new("sh")
            .args(["-c", &write])
            .arg(&script)
            .status();
        assert!(written.unwrap().success());
        let output = profiler()
            .args(["-v", "-o", "/dev/null", "--"])
            .arg(&script)
            .output();
        let said = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(said.contains("on_event:"), "{said}");
        assert_eq!(said.contains("on_event_python:"), is_needed, "{said}");
    }
}

#[test]
fn a_greenlets_frames_end_at_its_first_function() {
    let recording = record(waits(), &["greenlets"]);
    assert_as_reported(&recording.folded, &recording.stdout());
}

#[test]
fn the_whole_system() {
    let recorder = Recorder::in_pid_namespace().args(["--all", "--wall", "--lines"]);
    let recording = record(recorder, &["forks"]);
    let folded = recording.folded.of_process("python3");
    assert_as_reported(&folded, &recording.stdout());
}

/// The kernel adds up waits that come this often, if their stacks are the same.
#[test]
fn two_callers_of_one_sleep_never_merge() {
    let recording = record(
        Recorder::new().args(["--off-cpu"]),
        &["two_callers", "1000"],
    );
    let asleep = recording.folded.only(is_asleep);
    for caller in ["often", "seldom"] {
        let name = format!("{caller} (python_stacks.py)_[j]");
        // Each sleeps at least a thousand times, for 10 µs and the timer's slack of 50.
        let microseconds = asleep.count(|stack| stack.has(&name));
        assert!(microseconds >= 25_000, "{}", asleep.heaviest());
    }
}

fn fake(program: &Build, damage: &str) -> Recording {
    let running = program.start(&[damage]);
    Recorder::new()
        .args(["--off-cpu"])
        .attach(running.pid(), "100ms")
}

#[test]
fn damaged_frames_cost_a_mark_and_show_no_other_memory() {
    let program = build("fake_python.c", &["-rdynamic"]);
    for (damage, mark) in [
        ("none", "sound (fake.py)_[j]"),
        ("cycle", MISSING),
        ("pointer", MISSING),
        ("length", "[unknown]"),
        ("type", "[unknown]"),
    ] {
        let folded = fake(&program, damage).folded;
        let folded = folded.only(|stack| !stack.is_truncated());
        folded.assert_all(|stack| stack.has_run(&["main", "_PyEval_EvalFrameDefault", mark]));
        folded.assert_none(|stack| stack.has_like("*secret*"));
    }
}

#[test]
fn musl_keeps_a_threads_state_elsewhere() {
    for linking in ["-rdynamic", "-static"] {
        let program = Build::with("musl-gcc", "fake_python.c", &[linking]);
        let folded = fake(&program, "none").folded;
        folded.assert_percent(50.0, |stack| stack.script_frames() == ["sound (fake.py)"]);
    }
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_is_explained() {
    let recording = fake(
        &build("fake_python.c", &["-rdynamic", "-DMINOR=99"]),
        "none",
    );
    let folded = recording.folded.only(|stack| !stack.is_truncated());
    folded.assert_all(|stack| {
        stack.has_run(&["main", "_PyEval_EvalFrameDefault"]) && stack.script_frames().is_empty()
    });
    recording.assert_says("fake_python has no script frames: Python 3.99 is not among");
    let unavailable = &recording.summary["diagnostics"]["scripts"]["unavailable"];
    assert_eq!(unavailable[0]["reason"], "unknown_version");
}

#[test]
fn without_scripts_or_on_an_old_kernel_there_are_only_native_frames() {
    let is_native = |stack: &Stack| stack.script_frames().is_empty();
    let unwanted = record(Recorder::new().args(["--no-scripts"]), &["calls", "50"]);
    unwanted.folded.assert_all(is_native);
    assert!(!unwanted.stderr.contains("script"), "{}", unwanted.stderr);
    let old = record(Recorder::new().handing_over(), &["calls", "50"]);
    old.folded.assert_all(is_native);
    old.assert_says("python3 has no script frames: they need Linux 5.17");
}

#[test]
fn a_native_target_verifies_no_runtimes_program() {
    let recording = Recorder::new().args(["-v"]).launch("true", &[]);
    recording.assert_says("on_event: ");
    assert!(
        !recording.stderr.contains("on_event_"),
        "{}",
        recording.stderr
    );
}

fn read(command: &str, saved: &Path, flags: &[&str]) -> String {
    let output = profiler()
        .arg(command)
        .arg(saved)
        .args(flags)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn views_leave_out_the_plumbing_which_a_saved_profile_keeps() {
    let folder = scratch();
    let saved = folder.path().join("calls.pb.gz");
    let recording = record(
        Recorder::new().args(["-o"]).args([&saved]),
        &["calls", "200"],
    );
    let key = "key (python_stacks.py)_[j]";
    assert!(
        recording
            .folded
            .count(|stack| stack.has_run(&["_PyEval_EvalFrameDefault", key]))
            > 0
    );

    let callers = |flags: &[&str]| {
        read(
            "report",
            &saved,
            &[&["--callers", r"^key \("], flags].concat(),
        )
    };
    let (short, long) = (callers(&[]), callers(&["--runtime-frames"]));
    assert!(
        short.contains("sorts (") && !short.contains("_PyEval"),
        "{short}"
    );
    assert!(long.contains("_PyEval_EvalFrameDefault"), "{long}");
    let focused = read("report", &saved, &["--focus", "PyEval_EvalCode"]);
    assert!(focused.contains("packs (python_stacks.py)"), "{focused}");

    // A folded file cannot hide its plumbing, which must not pass for a change.
    let folded = folder.path().join("calls.folded");
    fs::write(&folded, read("report", &saved, &["-f", "folded"])).unwrap();
    read(
        "diff",
        &saved,
        &[folded.to_str().unwrap(), "--fail-above", "5"],
    );

    let listing = read("annotate", &saved, &["packs (python_stacks.py)"]);
    let hot = listing.lines().find(|line| line.contains("zlib.compress"));
    assert!(hot.is_some_and(|line| line.contains('%')), "{listing}");
}

#[test]
fn a_name_has_its_package_and_nothing_of_the_checkout() {
    let folder = scratch();
    for package in ["blog", "shop"] {
        let package = folder.path().join(package);
        fs::create_dir(&package).unwrap();
        for file in ["__init__.py", "views.py"] {
            fs::write(package.join(file), "import time; time.sleep(0.02)").unwrap();
        }
    }
    let mut recorder = Recorder::new().args(["--off-cpu"]);
    recorder.command.current_dir(folder.path());
    // The first wait gives the kernel time to learn of the interpreter.
    let code = "import threading; threading.Event().wait(0.3); import blog.views, shop.views";
    let folded = recorder.launch("/usr/bin/python3", &["-c", code]).folded;
    for file in ["blog/__init__", "blog/views", "shop/__init__", "shop/views"] {
        let name = format!("<module> ({file}.py)_[j]");
        assert!(
            folded.count(|stack| stack.has(&name)) > 0,
            "{}",
            folded.heaviest()
        );
    }
}
