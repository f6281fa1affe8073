//! Sampling on other events, and `list`.

use std::process::Command;

use profiler_tests::{Recorder, Recording, Truth, build, profiler_path};

use crate::{Launch, entry, with};

fn record(flags: &str, steps: &[&str]) -> Recording {
    let program = build("known_events.c", &[]);
    let recording = Recorder::new()
        .args(flags.split(' '))
        .launch(&program.path, steps);
    assert_eq!(recording.figure("/lost"), 0, "{}", recording.stderr);
    recording
}

#[test]
fn every_page_fault_is_in_the_function_that_caused_it() {
    // The sleeps let the unwind tables reach the kernel, and the ring drain, on a busy machine.
    let steps = ["faults=1", "sleeps=100", "faults=5000"];
    let faults = record("-e page-faults", &steps)
        .folded
        .only(|stack| stack.has("touch_pages"));
    assert!(
        (5001..5010).contains(&faults.total()),
        "{}",
        faults.heaviest()
    );
    faults.assert_true_stacks(&Truth::c().work("main;touch_pages").aside("touch_pages;..."));
}

#[test]
fn samples_times_the_period_is_the_number_of_events() {
    let recording = record("-e faults -c 50", &["faults=50000"]);
    let faults = recording.folded.count(|stack| stack.has("touch_pages"));
    // The period runs on each CPU, through other processes' faults too.
    assert!(faults.abs_diff(50_000) <= 1000, "{faults}");
    assert_eq!(recording.figure("/samples") * 50, recording.folded.total());
}

#[test]
fn modifiers_keep_to_one_mode() {
    let program = build("stacks.c", &[]);
    let sampled = |event| {
        let recorder = Recorder::new().args(["-e", event, "-F", "1999"]);
        recorder
            .launch(&program.path, &["system_calls", "300"])
            .folded
    };
    for event in ["cpu-clock:k", "cpu-clock:kP"] {
        let folded = sampled(event);
        folded.assert_all(|stack| stack.has_kernel_half());
        folded.assert_true_stacks(&profiler_tests::known::system_calls());
    }
    let faults = record("-e faults:u", &["faults=300"]).folded;
    faults.assert_all(|stack| !stack.has_kernel_half());
}

#[test]
fn tracepoints_need_no_mount_and_leave_none() {
    let script =
        r#"umount -a -t tracefs; "$0" list sched_switch; ! grep tracefs /proc/self/mounts"#;
    let mut command = Command::new("unshare");
    command
        .args(["-m", "sh", "-c", script])
        .arg(profiler_path());
    assert!(command.texts().stdout.contains("sched:sched_switch"));
}

#[test]
fn wrong_events_and_rates_are_explained() {
    for (flags, words) in [
        ("-e page-fault", "Did you mean `page-faults`?"),
        ("-e sched:sched_swich", "Did you mean `sched:sched_switch`?"),
        ("-e sched_switch", "Did you mean `sched:sched_switch`?"),
        ("-e sched:../../x", "there is no event"),
        ("-e faults -c 10 -F 99", "-c and -F"),
        (
            "-e sched:sched_switch -F 99",
            "a tracepoint has no frequency",
        ),
        ("-e faults,cs", "one event"),
        ("-e cs:u", "only in the kernel"),
        ("-e sched:sched_switch:k", "no modifier"),
        ("-e faults:H", "the modifiers are"),
        ("-c 100", "nanoseconds"),
    ] {
        let message = with(flags)
            .args(["-o", "/dev/null", "-f", "folded"])
            .launching("true", "")
            .refusal(2);
        assert!(message.contains(words), "{flags}: {message}");
    }
}

#[test]
fn list_shows_the_events_that_open() {
    let events = with("list --json").json();
    assert_eq!(
        entry(&events, "name", "page-faults")["aliases"][0],
        "faults"
    );
    assert_eq!(
        entry(&events, "name", "sched:sched_switch")["kind"],
        "tracepoint"
    );

    let mut sample = with("-e cycles -o /dev/null -f folded");
    sample.launching("true", "");
    if events
        .as_array()
        .unwrap()
        .iter()
        .any(|event| event["name"] == "cycles")
    {
        sample.texts();
    } else {
        let message = sample.refusal(125);
        assert!(
            message.contains("no counter") && message.contains("cpu-clock"),
            "{message}"
        );
    }

    let software = with("list software").texts().stdout;
    assert!(
        software.contains("cpu-clock") && !software.contains(':'),
        "{software}"
    );
    assert!(
        with("list nothing-like-it")
            .output()
            .unwrap()
            .stdout
            .is_empty()
    );
}
