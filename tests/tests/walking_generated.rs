//! Runtimes that generate code. A frame pointer that is not theirs must not give a whole stack.

use std::process::Command;

use profiler_tests::{Recorder, build, scratch, source};

#[test]
fn v8s_built_ins() {
    let script = source("builtins.js");
    let folded = Recorder::new()
        .launch("node", &[script.to_str().unwrap()])
        .folded;
    folded.assert_percent(97.0, |it| !it.is_truncated());
}

#[test]
fn generated_code_with_no_frame_does_not_skip_its_caller() {
    let program = build("frameless_jit.c", &["-fno-omit-frame-pointer"]);
    let recording = Recorder::new().launch(&program.path, &[]);
    recording
        .folded
        .assert_none(|it| it.has_run(&["main", "[unknown]"]));
    recording
        .folded
        .assert_percent(90.0, |it| it.has_run(&["[truncated]", "[unknown]"]));
}

#[test]
fn pythons_trampolines_are_walked_from_every_instruction() {
    for (flag, handing_over) in [
        ("-fomit-frame-pointer", false),
        ("-fno-omit-frame-pointer", false),
        ("-fomit-frame-pointer", true),
    ] {
        let program = build("trampolines.c", &[flag]);
        let mut recorder = Recorder::new();
        let forced = handing_over.then_some(("PROFILER_NO_BPF_LOOP", "1"));
        recorder.command.envs(forced);
        let folded = recorder.launch(&program.path, &[]).folded;
        folded.assert_true_stacks(|it| {
            it.is_rooted_at("_start") && it.has_run(&["main", "outer", "[unknown]", "inner"])
        });
        folded.assert_none(|it| it.has_run(&["[unknown]", "[unknown]"]));
        assert!(folded.count(|it| it.leaf() == "[unknown]") > 0);
    }
}

/// Its first compiler leaves the interpreter's frame pointer in place.
#[test]
fn a_jvm_is_walked_only_if_it_keeps_frame_pointers() {
    let folder = scratch();
    let compiled = Command::new("javac")
        .arg("-d")
        .arg(folder.path())
        .arg(source("Named.java"))
        .status();
    assert!(compiled.expect("CANNOT RUN: no javac").success());
    let record = |flag: &str| {
        // In a file, so that only the JVM's own memory shows it.
        let options = folder.path().join("options");
        std::fs::write(
            &options,
            format!("{flag} -XX:TieredStopAtLevel=1 -XX:-Inline"),
        )
        .unwrap();
        let (options, classes) = (
            format!("@{}", options.display()),
            folder.path().to_str().unwrap(),
        );
        Recorder::new().launch("java", &[&options, "-cp", classes, "Named", "500"])
    };
    let without = record("-XX:-PreserveFramePointer");
    let generated = without.folded.only(|it| it.has("[unknown]"));
    generated.assert_percent(100.0, |it| it.has_run(&["[truncated]", "[unknown]"]));
    assert!(
        without.stderr.contains("-XX:+PreserveFramePointer"),
        "{}",
        without.stderr
    );

    let generated = record("-XX:+PreserveFramePointer")
        .folded
        .only(|it| it.has("[unknown]"));
    generated.assert_percent(97.0, |it| !it.is_truncated());
}
