//! Counts are exact while threads preempt one another, or else the result says what was lost.

use std::{os::unix::process::CommandExt, process::Stdio};

use profiler_tests::{Recorder, Truth, profiler};
use serde_json::Value;

use crate::{
    counting::{count, figure},
    machine::{Setting, require_guest},
};

/// Those of `workloads/contended.c`.
const THREADS: u64 = 6;

#[test]
fn each_function_has_its_own_calls() {
    let line = "--function called_* -- contended functions 300";
    let result = count("calls", line, None);
    for (name, each_round) in [("called_thrice", 3), ("called_once", 1)] {
        for field in ["calls", "timed"] {
            let found = figure(&result, ["functions", "name", name, field]);
            assert_eq!(found, THREADS * 300 * each_round, "{field} of {name}");
        }
    }
    assert_eq!(result["skipped"], 0);
}

#[test]
fn every_system_call_and_error_is_counted() {
    let result = count("calls", "--syscalls -- contended syscalls 3000", None);
    for [name, field] in [
        ["getppid", "calls"],
        ["getppid", "timed"],
        ["fchdir", "calls"],
        ["fchdir", "errors"],
    ] {
        let found = figure(&result, ["syscalls", "name", name, field]);
        assert_eq!(found, THREADS * 3000, "{field} of {name}");
    }
    assert_eq!(result["skipped"], 0);
}

#[test]
fn every_child_is_followed() {
    let result = count("calls", "--syscalls -- contended forks 30", None);
    let of = |name, field| figure(&result, ["syscalls", "name", name, field]);
    assert_eq!(of("getppid", "calls"), THREADS * 30);
    assert_eq!(of("exit_group", "timed"), 0);

    const EVENT: &str = "syscalls:sys_enter_getppid";
    let line = format!("-e {EVENT} --name contended -- contended forks 30");
    let result = count("stat", &line, None);
    let found = figure(&result, ["counters", "event", EVENT, "value"]);
    assert_eq!(found, THREADS * 30);
}

/// Without `CAP_SYS_ADMIN` tracefs cannot be mounted, which leaves only the raw tracepoints.
#[test]
#[expect(unsafe_code, reason = "the guest has no setpriv that drops it")]
fn calls_that_the_kernel_skips_are_reported() {
    const CAP_SYS_ADMIN: libc::c_ulong = 21;
    let _usual = Setting::kernel("perf_event_paranoid", "2");
    let mut command = profiler();
    command.args("calls --syscalls --json -- contended syscalls 3000".split(' '));
    // SAFETY: one system call, with plain numbers.
    unsafe {
        command.pre_exec(|| match libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_ADMIN) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    let output = command.stderr(Stdio::inherit()).output().expect("it runs");
    let result: Value = serde_json::from_slice(&output.stdout).expect("JSON");
    let calls = |name| figure(&result, ["syscalls", "name", name, "calls"]);
    let missing = 2 * THREADS * 3000 - calls("getppid") - calls("fchdir");
    let skipped = result["skipped"].as_u64().expect("a count");
    println!("{missing} missing, {skipped} skipped");
    assert!(missing <= skipped);
    let warnings = result["warnings"].to_string();
    assert_eq!(warnings.contains("sudo"), skipped > 0, "{warnings}");
}

#[test]
fn samples_that_the_kernel_skips_are_reported() {
    require_guest();
    let recording = Recorder::new()
        .args(["-e", "syscalls:sys_enter_getppid", "-c", "1"])
        .launch("contended", &["syscalls", "500"]);
    let [samples, lost, skipped] =
        ["/samples", "/lost", "/diagnostics/lost/skipped"].map(|path| recording.figure(path));
    println!("{samples} samples, {skipped} skipped");
    assert_eq!(samples + lost, THREADS * 500);
    assert_eq!(recording.stderr.contains("skipped"), skipped > 0);
    let whole = recording.folded.only(|stack| !stack.is_truncated());
    whole.assert_true_stacks(&Truth::c().thread("syscalls;getppid"));
}
