//! Events from sysfs, and `--topdown`. The machine's PMUs are replaced, in a mount namespace, by
//! written ones whose events are really software events, so that their counts are known.

use std::{fs, process::Command};

use profiler_tests::{Recorder, build, profiler_path, scratch};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Launch, entry, number};

/// Software event 2 is page faults, 5 is the minor ones, 6 the major ones, and 0 is a clock.
const DEVICES: &str = "
    cpu/type 1
    cpu/format/low config:0
    cpu/format/high config:1-2
    cpu/events/slots high=1
    cpu/events/topdown-retiring high=1
    cpu/events/topdown-bad-spec config=7
    cpu/events/topdown-fe-bound high=2,low
    cpu/events/topdown-be-bound high=1
    cpu/events/topdown-be-bound.scale 2
    cpu/events/touched high=1
    cpu/events/touched.scale 0.5
    cpu/events/touched.unit halves
    meter_0/type 1
    meter_0/cpumask 0
    meter_0/events/switches config=3";

struct Machine(TempDir);

impl Machine {
    /// Each line is a file's path, a space, and what it holds.
    fn with(files: &str) -> Self {
        let top = scratch();
        for (path, text) in files.lines().filter_map(|line| line.trim().split_once(' ')) {
            let path = top.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Self(top)
    }

    fn profiler(&self, words: &str) -> Command {
        let script = r#"mount --bind "$0" /sys/bus/event_source/devices && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["-m", "sh", "-c", script]).arg(self.0.path());
        command.arg(profiler_path()).args(words.split_whitespace());
        command
    }
}

fn counter<'a>(result: &'a Value, event: &str) -> &'a Value {
    entry(&result["counters"], "event", event)
}

#[test]
fn events_are_counted_by_their_names_and_by_their_terms() {
    let (machine, program) = (Machine::with(DEVICES), build("known_events.c", &[]));
    let events = "faults,cpu/high=2,low/,touched,cpu/high=1/u,faults:u,meter/switches/";
    let words = format!("stat --json -e {events}");
    let result = (machine.profiler(&words))
        .launching(&program.path, "faults=3000")
        .json();
    let value = |event| &counter(&result, event)["value"];
    let faults = number(value("page-faults"));
    assert!((3000..=faults).contains(&number(value("cpu/high=2,low/"))));
    assert_eq!(value("cpu/high=1/u"), value("page-faults:u"));
    assert_eq!(value("cpu/touched/").as_f64(), Some(faults as f64 / 2.0));
    assert_eq!(counter(&result, "cpu/touched/")["unit"], "halves");
    let shared = counter(&result, "meter_0/switches/");
    assert!(shared["whole_machine"] == true && shared["value"].is_u64());

    let mut calls = machine.profiler("calls --function touch_pages -e meter/switches/");
    let message = calls.launching(&program.path, "faults=1").refusal(2);
    assert!(message.contains("whole machine"), "{message}");

    let listed = machine.profiler("list pmu --json").json();
    assert_eq!(entry(&listed, "name", "cpu/touched/")["kind"], "pmu");
    assert_eq!(listed.as_array().unwrap().len(), 7);
}

#[test]
fn an_event_from_sysfs_is_sampled() {
    let (machine, program) = (Machine::with(DEVICES), build("known_events.c", &[]));
    let recorder = Recorder::through(machine.profiler("-e cpu/high=1,low=0/u"));
    let recording = recorder.launch(&program.path, &["faults=300"]);
    let faults = recording.folded.count(|stack| stack.has("touch_pages"));
    assert!((300..310).contains(&faults), "{faults}");
    for (event, words) in [
        ("meter/switches/", "whole machine"),
        ("cpu/hihg=1/", "Its terms are high, low"),
        ("gpu/x/", "It has cpu, meter_0"),
        ("tuched", "Did you mean `touched`?"),
    ] {
        let mut command = machine.profiler(&format!("-e {event} -o /dev/null -f folded"));
        let message = command.launching("true", "").refusal(2);
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn topdown_shares_out_a_group_of_counters_or_says_what_is_missing() {
    let (machine, program) = (Machine::with(DEVICES), build("known_events.c", &[]));
    let running = program.start(&["wait", "faults=20000"]);
    let attached = format!(
        "stat --json --topdown -e meter/switches/ -p {}",
        running.pid()
    );
    for result in [
        (machine.profiler("stat --json --topdown"))
            .launching(&program.path, "faults=20000")
            .json(),
        machine.profiler(&attached).releasing(&running).json(),
    ] {
        let parts = [
            "retiring",
            "bad_speculation",
            "front_end_bound",
            "back_end_bound",
        ];
        let share = |part| result["topdown"][0][part]["value"].as_f64().map(f64::round);
        assert_eq!(
            parts.map(share),
            [25.0, 0.0, 25.0, 50.0].map(Some),
            "{result:#}"
        );
    }
    let mut text = machine.profiler("stat --topdown --interval 1m");
    let text = text.launching(&program.path, "faults=20000").texts().stdout;
    assert_eq!(text.matches("back-end bound").count(), 2, "{text}");

    let lacking = Machine::with(&DEVICES.replace("topdown-fe-bound", "other"));
    let message = (lacking.profiler("stat --topdown"))
        .launching("true", "")
        .refusal(125);
    assert!(message.contains("needs topdown-fe-bound"), "{message}");
}
