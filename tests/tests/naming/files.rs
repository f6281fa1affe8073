//! Names come from the file that was mapped.

use std::process::Command;

use profiler_tests::{Recorder, Running, build, known, profiler_path};

use crate::{MS, MS_TO_ATTACH, TO_ITS_END, named, named_with_inlining, sh};

/// A second program, `twin`, laid out as `named` is but for the name of its leaf.
const TWIN: &str = "gcc -O2 -DLEAF=hidden_twin $SOURCES/named.c -o twin";

#[test]
fn a_program_deleted_or_replaced_before_we_attach() {
    for change in ["rm named", "mv twin named"] {
        let program = build("named.c", &[]);
        sh(&program.folder, TWIN);
        let running = program.start(&[MS_TO_ATTACH]);
        sh(&program.folder, change);
        let recording = Recorder::new().attach(running.pid(), TO_ITS_END);
        recording.folded.assert_true_stacks(&named());
    }
}

#[test]
fn a_program_run_from_a_memfd() {
    let (launcher, program) = (build("from_memfd.c", &[]), build("named.c", &["-g"]));
    let recording = Recorder::new().launch(&launcher.path, &[program.path.to_str().unwrap(), MS]);
    recording.folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn one_path_that_holds_two_programs_in_turn() {
    // The first reuses the inode number on most file systems, and the second the inode itself.
    for replace in [
        "rm -f $name; cp $name.new $name",
        "cp $name.new a.out; ln -f a.out $name",
    ] {
        let program = build("named.c", &[]);
        sh(
            &program.folder,
            &format!("{TWIN}; mv named named.new; mv twin twin.new"),
        );
        let script = format!(
            "for name in named twin named twin; do rm -f named twin; {replace}; ./$name 150; sleep 0.5; done"
        );
        let mut recorder = Recorder::new();
        recorder.command.current_dir(&program.folder);
        let folded = recorder.launch("sh", &["-ec", &script]).folded;
        for (name, own, other) in [
            ("named", "hidden_leaf", "hidden_twin"),
            ("twin", "hidden_twin", "hidden_leaf"),
        ] {
            let folded = folded.of_process(name);
            folded.assert_none(|stack| stack.has(other));
            folded.assert_true_stacks(&known::named(own));
        }
    }
}

#[test]
fn a_program_overwritten_between_runs_too_short_to_catch() {
    let program = build("named.c", &[]);
    sh(
        &program.folder,
        &format!(
            "{TWIN}; cp named a.out; mkdir as; ln -s ../a.out as/named; ln -s ../a.out as/twin"
        ),
    );
    let script =
        "for i in $(seq 30); do for name in named twin; do cp $name a.out; as/$name 8; done; done";
    let mut recorder = Recorder::new();
    recorder.command.current_dir(&program.folder);
    let folded = recorder.launch("sh", &["-ec", script]).folded;
    assert!(folded.count(|stack| stack.process() == "twin") > 100);
    folded.assert_none(|stack| stack.process() == "named" && stack.has("hidden_twin"));
    folded.assert_none(|stack| stack.process() == "twin" && stack.has("hidden_leaf"));
}

#[test]
fn a_stripped_function_goes_by_its_start_and_not_by_its_neighbour() {
    let program = build("named.c", &["-rdynamic", "-fno-toplevel-reorder"]);
    let start = sh(
        &program.folder,
        "nm named | sed -n 's/^0*\\(.*\\) t hidden_leaf$/\\1/p'; strip named",
    );
    let leaf = format!("named+0x{}", start.trim());
    let recording = Recorder::new().launch(&program.path, &[MS]);
    recording.folded.assert_true_stacks(&known::named(&leaf));
    recording
        .folded
        .assert_none(|stack| stack.has("exported_neighbour"));
    recording.assert_says("in named. It is stripped");
}

#[test]
fn the_summary_names_the_debug_package() {
    let script = "head -c 100M /dev/zero | sha512sum";
    let recording = Recorder::new().launch("sh", &["-c", script]);
    recording.assert_says("coreutils-dbgsym");
}

#[test]
fn more_binaries_than_descriptors() {
    let program = build("named.c", &["-g"]);
    let script = "for i in $(seq 300); do cp named named$i; done";
    sh(&program.folder, script);
    let mut limited = Command::new("prlimit");
    limited
        .arg("--nofile=128:128")
        .arg(profiler_path())
        .current_dir(&program.folder);
    // Each stays alive, and its file mapped, until the last has run.
    let script = "for i in $(seq 300); do ./named$i 3 | { read ready; exec sleep 3; } & done; wait";
    let folded = Recorder::through(limited)
        .launch("sh", &["-c", script])
        .folded;
    let copies = folded.only(|stack| stack.process().starts_with("named"));
    // Each works for 3 ms, so starting and exiting are a large share.
    let truth = named_with_inlining()
        .work_at_least(50.0)
        .truncated_at_most(3.0)
        .kernel_only_at_most(20.0);
    copies.assert_true_stacks(&truth);
    assert!(
        copies.count(|stack| truth.is_work(stack)) > 500,
        "{}",
        copies.heaviest()
    );
    folded.assert_none(|stack| {
        stack
            .frames
            .iter()
            .any(|frame| frame.starts_with("named") && frame.contains("+0x"))
    });
}

#[test]
fn with_only_the_capabilities_for_sampling() {
    // They do not open /proc/PID/map_files, and the program has no path any more.
    let program = build("named.c", &["-g"]);
    let limited = |program: &std::path::Path| {
        let mut command = Command::new("setpriv");
        command
            .args(["--bounding-set=-all,+bpf,+perfmon", "--inh-caps=-all"])
            .arg(program);
        command
    };
    let running = Running::start(limited(&program.path).arg(MS_TO_ATTACH));
    sh(&program.folder, "rm named");
    let folded = Recorder::through(limited(&profiler_path()))
        .attach(running.pid(), TO_ITS_END)
        .folded;
    folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn running_out_of_descriptors_is_not_blamed_on_the_file() {
    let program = build("named.c", &["-g"]);
    let mut recorder = Recorder::new();
    recorder.command.current_dir(&program.folder);
    let script =
        "prlimit --pid $PPID --nofile=12:; ./named 300; prlimit --pid $PPID --nofile=1024:";
    let recording = recorder.launch("sh", &["-c", script]);
    recording.assert_says("in named. The profiler ran out of descriptors");
    assert!(
        !recording.stderr.contains("install libc"),
        "{}",
        recording.stderr
    );
}
