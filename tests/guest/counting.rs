//! The programs of `stat` and `calls` load on this kernel, and count rightly.

use profiler_tests::profiler;
use serde_json::Value;

use crate::{machine::require_guest, verifier::assert_within_budget};

/// Runs a line of arguments, checks that it loaded `program`, and returns its result.
#[track_caller]
pub fn count(subcommand: &str, rest: &str, program: Option<&str>) -> Value {
    require_guest();
    let mut command = profiler();
    let output = command
        .args([subcommand, "-v", "--json"])
        .args(rest.split(' '))
        .output();
    let output = output.expect("it runs");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    if let Some(program) = program {
        assert_within_budget(&stderr, program);
    }
    serde_json::from_slice(&output.stdout).expect("JSON")
}

/// The `field` of the row of `table` whose `key` is `name`.
#[track_caller]
pub fn figure(result: &Value, [table, key, name, field]: [&str; 4]) -> u64 {
    let row = result[table]
        .as_array()
        .and_then(|rows| rows.iter().find(|row| row[key] == name));
    let figure = row.and_then(|row| row[field].as_u64());
    figure.unwrap_or_else(|| panic!("no {field} of {name} in {result}"))
}

#[test]
fn calls_of_a_function() {
    let result = count(
        "calls",
        "--function counted -- hardened calls 200",
        Some("on_exec"),
    );
    for field in ["calls", "timed"] {
        assert_eq!(
            figure(&result, ["functions", "name", "counted", field]),
            200
        );
    }
}

#[test]
fn callers_and_events_of_a_function() {
    let line = "--function faults_* --callers -e page-faults -- call_graph faults";
    let result = count("calls", line, Some("on_switch"));
    let rows = result["functions"].as_array().expect("rows");
    let row = rows
        .iter()
        .find(|row| row["name"] == "faults_100")
        .expect("a row");
    for (caller, calls) in [
        ("faults_200", 10),
        ("faults_40_then_jumps", 10),
        ("abandoned", 10),
    ] {
        assert_eq!(figure(row, ["callers", "name", caller, "calls"]), calls);
    }
    let faults = row["self_events"]["page-faults"].as_u64().expect("a count");
    assert!((3000..=3030).contains(&faults), "{row}");
}

#[test]
fn lines_of_a_function() {
    let result = count("calls", "--lines leaf -- call_graph graph", None);
    assert_eq!(result["lines"][0]["lines"][0]["count"], 130, "{result}");
}

/// QEMU counts instructions only with `-icount`, so this has a guest of its own.
#[cfg(target_arch = "aarch64")]
#[test]
#[ignore = "it is for the guest arm64-icount"]
fn instructions_of_a_function() {
    let line = "--function count_down -e instructions:u -- call_graph instructions";
    let result = count("calls", line, None);
    let counted = result["functions"][0]["events"]["instructions:u"].as_f64();
    let probes = result["probe_cost"]["functions"]["empty_call_events"]["instructions:u"].as_f64();
    let each = counted.expect("a count") / 50.0 - probes.expect("a cost");
    assert!((97_000.0..103_000.0).contains(&each), "{each}: {result}");
}

#[test]
fn system_calls() {
    let result = count("calls", "--syscalls -- shapes calls 200", Some("on_free"));
    assert_eq!(
        figure(&result, ["syscalls", "name", "getppid", "calls"]),
        200
    );
}

#[test]
fn events_of_a_command_and_of_a_name() {
    const EVENT: &str = "syscalls:sys_enter_getppid";
    for (target, program) in [("", None), (" --name shapes", Some("on_switch"))] {
        let result = count(
            "stat",
            &format!("-e {EVENT},task-clock{target} -- shapes calls 200"),
            program,
        );
        assert_eq!(figure(&result, ["counters", "event", EVENT, "value"]), 200);
    }
}

/// The emulated counter runs at 1 GHz.
#[cfg(target_arch = "aarch64")]
#[test]
fn cycles_follow_cpu_time() {
    let result = count("stat", "-e cycles -- shapes chain 500", None);
    let cycles = figure(&result, ["counters", "event", "cycles", "value"]);
    let time = |mode: &str| result[mode]["value"].as_u64().expect("a time");
    let per_nanosecond = cycles as f64 / (time("user_ns") + time("system_ns")) as f64;
    assert!((0.7..1.3).contains(&per_nanosecond), "{result}");
}

/// `cpu_cycles` is the name in sysfs. The emulated PMU has none of the events for slots.
#[cfg(target_arch = "aarch64")]
#[test]
fn an_event_from_sysfs_counts_as_the_generic_one_does() {
    let result = count("stat", "-e cycles,cpu_cycles -- shapes chain 500", None);
    let [generic, described] = [0, 1].map(|index| result["counters"][index]["value"].as_f64());
    let ratio = described.expect("a count") / generic.expect("a count");
    assert!((0.8..1.25).contains(&ratio), "{result}");

    let output = profiler()
        .args(["stat", "--topdown", "--", "true"])
        .output();
    let stderr = String::from_utf8(output.expect("it runs").stderr).expect("text");
    assert!(stderr.contains("--topdown needs op_retired"), "{stderr}");
}
