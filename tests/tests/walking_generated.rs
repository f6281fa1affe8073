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
