//! The process that reads DWARF: it is no target, has no rights, and its death costs little.

use std::{fs, process::Command};

use profiler_tests::{Recorder, build, profiler_path, scratch, wait_until};

use crate::{MS, TO_ITS_END, named, named_with_inlining, sh};

/// Waits until the profiler has a DWARF child that has confined itself.
fn dwarf_child(profiler: u32) -> u32 {
    let mut found = None;
    wait_until("the DWARF child has started", || {
        let mut pids = fs::read_dir("/proc").unwrap().flatten();
        found = pids.find_map(|entry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let is_it = field(pid, "Name")? == "profiler-dwarf"
                && field(pid, "PPid")? == profiler.to_string();
            is_it.then_some(pid)
        });
        found.is_some()
    });
    found.unwrap()
}

fn field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Some(value?.trim().to_owned())
}

#[test]
fn the_child_is_no_part_of_a_launched_command() {
    let program = build("named.c", &["-g"]);
    // With waits recorded too, a child that was a target could not go unseen.
    let recording = Recorder::new()
        .args(["--wall"])
        .launch(&program.path, &[MS]);
    assert!(recording.folded.count(|stack| stack.has("middle_[i]")) > 0);
    recording
        .folded
        .assert_all(|stack| stack.process() == "named");
    assert!(
        !recording.stderr.contains("running"),
        "{}",
        recording.stderr
    );
}

#[test]
fn lines_survive_a_killed_child_a_deleted_profiler_and_a_signal_to_the_group() {
    let (program, folder) = (build("named.c", &["-g"]), scratch());
    let profiler = profiler_path();
    sh(
        &folder,
        &format!("install -m 700 '{}' profiler", profiler.display()),
    );
    let mut command = Command::new("setsid");
    command.arg(folder.path().join("profiler"));
    let script = "while [ ! -e go ]; do ./named 50; done; ./twin 300; touch done; exec sleep 600";
    fs::copy(&program.path, folder.path().join("named")).unwrap();
    fs::copy(&program.path, folder.path().join("twin")).unwrap();
    command.current_dir(&folder);
    let mut recorder = Recorder::through(command).args(["--", "sh", "-c", script]);
    let pid = recorder.start();
    let child = dwarf_child(pid);
    sh(
        &folder,
        &format!("rm profiler; kill -KILL {child}; touch go"),
    );
    wait_until("the twin has run", || folder.path().join("done").exists());
    // To the whole process group, as a terminal sends its signals.
    sh(&folder, &format!("kill -TERM -{pid}"));
    let recording = recorder.finish_anyhow();
    assert!(!recording.stderr.contains("DWARF"), "{}", recording.stderr);
    for name in ["named", "twin"] {
        let leaves = recording.folded.of_process(name);
        let leaves = leaves.only(|stack| stack.has("hidden_leaf"));
        assert!(leaves.total() > 0);
        leaves.assert_all(|stack| stack.has("middle_[i]") || stack.is_truncated());
    }
}

#[test]
fn a_file_that_crashes_the_child_keeps_its_names_and_the_user_is_told() {
    let program = build("named.c", &["-g"]);
    // One function over all the code, in which each byte opens another level of inlined calls.
    let abbreviations = b"\x01\x11\x01\x11\x01\x12\x07\x10\x17\0\0\x02\x2e\x01\x11\x01\x12\x07\0\0\x03\x1d\x01\0\0\0";
    let range = [0x100_u64, 1 << 20].map(u64::to_le_bytes).concat();
    let levels = vec![3; 1 << 20];
    let unit = [
        b"\x04\0\0\0\0\0\x08\x01",
        &range[..],
        b"\0\0\0\0\x02",
        &range,
        &levels,
    ]
    .concat();
    let info = [&(unit.len() as u32).to_le_bytes(), &unit[..]].concat();
    fs::write(program.folder.path().join("abbrev"), abbreviations).unwrap();
    fs::write(program.folder.path().join("info"), info).unwrap();
    sh(
        &program.folder,
        "objcopy --update-section .debug_abbrev=abbrev --update-section .debug_info=info named bad",
    );
    let mut recorder = Recorder::new().args(["-o", "saved.pb.gz"]);
    recorder.command.current_dir(&program.folder);
    let recording = recorder.launch("sh", &["-c", &format!("./bad {MS}; ./named {MS}")]);
    recording.assert_says("in bad, lack their lines or inlined calls");
    let saved = program.folder.path().join("saved.pb.gz");
    let report = Command::new(profiler_path())
        .arg("report")
        .arg(saved)
        .output()
        .unwrap();
    let warnings = String::from_utf8_lossy(&report.stderr);
    assert!(warnings.contains("in bad, lack their lines"), "{warnings}");
    recording.assert_says("crashed");
    recording
        .folded
        .of_process("bad")
        .assert_true_stacks(&named());
    recording
        .folded
        .of_process("named")
        .assert_true_stacks(&named_with_inlining());
}

#[test]
fn the_child_holds_no_rights_or_stray_descriptors_and_dies_with_us() {
    let (program, folder) = (build("named.c", &["-g"]), scratch());
    let profiler = profiler_path();
    sh(
        &folder,
        &format!(
            "cp '{}' '{}' .; chmod 755 . *",
            profiler.display(),
            program.path.display()
        ),
    );
    let user = "setpriv --reuid=1234 --regid=1234 --clear-groups";
    let capable = format!("{user} --inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon");
    for (wrapper, uid) in [("", "65534"), (&*capable, "1234")] {
        let shell = |line: &str| crate::shell(&folder, &format!("exec {wrapper} {line}"));
        let target = profiler_tests::Running::start(&mut shell("./named"));
        let line = format!(
            "./profiler -q -p {} -d {TO_ITS_END} >/dev/null 9<named",
            target.pid()
        );
        let mut recorder = shell(&line).spawn().unwrap();
        let child = dwarf_child(recorder.id());
        let seen =
            ["Uid", "NoNewPrivs", "CapPrm", "CapAmb"].map(|name| field(child, name).unwrap());
        let stray = fs::read_link(format!("/proc/{child}/fd/9"));
        // Stopped, it cannot notice that its socket has closed.
        sh(&folder, &format!("kill -STOP {child}"));
        recorder.kill().unwrap();
        recorder.wait().unwrap();
        let none = "0000000000000000";
        assert_eq!(seen, [&[uid; 4].join("\t"), "1", none, none]);
        assert!(!stray.is_ok_and(|path| path.ends_with("named")));
        wait_until("the child has died", || {
            field(child, "State").is_none_or(|state| state.starts_with('Z'))
        });
    }
}
