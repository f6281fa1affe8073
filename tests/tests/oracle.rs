//! An independent oracle: for stopped processes, `eu-stack` finds the same return addresses.
//!
//! A thread that stops leaves the CPU, so `--off-cpu` walks its stack at that very instruction.

use std::{collections::HashMap, path::Path, process::Command, thread::sleep, time::Duration};

use profiler_tests::{Recorder, Running, build, scratch, source, thread_files, wait_until};

#[derive(Debug, PartialEq)]
struct Frame {
    build_id: String,
    /// In the file, as its symbols give addresses.
    address: u64,
}

fn output(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("CANNOT RUN: {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// Each thread's stack, leaf first. Frames are printed as `[BUILD_ID]@BASE+OFFSET`.
fn oracle(pid: u32) -> Vec<Vec<Frame>> {
    let text =
        output(Command::new("eu-stack").args(["-b", "-q", "-n", "0", "-p", &pid.to_string()]));
    let frame = |line: &str| {
        let (id, place) = line.trim().strip_prefix('[')?.split_once("]@")?;
        let (base, offset) = place.split_once('+')?;
        // A program that is not position-independent lies low, at its own addresses.
        let bias = if hex(base) >> 32 == 0 { hex(base) } else { 0 };
        Some(Frame {
            build_id: id.to_owned(),
            address: hex(offset) + bias,
        })
    };
    text.split("TID ")
        .skip(1)
        .map(|thread| thread.lines().filter_map(frame).collect())
        .collect()
}

/// The user half of each stack in a saved profile, as Go's reader lists them.
fn ours(profile: &Path) -> Vec<Vec<Frame>> {
    let text = output(
        Command::new("go")
            .args(["tool", "pprof", "-raw"])
            .arg(profile),
    );
    let (samples, rest) = text.split_once("\nLocations\n").unwrap();
    let (locations, mappings) = rest.split_once("\nMappings\n").unwrap();
    let entries = |text: &str| -> HashMap<String, Vec<String>> {
        let lines = text.lines().filter_map(|line| line.trim().split_once(": "));
        lines
            .map(|(id, rest)| (id.to_owned(), rest.split(' ').map(str::to_owned).collect()))
            .collect()
    };
    let (locations, mappings) = (entries(locations), entries(mappings));
    let frame = |id: &str| {
        let location = locations.get(id)?;
        let build_id = &mappings[location[1].strip_prefix("M=")?][2];
        // A script frame has its interpreter for a file, and no address.
        (!build_id.is_empty() && hex(&location[0]) != 0).then(|| Frame {
            build_id: build_id.clone(),
            address: hex(&location[0]),
        })
    };
    let stacks = samples
        .lines()
        .filter(|line| line.starts_with(' '))
        .filter_map(|line| line.split_once(": "));
    stacks
        .map(|(_, ids)| ids.split_whitespace().filter_map(frame).collect())
        .collect()
}

fn signal(name: &str, pid: u32) {
    output(Command::new("kill").args([name, &pid.to_string()]));
}

fn stop(pid: u32) {
    signal("-STOP", pid);
    wait_until("every thread stops", || {
        let threads = thread_files(pid, "status");
        threads.iter().all(|status| status.contains("T (stopped)"))
    });
}

/// Stops it eight times. The first stacks are handed over, and later ones walked in the kernel.
fn agree(running: Running) {
    let (pid, folder) = (running.pid(), scratch());
    let profile = folder.path().join("stops.pb.gz");
    let started = folder.path().join("started");
    let mut recorder = Recorder::new()
        .args(["--off-cpu", "-p", &pid.to_string(), "-o"])
        .args([&profile]);
    recorder = recorder
        .args(["--", "sh", "-c", "touch $0; exec sleep 100"])
        .args([&started]);
    let profiler = recorder.start();
    wait_until("the profiler samples", || started.exists());
    let mut expected = Vec::new();
    for _ in 0..8 {
        sleep(Duration::from_millis(50));
        stop(pid);
        expected.extend(oracle(pid));
        signal("-CONT", pid);
    }
    signal("-TERM", profiler);
    let recording = recorder.finish_anyhow();
    assert!(recording.figure("/diagnostics/unwound_in_kernel") > 0);

    // eu-stack takes one from the address of a signal trampoline too.
    let same = |ours: &Frame, theirs: &Frame| {
        let is_trampoline = ours.address == theirs.address + 1 && ours.address.is_multiple_of(16);
        ours.build_id == theirs.build_id && (ours.address == theirs.address || is_trampoline)
    };
    let found = ours(&profile);
    assert!(expected.len() >= 8);
    for stack in expected {
        let agrees = |ours: &Vec<Frame>| {
            ours.len() == stack.len() && ours.iter().zip(&stack).all(|(a, b)| same(a, b))
        };
        let near: Vec<_> = found
            .iter()
            .filter(|ours| ours.first() == stack.first())
            .collect();
        assert!(
            stack.len() >= 3 && found.iter().any(agrees),
            "eu-stack has {stack:x?}\nand we have {near:x?}"
        );
    }
}

fn script(text: &str) -> Running {
    Running::start(Command::new("sh").args(["-c", &format!("echo ready; exec {text}")]))
}

#[test]
fn python() {
    agree(Running::start(
        Command::new("/usr/bin/python3").arg(source("python_load.py")),
    ));
}

#[test]
fn perl() {
    agree(script(
        "perl -e '@a = sort { $a cmp $b } map { sprintf q(%x), rand 1e9 } 1..1000 while times < 60'",
    ));
}

#[test]
fn bash() {
    agree(script(
        "bash -c 'f() { (($1)) && f $(($1 - 1)); }; while ((SECONDS < 60)); do f 20; done'",
    ));
}

#[test]
fn xz_with_threads() {
    agree(script("xz -T2 -0 < /dev/urandom > /dev/null"));
}

#[test]
fn a_signal_handler() {
    let program = build("stacks.c", &[]);
    agree(script(&format!(
        "{} signal_handler 60000",
        program.path.display()
    )));
}
