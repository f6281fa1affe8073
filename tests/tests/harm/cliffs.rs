//! Many libraries, many workers, and much code with no unwind data.

use std::{fs, process::Command};

use profiler_tests::{Build, Recorder, Truth, build, profiler_path};

const LIBRARIES: &str = "200";

/// The program, with its libraries in its folder.
fn with_libraries() -> Build {
    let program = build("libraries.c", &["-ldl"]);
    let library = build("libraries.c", &["-DLIBRARY", "-shared", "-fPIC"]);
    for number in 0..LIBRARIES.parse::<u32>().unwrap() {
        fs::copy(
            &library.path,
            program.folder.path().join(format!("{number}.so")),
        )
        .unwrap();
    }
    program
}

/// No copy of the stack is large enough, so only the kernel can walk it whole.
#[test]
fn the_kernel_walks_through_hundreds_of_libraries() {
    let program = with_libraries();
    let folder = program.folder.path().to_str().unwrap();
    let recording = Recorder::new().launch(&program.path, &[folder, LIBRARIES, "deep", "2000"]);
    let folded = recording.folded.only(|stack| stack.has("in_library"));
    let truth = Truth::c().work("main;descend+;in_turn;in_library");
    folded.assert_true_stacks(&truth.work_at_least(60.0).truncated_at_most(40.0));
}

/// There are too many mappings to read them all at the start, and the busy worker comes last.
#[test]
fn a_worker_is_read_at_its_first_sample() {
    let (program, timer) = (with_libraries(), build("shares.c", &[]));
    let mut command = Command::new("unshare");
    command.args(["-pf", "--mount-proc", "--kill-child"]);
    command.args([&program.path, program.folder.path()]);
    command.args([LIBRARIES, "60"]).arg(profiler_path());
    let recorder = Recorder::through(command).args(["--name", "libraries", "-F", "2999"]);
    let folded = recorder.launch(&timer.path, &["500"]).folded;
    let truth = Truth::c()
        .work("main;in_turn;in_library")
        .timed_in("in_turn")
        .aside("main;...");
    folded.assert_true_stacks(&truth);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_vast_program_with_no_unwind_data_is_whole() {
    let flags = [
        "-fno-omit-frame-pointer",
        "-momit-leaf-frame-pointer",
        "-fno-asynchronous-unwind-tables",
    ];
    let program = build("vast.c", &flags);
    let truth = Truth::c()
        .work("main;outer;inner")
        .work("main;outer;inner;leaf")
        .timed_in("outer");
    for recorder in Recorder::both_walkers() {
        recorder
            .launch(&program.path, &["700"])
            .folded
            .assert_true_stacks(&truth);
    }
}
