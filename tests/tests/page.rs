//! The HTML page and the SVG, in Chromium. This records the profiles, and the tests are those in
//! `tests/viewer`, which share one browser.

use std::{path::Path, process::Command};

use profiler_tests::{build, profiler, profiler_path, require_root, scratch, source};

#[track_caller]
fn run(command: &mut Command, folder: &Path) {
    let output = command.current_dir(folder).output();
    let output = output.unwrap_or_else(|error| panic!("CANNOT RUN: {command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|all| String::from_utf8_lossy(all));
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
}

#[test]
fn the_page_works_in_a_browser_and_agrees_with_report() {
    require_root();
    let scratch = scratch();
    let folder = scratch.path();
    let record = |flags: &str, program: &Path| {
        run(profiler().args(flags.split(' ')).arg(program), folder);
    };
    let hot_line = build("hot_line.c", &["-g"]);
    record("-F 999 -o cpu.html -o cpu.pb.gz --", &hot_line.path);
    record(
        "-F 999 --rotate 1s -o period-%t.pb.gz --",
        &build("phases.c", &[]).path,
    );
    record(
        "--wall -o wall.html -o wall.pb.gz --",
        &build("one_waits.c", &["-g"]).path,
    );
    record(
        "-o script.html -o script.pb.gz -- /usr/bin/python3",
        &source("hot_line.py"),
    );
    let mut heap = profiler();
    heap.args("--alloc -c 1 -o alloc.html -o alloc.pb.gz --".split(' '));
    run(heap.arg(&build("heap.c", &[]).path).arg("peak"), folder);
    let go = build("self_profiling.go", &[]);
    run(Command::new(&go.path).args(["go.cpu", "go.heap"]), folder);

    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("viewer/tests.js");
    let mut node = Command::new("node");
    run(node.arg(tests).env("PROFILER_BIN", profiler_path()), folder);
}
