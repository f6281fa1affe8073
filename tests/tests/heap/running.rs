//! Running processes, whose allocators are probed. Each has private copies of its libraries.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use profiler_tests::{Build, Running, build, profiler_path};

use super::*;

/// Starts a workload with copies of the C library and of `allocator`, which may be "".
fn start(program: &Build, allocator: &str, args: &[&str]) -> Running {
    let installed = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    for library in ["libc.so.6", allocator]
        .into_iter()
        .filter(|name| !name.is_empty())
    {
        let copy = program.folder.path().join(library);
        let copied = fs::copy(Path::new(&installed).join(library), copy);
        copied.unwrap_or_else(|error| panic!("CANNOT RUN: {library}: {error}"));
    }
    let mut command = Command::new(&program.path);
    command.env("LD_LIBRARY_PATH", program.folder.path());
    Running::start(command.env("LD_PRELOAD", allocator).args(args))
}

/// Lets a waiting target run to its end, once sampling has begun. The profiler's own command only
/// starts then, and it is what gives the word.
fn record(recorder: Recorder, target: &mut Running) -> Recording {
    let mut recorder = recorder.args(["--force", "-p", &target.pid().to_string()]);
    let input = target.child.stdin.take().unwrap();
    recorder.command.stdin(Stdio::from(input));
    let wait = format!("tail -s 0.01 --pid {} -f /dev/null", target.pid());
    let script = format!("printf '\\n\\n' >&0; exec {wait}");
    let mut recorder = recorder.args(["--", "sh", "-c", &script]);
    recorder.start();
    assert!(target.child.wait().unwrap().success());
    recorder.finish()
}

#[test]
fn the_whole_family_is_exact_with_each_allocator() {
    let (c, cpp) = (build("heap.c", &[]), build("operators.cpp", &[]));
    for (allocator, mode) in [
        ("", "--alloc"),
        ("", "--leaks"),
        (JEMALLOC, "--leaks"),
        (TCMALLOC, "--leaks"),
    ] {
        let mut target = start(&c, allocator, &["family", "wait"]);
        let recording = record(exact(mode), &mut target);
        assert_exact(&recording, mode, FAMILY);
        assert!(
            !recording.stderr.contains("missing"),
            "{}",
            recording.stderr
        );
        let mut target = start(&cpp, allocator, &["wait"]);
        assert_exact(&record(exact(mode), &mut target), mode, OPERATORS);
    }
}

#[test]
fn static_programs_are_exact_under_glibc_and_musl() {
    for compiler in ["gcc", "musl-gcc"] {
        let program = Build::with(compiler, "heap.c", &["-static"]);
        let mut target = program.start(&["family", "wait"]);
        let recording = record(exact("--leaks"), &mut target);
        assert_exact(&recording, "--leaks", FAMILY);
        let as_leaf = recording.folded.count(|stack| stack.leaf() == "by_malloc");
        assert_eq!(as_leaf, 101);
    }
}

#[test]
fn a_python_leak_is_under_its_script_frames() {
    let mut python = build("heap.c", &[]);
    python.path = "/usr/bin/python3".into();
    let script = "import os\n\
        def hoard(): return bytes(1_000_000)\n\
        def serve(): return hoard()\n\
        os.write(1, b'ready\\n'); os.read(0, 1); kept = serve(); os._exit(0)";
    let mut target = start(&python, "", &["-S", "-c", script]);
    let recording = record(exact("--leaks"), &mut target);
    let leaked = recording.folded.count(|stack| {
        let frames = stack.script_frames();
        let functions = frames.iter().filter_map(|frame| frame.split(' ').next());
        functions.eq(["<module>", "serve", "hoard"])
    });
    // A `bytes` has a header of 32 bytes, and a zero at its end.
    assert_eq!(leaked, 1_000_033, "{}", recording.folded.heaviest());
}

#[test]
fn a_child_that_is_forked_later_is_reported_as_unseen() {
    let mut python = build("heap.c", &[]);
    python.path = "/usr/bin/python3".into();
    let script = "import os\n\
        os.write(1, b'ready\\n'); os.read(0, 1); kept = bytes(1_000_000)\n\
        if os.fork(): os.wait()\n\
        os._exit(0)";
    let mut target = start(&python, "", &["-S", "-c", script]);
    let recording = record(exact("--leaks"), &mut target);
    recording.assert_says("The heap of python3");
    recording.assert_says("began during the recording");
}

#[test]
fn a_bystanders_forks_are_not_reported_as_unseen() {
    let program = Build::with("gcc", "heap.c", &["-static"]);
    let name = program.path.file_name().unwrap().to_str().unwrap();
    let script = format!(
        "(echo | {} forever wait &) | grep -q ready; exec \"$0\" \"$@\"",
        program.path.display()
    );
    let mut command = Command::new("unshare");
    command.args(["-pf", "--mount-proc", "--kill-child", "sh", "-c", &script]);
    command.arg(profiler_path());
    let recorder = Recorder::through(command).args(["--alloc", "--force", "--name", name]);
    let recording = recorder.launch("sh", &["-c", "sleep 0.1; sleep 0.1"]);
    assert_eq!(recording.summary["heap"]["unseen"], serde_json::json!([]));
}

#[test]
fn a_stripped_static_program_is_refused() {
    let program = build("heap.c", &["-static", "-s"]);
    let target = program.start(&["family", "wait"]);
    let mut command = profiler();
    let pid = target.pid().to_string();
    let output = command.args(["--leaks", "-p", &pid]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("static and stripped"), "{stderr}");
    assert!(!output.status.success() && output.stdout.is_empty());
}

#[test]
fn a_busy_target_has_alloc_thinned_and_leaks_stopped() {
    let program = build("heap.c", &[]);
    let mut target = start(&program, "", &["forever", "wait"]);
    target
        .child
        .stdin
        .as_ref()
        .unwrap()
        .write_all(b"\n")
        .unwrap();
    let pid = target.pid().to_string();

    let stopped = Recorder::new()
        .args(["--leaks", "-d", "60s", "-p", &pid])
        .finish_anyhow();
    assert!(!stopped.output.status.success());
    stopped.assert_says("or add --force");

    let mut thinned = Recorder::new().args(["--alloc", "-c", "2400", "-v", "-p", &pid]);
    let mut profiler = thinned.command.spawn().unwrap();
    let mut lines = BufReader::new(profiler.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("the probes are back in")));
    target.child.kill().unwrap();
    let rest: Vec<String> = lines.collect();
    assert!(profiler.wait().unwrap().success(), "{rest:?}");
    assert!(
        rest.iter()
            .any(|line| line.contains("it was probed for only")),
        "{rest:?}"
    );
}
