//! Runtimes that generate code. A frame pointer that is not theirs must not give a whole stack.

use profiler_tests::{Recorder, Truth, build, source};

#[test]
fn v8s_built_ins() {
    let script = source("builtins.js");
    let folded = Recorder::new()
        .args(["--no-scripts"])
        .launch("node", &[script.to_str().unwrap()])
        .folded;
    let truth = Truth::node()
        .library_work("node::Start;...;v8::Function::Call;*|[unknown]+")
        .work_at_least(70.0);
    folded.assert_true_stacks(&truth.truncated_at_most(3.0));
}

#[test]
fn generated_code_with_no_frame_does_not_skip_its_caller() {
    let program = build("frameless_jit.c", &["-fno-omit-frame-pointer"]);
    let recording = Recorder::new().launch(&program.path, &[]);
    let truth = Truth::c()
        .work("[truncated];[unknown]")
        // A walk that is handed over sees the `ret` ahead.
        .work("main;calls_generated;[unknown]")
        .timed_in("calls_generated");
    recording.folded.assert_true_stacks(&truth);
}

#[test]
fn pythons_trampolines_are_walked_from_every_instruction() {
    for (flag, handing_over) in [
        ("-fomit-frame-pointer", false),
        ("-fno-omit-frame-pointer", false),
        ("-fomit-frame-pointer", true),
    ] {
        let program = build("trampolines.c", &[flag]);
        let recorder = if handing_over {
            Recorder::new().handing_over()
        } else {
            Recorder::new()
        };
        let folded = recorder.launch(&program.path, &[]).folded;
        let truth = Truth::c()
            .work("main;outer;[unknown];inner;[unknown]?")
            .work("inner;[unknown];nothing");
        folded.assert_true_stacks(&truth.timed_in("inner"));
        assert!(folded.count(|stack| stack.leaf() == "[unknown]") > 0);
    }
}

/// Its first compiler leaves the interpreter's frame pointer in place.
#[test]
fn a_jvm_that_is_not_read_is_walked_only_if_it_keeps_frame_pointers() {
    let folder = build("Named.java", &[]).folder;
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
        Recorder::new().args(["--no-scripts"]).launch(
            "java",
            &[&options, "-cp", classes, "Named", "500", "1000000"],
        )
    };
    let without = record("-XX:-PreserveFramePointer");
    let generated = without.folded.only(|stack| stack.has("[unknown]"));
    generated.assert_all(|stack| stack.has_run(&["[truncated]", "[unknown]"]));
    without.assert_says("-XX:+PreserveFramePointer");

    let with = record("-XX:+PreserveFramePointer");
    assert!(
        !with.stderr.contains("PreserveFramePointer"),
        "{}",
        with.stderr
    );
    let generated = with.folded.only(|stack| stack.has("[unknown]"));
    let truth =
        Truth::jvm().library_work("JavaMain;...;JavaCalls::call_helper;[unknown];*|[unknown]+?");
    generated.assert_true_stacks(&truth.truncated_at_most(3.0));
}
