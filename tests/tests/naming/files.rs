//! Names come from the file that was mapped.

use std::process::Command;

use profiler_tests::{Recorder, Running, Stack, build, profiler_path};

use crate::{MS, MS_TO_ATTACH, TO_ITS_END, assert_advises, is_named, is_named_with_inlining, sh};

/// A second program, `twin`, laid out as `named` is but for the name of its leaf.
const TWIN: &str = "gcc -O2 -DLEAF=hidden_twin $SOURCES/named.c -o twin";

#[test]
fn a_process_that_has_exited() {
    let program = build("named.c", &["-g"]);
    let recording = Recorder::new().launch(&program.path, &[MS]);
    recording.folded.assert_true_stacks(is_named_with_inlining);
}

#[test]
fn a_program_deleted_or_replaced_before_we_attach() {
    for change in ["rm named", "mv twin named"] {
        let program = build("named.c", &[]);
        sh(&program.folder, TWIN);
        let running = program.start(&[MS_TO_ATTACH]);
        sh(&program.folder, change);
        let recording = Recorder::new().attach(running.pid(), TO_ITS_END);
        recording.folded.assert_true_stacks(is_named);
    }
}

#[test]
fn a_program_run_from_a_memfd() {
    let (launcher, program) = (build("from_memfd.c", &[]), build("named.c", &["-g"]));
    let recording = Recorder::new().launch(&launcher.path, &[program.path.to_str().unwrap(), MS]);
    recording.folded.assert_true_stacks(is_named_with_inlining);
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
            let folded = folded.only(|it| it.process() == name);
            folded.assert_none(|it| it.has(other));
            folded
                .assert_true_stacks(|it| it.is_rooted_at("_start") && it.has_run(&["outer", own]));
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
    assert!(folded.count(|it| it.process() == "twin") > 100);
    folded.assert_none(|it| it.process() == "named" && it.has("hidden_twin"));
    folded.assert_none(|it| it.process() == "twin" && it.has("hidden_leaf"));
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
    let is_true = |it: &Stack| it.is_rooted_at("_start") && it.has_run(&["main", "outer", &leaf]);
    recording.folded.assert_true_stacks(is_true);
    recording
        .folded
        .assert_none(|it| it.has("exported_neighbour"));
    assert_advises(&recording, "in named. It is stripped");
}

#[test]
fn the_summary_names_the_debug_package() {
    let script = "head -c 100M /dev/zero | sha512sum";
    let recording = Recorder::new().launch("sh", &["-c", script]);
    assert_advises(&recording, "coreutils-dbgsym");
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
    let busy = folded.only(|it| {
        it.process().starts_with("named") && it.has_user_half() && !it.has_kernel_half()
    });
    assert!(
        busy.count(is_named_with_inlining) > 500,
        "{}",
        busy.heaviest()
    );
    folded.assert_none(|it| {
        it.frames
            .iter()
            .any(|it| it.starts_with("named") && it.contains("+0x"))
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
    folded.assert_true_stacks(|it| is_named_with_inlining(it) && it.has("__libc_start_main"));
}
