//! `calls --syscalls`.

use std::{collections::BTreeMap, process::Command};

use profiler_tests::build;
use serde_json::{Value, json};

use crate::{
    Cgroup, Launch, OWN_PID_NAMESPACE, TWO_CAPABILITIES, Texts, entry, number, through, with,
    with_own_name,
};

const COUNT: &str = "calls --syscalls --json";
const STEPS: &str = "fork calls=5000 sleeps=20";

#[track_caller]
fn assert_counted_the_steps(result: &Value) {
    let row = |name| entry(&result["syscalls"], "name", name);
    assert_eq!(
        [&row("getppid")["calls"], &row("getppid")["timed"]],
        [10_000, 10_000]
    );
    assert_eq!(row("close")["errors_by_name"], json!({ "EBADF": 1000 }));
    assert_eq!(row("clock_nanosleep")["calls"], 40);
    assert!(number(&row("clock_nanosleep")["mean_ns"]) >= 1_000_000);
}

#[test]
fn agrees_with_strace_on_every_call_and_error() {
    let program = build("known_events.c", &[]);
    let result = with(COUNT).launching(&program.path, STEPS).json();
    assert_counted_the_steps(&result);
    assert!(number(&result["probe_cost"]["syscalls"]["empty_call_ns"]) > 0);

    let row = |entry: &Value| {
        (
            entry["name"].as_str().unwrap().to_owned(),
            [number(&entry["calls"]), number(&entry["errors"])],
        )
    };
    let mut ours: BTreeMap<_, _> = result["syscalls"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect();
    // strace counts calls as they return.
    assert_eq!(ours.remove("exit_group"), Some([2, 0]));

    let mut strace = Command::new("strace");
    let Texts {
        stdout: _,
        stderr: table,
    } = strace
        .args(["-fqc", "-U", "name,calls,errors"])
        .launching(&program.path, STEPS)
        .texts();
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let (name, calls) = (
            words.next().filter(|&word| word != "total")?,
            words.next()?.parse().ok()?,
        );
        Some((
            name.to_owned(),
            [calls, words.next().map_or(0, |word| word.parse().unwrap())],
        ))
    };
    let mut theirs: BTreeMap<_, _> = table.lines().filter_map(row).collect();
    // Under a tracer, SIGCHLD interrupts a sleep. The loader trims a library if its address needs it.
    for name in ["clock_nanosleep", "restart_syscall", "munmap"] {
        ours.remove(name);
        theirs.remove(name);
    }
    assert_eq!(ours, theirs);
}

#[test]
fn counts_every_kind_of_target() {
    let program = build("known_events.c", &[]);
    let start = || program.start(&["wait", "fork", "calls=5000", "sleeps=20"]);
    let (by_pid, in_cgroup) = (start(), start());
    let cgroup = Cgroup::holding(&in_cgroup);
    let (name, link) = with_own_name(&program.path);
    for command in [
        with(COUNT)
            .arg(format!("-p{}", by_pid.pid()))
            .releasing(&by_pid),
        with(COUNT)
            .arg("--cgroup")
            .arg(&cgroup.0)
            .releasing(&in_cgroup),
        with(COUNT).args(["--name", &name]).launching(&link, STEPS),
        through(OWN_PID_NAMESPACE, COUNT)
            .arg("-a")
            .launching(&program.path, STEPS),
    ] {
        assert_counted_the_steps(&command.json());
    }
}

#[test]
fn the_table_has_errors_and_the_probes_cost() {
    let program = build("known_events.c", &[]);
    let Texts {
        stdout: text,
        stderr: _,
    } = with("calls --syscalls --histogram")
        .launching(&program.path, "calls=20000")
        .texts();
    for words in [
        "20,000",
        "EBADF 2,000",
        "Share  getppid",
        "Not timed: exit_group",
        "Probing adds",
    ] {
        assert!(text.contains(words), "{words}\n{text}");
    }
    assert!(
        with("calls")
            .launching("true", "")
            .refusal(2)
            .contains("--syscalls")
    );
}

#[test]
fn the_whole_system_leaves_out_the_profilers_own_calls() {
    let program = build("known_events.c", &[]);
    let calls = |command: &mut Command| -> BTreeMap<String, u64> {
        let result = command.launching(&program.path, "calls=100").json();
        let rows = result["syscalls"].as_array().unwrap().iter();
        // The loader trims a library if its address needs it.
        rows.filter(|row| row["name"] != "munmap")
            .map(|row| (row["name"].to_string(), number(&row["calls"])))
            .collect()
    };
    assert_eq!(
        calls(through(OWN_PID_NAMESPACE, COUNT).arg("-a")),
        calls(&mut with(COUNT))
    );
}

#[test]
fn two_capabilities_are_enough() {
    let program = build("known_events.c", &[]);
    let mut command = through(TWO_CAPABILITIES, COUNT);
    let result = command.launching(&program.path, "calls=100").json();
    let calls = number(&entry(&result["syscalls"], "name", "getppid")["calls"]);
    assert!((calls..=calls + number(&result["skipped"])).contains(&100));
}
