//! The preloaded library never breaks a program.

use std::{
    fs::{self, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use profiler_tests::{Running, build};

use super::*;

#[test]
fn signals_may_come_at_any_point() {
    let program = build("heap.c", &[]);
    let recorder = Recorder::new().args(["--leaks"]);
    let recording = recorder.launch(&program.path, &["signalled"]);
    assert!(recording.figure("/heap/allocated_bytes") > 0);
    assert_eq!(bytes_in(&recording.folded, "small"), 0);
}

#[test]
fn a_program_with_address_sanitizer_runs() {
    let program = build("heap.c", &["-fsanitize=address"]);
    let mut recorder = exact("--alloc");
    recorder.command.env("ASAN_OPTIONS", "detect_leaks=0");
    let recording = recorder.launch(&program.path, &["peak"]);
    assert_eq!(bytes_in(&recording.folded, "at_the_peak"), 3_000_000);
}

#[test]
fn a_setuid_program_runs_as_it_would_and_is_reported() {
    let program = build("heap.c", &[]);
    std::os::unix::fs::chown(&program.path, Some(65534), None).unwrap();
    fs::set_permissions(&program.path, Permissions::from_mode(0o4755)).unwrap();
    let script = format!("{} family && echo done", program.path.display());
    let recording = exact("--alloc").launch("sh", &["-c", &script]);
    assert_eq!(recording.stdout(), "done\n");
    assert!(!recording.stderr.contains("ld.so"), "{}", recording.stderr);
    recording.assert_says("The heap of heap is not seen whole");
}

#[test]
fn a_program_goes_on_and_starts_others_after_we_are_killed() {
    let program = build("heap.c", &[]);
    let script = format!(
        "{0} family wait && {0} processes && echo done",
        program.path.display()
    );
    let mut command: Command = profiler();
    command.args(["--alloc", "-c", "1", "-f", "folded", "-o", "/dev/null"]);
    command.args(["--", "sh", "-c", &script]);
    let mut running = Running::start(command.stderr(Stdio::piped()));
    let mut input = running.child.stdin.take().unwrap();
    running.child.kill().unwrap();
    running.child.wait().unwrap();
    input.write_all(b"\n\n").unwrap();
    assert_eq!(running.read_line(), "ready\n");
    assert_eq!(running.read_line(), "done\n");
    let mut complaints = String::new();
    let mut stderr = running.child.stderr.take().unwrap();
    stderr.read_to_string(&mut complaints).unwrap();
    assert_eq!(complaints, "");
}
