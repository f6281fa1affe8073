//! Process trees: `--subprocesses`, the warning without it, and titles.

use std::process::Command;

use profiler_tests::{Build, Recorder, Running, Truth, build, profiler, scratch};
use serde_json::Value;

const PADDING: &str = "secret-and-room-for-a-title";

fn truth() -> Truth {
    Truth::c().work("main;work;step").timed_in("work")
}

fn server() -> (Build, Running) {
    let program = build("daemon.c", &[]);
    let running = program.start(&["serve", "400", PADDING]);
    (program, running)
}

/// Flags that attach to the server for as long as it takes to do its work once.
fn while_it_works(server: &Running) -> Vec<String> {
    let pid = server.pid();
    let script = format!("echo > /proc/{pid}/fd/0; head -n 1 /proc/{pid}/fd/1 > /dev/null");
    let words = ["-p", &pid.to_string(), "--", "sh", "-c", &script];
    words.map(str::to_owned).into()
}

fn json(command: &mut Command) -> (Value, String) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    let parsed = serde_json::from_slice(&output.stdout);
    (parsed.unwrap_or_else(|_| panic!("{stderr}")), stderr)
}

#[test]
fn running_descendants_are_added_or_else_mentioned() {
    let (_program, server) = server();
    let without = Recorder::new().args(while_it_works(&server)).finish();
    without.folded.assert_none(|stack| stack.has("work"));
    without.assert_says("Add --subprocesses");
    let left_out = without.figure("/diagnostics/left_out_cpu_ms");
    assert!((370..450).contains(&left_out), "{left_out}");

    let with = Recorder::new().args(["--subprocesses"]);
    let with = with.args(while_it_works(&server)).finish();
    with.folded.assert_true_stacks(&truth());
    assert!(with.folded.total() > 320, "{}", with.stderr);
    assert!(!with.stderr.contains("--subprocesses"), "{}", with.stderr);

    let idle = Recorder::new().attach(server.pid(), "100ms");
    assert!(!idle.stderr.contains("--subprocesses"), "{}", idle.stderr);
}

#[test]
fn the_counting_commands_do_the_same() {
    let (program, server) = server();
    let function = format!("{}:work", program.path.display());
    let calls = |flags: &[&str]| {
        let mut command = profiler();
        command.args(["calls", "--json", "--function", &function]);
        json(command.args(flags).args(while_it_works(&server)))
    };
    assert_eq!(calls(&["--subprocesses"]).0["functions"][0]["calls"], 1);
    assert!(calls(&[]).1.contains("Add --subprocesses"));

    let mut stat = profiler();
    stat.args(["stat", "--json", "--subprocesses", "--"]);
    let (counted, _) = json(stat.arg(&program.path).args(["detach", "300", PADDING]));
    let nanoseconds = |key: &str| counted[key]["value"].as_f64().expect(key);
    assert!(
        nanoseconds("user_ns") + nanoseconds("system_ns") > 0.29e9,
        "{counted}"
    );
}

#[test]
fn a_launched_daemon_is_followed_to_its_end_and_keeps_its_status() {
    let program = build("daemon.c", &["-g"]);
    let recorder = Recorder::new()
        .args(["--subprocesses", "--"])
        .args([&program.path]);
    let recording = recorder.args(["detach", "400", PADDING]).finish_anyhow();
    assert_eq!(recording.output.status.code(), Some(7));
    let worked = recording.folded.count(|stack| stack.has("work"));
    assert!(worked > 320, "{}", recording.stderr);
    assert!(
        !recording.stderr.contains("running"),
        "{}",
        recording.stderr
    );
}

#[test]
fn titles_are_saved_and_arguments_are_not() {
    let ((_program, server), folder) = (server(), scratch());
    let saved = folder.path().join("saved.pb.gz");
    let recorder = Recorder::new().args(["--subprocesses", "--split", "title", "-o"]);
    let folded = recorder
        .args([&saved])
        .args(while_it_works(&server))
        .finish()
        .folded;
    folded.assert_all(|stack| stack.process() == "daemon: writer");

    let (report, _) = json(
        profiler()
            .args(["report", "--by", "title", "-f", "json"])
            .arg(&saved),
    );
    assert_eq!(report["rows"][0]["name"], "daemon: writer");
    assert_eq!(report["rows"][0]["self"]["weight"], folded.total());

    let shares = build("shares.c", &[]);
    let plain = Recorder::new().args(["--split", "title"]);
    let folded = plain.launch(&shares.path, &["200", PADDING]).folded;
    folded.assert_none(|stack| stack.process() != "shares");
}
