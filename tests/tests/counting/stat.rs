//! `stat`.

use std::{fs, process::Command};

use profiler_tests::{build, profiler_path};
use serde_json::Value;

use crate::{Cgroup, Launch, OWN_PID_NAMESPACE, entry, number, through, with, with_own_name};

const COUNT: &str = "stat --json -e task-clock,faults,cs,syscalls:sys_enter_getppid";
/// Twice over, since it forks.
const STEPS: &str = "fork faults=5000 calls=500 sleeps=20 burn=100";

#[track_caller]
fn count(result: &Value, event: &str) -> u64 {
    number(&entry(&result["counters"], "event", event)["value"])
}

#[track_caller]
fn assert_counted_the_steps(result: &Value) {
    let milliseconds = |name: &str| number(&result[name]["value"]) / 1_000_000;
    let on_cpu = count(result, "task-clock") / 1_000_000;
    let checks = [
        count(result, "syscalls:sys_enter_getppid") == 1000,
        (10_000..10_500).contains(&count(result, "page-faults")),
        count(result, "context-switches") >= 40,
        on_cpu >= 195 && on_cpu <= 2 * milliseconds("elapsed_ns"),
        (milliseconds("user_ns") + milliseconds("system_ns")).abs_diff(on_cpu) <= on_cpu / 4,
        milliseconds("user_ns") >= 100,
    ];
    assert_eq!(checks, [true; 6], "{result:#}");
}

#[test]
fn counts_a_command_and_its_children_as_perf_does() {
    let program = build("known_events.c", &[]);
    let result = with(COUNT).launching(&program.path, STEPS).json();
    assert_counted_the_steps(&result);

    let mut perf = Command::new("perf");
    let perf = perf
        .args(["stat", "-x,", "-e", "page-faults"])
        .launching(&program.path, STEPS);
    let theirs: u64 = perf
        .texts()
        .stderr
        .split(',')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        count(&result, "page-faults").abs_diff(theirs) <= 20,
        "{theirs}: {result:#}"
    );
}

#[test]
fn counting_starts_at_the_exec() {
    let program = build("known_events.c", &[]);
    let events = "stat --json -e syscalls:sys_e*_execve";
    let result = with(events).launching(&program.path, "").json();
    assert_eq!(count(&result, "syscalls:sys_enter_execve"), 0);
    assert_eq!(count(&result, "syscalls:sys_exit_execve"), 1);
}

#[test]
fn counts_every_kind_of_target() {
    let program = build("known_events.c", &[]);
    let waiting = format!("wait {STEPS}");
    let waiting: Vec<&str> = waiting.split(' ').collect();

    let process = program.start(&waiting);
    assert_counted_the_steps(
        &with(COUNT)
            .arg(format!("-p{}", process.pid()))
            .releasing(&process)
            .json(),
    );

    let process = program.start(&waiting);
    let cgroup = Cgroup::holding(&process);
    assert_counted_the_steps(
        &with(COUNT)
            .arg("--cgroup")
            .arg(&cgroup.0)
            .releasing(&process)
            .json(),
    );

    let (name, link) = with_own_name(&program.path);
    let script = format!(
        "{} calls=77; {} {STEPS}",
        program.path.display(),
        link.display()
    );
    assert_counted_the_steps(
        &with(COUNT)
            .args(["--name", &name, "--", "sh", "-c", &script])
            .json(),
    );

    assert_counted_the_steps(
        &through(OWN_PID_NAMESPACE, COUNT)
            .arg("-a")
            .launching(&program.path, STEPS)
            .json(),
    );
}

#[test]
fn a_process_that_never_leaves_the_cpu_is_counted_for_the_duration() {
    let program = build("known_events.c", &[]);
    let process = program.start(&["wait", "burn=60000"]);
    fs::write(format!("/proc/{}/fd/0", process.pid()), "\n").unwrap();
    let result = with("stat --json -d 200ms -r 2")
        .arg(format!("-p{}", process.pid()))
        .json();
    let (on_cpu, elapsed) = (
        count(&result, "task-clock"),
        number(&result["elapsed_ns"]["value"]),
    );
    assert!(
        elapsed >= 200_000_000 && (1_000_000..=elapsed).contains(&on_cpu),
        "{result:#}"
    );
    assert_eq!(result["runs"], 2);
}

#[test]
fn repeats_and_keeps_the_commands_status() {
    let program = build("known_events.c", &[]);
    let result = with("stat --json -r 3 -e faults")
        .launching(&program.path, "faults=2000")
        .json();
    let faults = entry(&result["counters"], "event", "page-faults");
    let runs: Vec<u64> = faults["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(number)
        .collect();
    assert!(
        runs.len() == 3 && runs.iter().all(|count| (2000..2300).contains(count)),
        "{faults}"
    );
    assert!(faults["stddev"].as_f64().unwrap() < 20.0);

    assert!(
        with("stat -r 2")
            .launching("false", "")
            .refusal(1)
            .contains("failed in 1")
    );
    assert!(
        with("stat")
            .launching("/no/such/program", "")
            .refusal(127)
            .contains("not found")
    );
    assert!(
        with("stat -r 2 -d 1")
            .launching("true", "")
            .refusal(2)
            .contains("-r repeats")
    );
}

#[test]
fn a_missing_counter_has_no_value() {
    let has_cycles = with("list hardware")
        .texts()
        .stdout
        .lines()
        .any(|line| line.starts_with("cycles"));
    let result = with("stat --json").launching("true", "").json();
    let cycles = entry(&result["counters"], "event", "cycles");
    assert_eq!(
        cycles["missing"] == "not supported",
        !has_cycles,
        "{cycles}"
    );
    assert_eq!(
        cycles["missing"].is_null(),
        cycles["value"].is_u64(),
        "{cycles}"
    );
}

#[test]
fn needs_no_root_for_a_command() {
    let program = build("known_events.c", &[]);
    let copy = program.folder.path().join("profiler");
    // By another process: a file that one of our threads had open for writing could not be run.
    Command::new("cp").arg(profiler_path()).arg(&copy).texts();
    let mut command = Command::new("setpriv");
    command
        .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
        .arg(copy);
    command
        .env_clear()
        .args(["stat", "--json", "-e", "faults,cs"]);
    let result = command
        .launching(&program.path, "faults=3000 burn=20")
        .json();

    let [faults, switches] = [0, 1].map(|index| &result["counters"][index]);
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let paranoia: i32 = paranoia.trim().parse().unwrap();
    assert_eq!(
        switches["missing"] == "not permitted",
        paranoia >= 2,
        "{result:#}"
    );
    // Only some distributions' kernels know a level above 2.
    if paranoia <= 2 || faults["missing"].is_null() {
        assert_eq!(faults["event"] == "page-faults:u", paranoia >= 2);
        assert!(
            (3000..3300).contains(&number(&faults["value"])),
            "{result:#}"
        );
    }
    assert!(
        number(&result["user_ns"]["value"]) + number(&result["system_ns"]["value"]) >= 20_000_000
    );
}

#[test]
fn counts_a_command_that_runs_as_the_user_of_sudo() {
    let program = build("known_events.c", &[]);
    let mut command = with(COUNT);
    command.envs([
        ("SUDO_UID", "65534"),
        ("SUDO_GID", "65534"),
        ("SUDO_USER", "nobody"),
    ]);
    assert_counted_the_steps(&command.launching(&program.path, STEPS).json());
}

#[test]
fn an_outputs_name_can_ask_for_json() {
    let folder = profiler_tests::scratch();
    let mut command = with("stat -o counts.json");
    command.current_dir(&folder).launching("true", "").texts();
    let text = fs::read(folder.path().join("counts.json")).unwrap();
    let result: Value = serde_json::from_slice(&text).unwrap();
    assert!(count(&result, "page-faults") > 0);
}
