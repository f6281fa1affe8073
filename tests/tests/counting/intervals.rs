//! `stat --interval`, `--detailed`, and a command's peak memory.

use std::process::Command;

use profiler_tests::build;
use serde_json::Value;

use crate::{Launch, entry, number, with};

const CALL: &str = "syscalls:sys_enter_getppid";

#[test]
fn the_intervals_add_up_to_the_whole() {
    let program = build("known_events.c", &[]);
    let steps = "calls=300 sleeps=100 calls=400 sleeps=100 calls=500";
    let running = program.start(&format!("wait {steps}").split(' ').collect::<Vec<_>>());
    let words = format!("stat --json --interval 10ms -e {CALL}");
    for texts in [
        with(&words).launching(&program.path, steps).texts(),
        with(&format!("{words} -p {}", running.pid()))
            .releasing(&running)
            .texts(),
    ] {
        let (mut calls, mut time) = (0, 0);
        for line in texts.stdout.lines() {
            let interval: Value = serde_json::from_str(line).unwrap();
            calls += number(&entry(&interval["counters"], "event", CALL)["value"]);
            time += number(&interval["elapsed_ns"]["value"]);
            assert_eq!(number(&interval["time_ns"]), time);
        }
        assert_eq!(calls, 1200, "{}", texts.stdout);
    }
}

#[test]
fn each_row_is_printed_as_its_interval_ends() {
    // The command ends only once it has seen three rows, which it reads from the profiler's output.
    let folder = profiler_tests::scratch();
    let rows = folder.path().join("rows");
    let script =
        r#"for _ in $(seq 3000); do [ $(wc -l < "$0") -gt 3 ] && exit; sleep 0.01; done; exit 1"#;
    with("stat --interval 10ms -e task-clock,faults -- sh -c")
        .arg(script)
        .arg(&rows)
        .stdout(std::fs::File::create(&rows).unwrap())
        .texts();
    let text = std::fs::read_to_string(rows).unwrap();
    let headings: Vec<&str> = text.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(headings, ["Time", "(s)", "task-clock", "page-faults"]);
    assert!(
        text.contains("\nCounts for ") && text.contains(" KiB  peak memory"),
        "{text}"
    );
    with("stat --interval 1s -r 2")
        .launching("true", "")
        .refusal(2);
}

#[test]
fn peak_memory_is_that_of_time() {
    let program = build("known_events.c", &[]);
    let result = with("stat --json")
        .launching(&program.path, "fork faults=20000")
        .json();
    let mut time = Command::new("/usr/bin/time");
    let time = time
        .args(["-f", "%M"])
        .launching(&program.path, "fork faults=20000");
    let theirs = 1024 * time.texts().stderr.trim().parse::<u64>().unwrap();
    let ours = number(&result["peak_memory_bytes"]["value"]);
    assert!(ours.abs_diff(theirs) < theirs / 10, "{ours} {theirs}");
}

#[test]
fn detailed_adds_the_caches_to_the_usual_events() {
    let result = with("stat --json --detailed").launching("true", "").json();
    for event in [
        "page-faults",
        "cycles",
        "L1-dcache-load-misses",
        "LLC-loads",
        "dTLB-loads",
    ] {
        let counter = entry(&result["counters"], "event", event);
        assert!(counter["value"].is_u64() != counter["missing"].is_string());
    }
}
