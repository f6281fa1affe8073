//! A fault in the profiler's own reader ends the recording with an error, and loses no sample.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use profiler_tests::{Recorder, build, profiler, require_root};

const FAILED: &str = "sampling ended early, because of a fault in the profiler";

#[test]
fn a_panic_in_the_reader_ends_the_recording_and_saves_what_there_is() {
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let mut recorder = Recorder::new().args(["-p", &running.pid().to_string()]);
    recorder.command.env("PROFILER_PANIC_AFTER", "50");
    let recording = recorder.finish_anyhow();
    assert_eq!(recording.output.status.code(), Some(1));
    assert!(recording.stderr.contains(FAILED), "{}", recording.stderr);
    assert!(recording.folded.total() >= 50);
    assert_eq!(recording.folded.total(), recording.figure("/samples"));
}

#[test]
fn a_server_whose_reader_has_panicked_says_so_and_then_exits() {
    require_root();
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let mut server = profiler()
        .args(["serve", "--listen", "0", "-p", &running.pid().to_string()])
        .env("PROFILER_PANIC_AFTER", "50")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stderr.take().unwrap()).lines();
    let listening = lines.next().unwrap().unwrap();
    let url = listening
        .split(' ')
        .find(|word| word.starts_with("http://"))
        .unwrap();
    let get = |route: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--write-out", "%{http_code}"]);
        String::from_utf8(curl.arg(format!("{url}{route}")).output().unwrap().stdout).unwrap()
    };
    assert!(get("healthz").ends_with("200"));

    let graph = get("flame.svg?seconds=300");
    assert!(
        graph.ends_with("200") && graph.contains("threads"),
        "{graph}"
    );
    let health = get("healthz");
    assert!(
        health.ends_with("503") && health.contains(FAILED),
        "{health}"
    );

    Command::new("kill")
        .arg(server.id().to_string())
        .status()
        .unwrap();
    assert_eq!(server.wait().unwrap().code(), Some(1));
    assert!(lines.any(|line| line.unwrap().contains(FAILED)));
}
