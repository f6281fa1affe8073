//! `calls --function kernel:PATTERN` beside ftrace.

use std::{collections::BTreeMap, process::Command};

use serde_json::Value;

use crate::{
    counting::count,
    machine::{outcome, require_guest},
};

/// The function that reads a pipe has a new name from Linux 6.15.
const PATTERNS: [&str; 3] = ["*pipe_read", "do_pipe2", "hrtimer_nanosleep"];

/// Runs the workload under ftrace's function tracer, and returns the trace. Debian's kernels have no
/// function profile, which would add up the same calls.
fn ftrace() -> String {
    require_guest();
    let script = format!(
        "set -ef; mkdir -p tracefs; mount -t tracefs none tracefs; cd tracefs
         echo {} > set_ftrace_filter; echo function > current_tracer
         sh -c 'echo $$ > set_ftrace_pid; echo > trace; exec call_graph kernel'
         echo 0 > tracing_on; cat trace; echo nop > current_tracer; echo 1 > tracing_on
         echo > set_ftrace_filter; echo > set_ftrace_pid; cd ..; umount tracefs",
        PATTERNS.join(" ")
    );
    let (status, text) = outcome(Command::new("sh").args(["-c", &script]));
    assert_eq!(status, Some(0), "{text}");
    text
}

#[test]
fn counts_and_callers_are_those_of_ftrace() {
    let mut theirs: BTreeMap<(String, String), u64> = BTreeMap::new();
    for line in ftrace().lines().filter(|line| !line.starts_with('#')) {
        let (callee, caller) = line
            .rsplit(": ")
            .next()
            .and_then(|call| call.split_once(" <-"))
            .expect(line);
        *theirs.entry((callee.into(), caller.into())).or_default() += 1;
    }
    assert_eq!(theirs.values().sum::<u64>(), 80 + 40 + 10, "{theirs:?}");

    let flags = PATTERNS
        .map(|pattern| format!("--function kernel:{pattern}"))
        .join(" ");
    let line = format!("{flags} --callers -e context-switches -- call_graph kernel");
    let result = count("calls", &line, Some("on_kernel_probe"));
    let mut ours = BTreeMap::new();
    let rows = result["functions"].as_array().expect("rows");
    for row in rows.iter().filter(|row| row["calls"].is_u64()) {
        assert_eq!(row["calls"], row["timed"], "{row}");
        for caller in row["callers"].as_array().expect("callers") {
            let name = |row: &Value| row["name"].as_str().expect("a name").to_owned();
            ours.insert(
                (name(row), name(caller)),
                caller["calls"].as_u64().expect("calls"),
            );
        }
    }
    assert_eq!(ours, theirs);

    let sleeps = rows
        .iter()
        .find(|row| row["name"] == "hrtimer_nanosleep")
        .expect("a row");
    let asleep = sleeps["total_ns"].as_u64();
    assert!(
        (Some(10 * 20_000_000)..result["elapsed_ns"].as_u64()).contains(&asleep),
        "{result}"
    );
    assert!(result["probe_cost"]["functions"]["per_call_ns"].as_u64() > Some(0));
    assert!(
        sleeps["events"]["context-switches"].as_u64() > Some(0),
        "{result}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn only_the_targets_calls_count() {
    let line = "--function kernel:do_pipe2 --name nobody -- call_graph kernel";
    let result = count("calls", line, None);
    assert_eq!(
        crate::counting::figure(&result, ["functions", "name", "do_pipe2", "calls"]),
        0
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn says_why_nothing_can_be_probed() {
    require_guest();
    for (pattern, words) in [
        ("kernel:vfs_raed", "Did you mean `vfs_read`?"),
        ("kernel:kprobe_dispatcher", "allows no probe"),
        ("kernel:*", "the most is 250"),
    ] {
        let (status, text) = outcome(profiler_tests::profiler().args([
            "calls",
            "--function",
            pattern,
            "--",
            "true",
        ]));
        assert!(status == Some(125) && text.contains(words), "{text}");
    }
}
