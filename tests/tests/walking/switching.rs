//! Assembly that gives up its stack pointer, and unwind data that leads to another stack.

use profiler_tests::{Recorder, Recording, build, known};

/// The walk must also have been the kernel's, as it has to be in the steady state.
#[track_caller]
fn check(case: &str, milliseconds: &str, truncated: f64) -> Recording {
    let program = build("switching.c", &[]);
    let recording = Recorder::new().launch(&program.path, &[case, milliseconds]);
    let truth = known::switching(case).truncated_at_most(truncated);
    recording.folded.assert_true_stacks(&truth);
    let in_kernel = recording.figure("/diagnostics/unwound_in_kernel");
    assert!(
        in_kernel * 2 >= recording.folded.total(),
        "{}",
        recording.summary
    );
    recording
}

#[test]
fn a_stack_pointer_that_is_parked_in_a_register_with_no_unwind_data() {
    let program = build("switching.c", &[]);
    for case in ["parked", "long", "calling"] {
        check(case, "400", 2.0);
        let recording = Recorder::new()
            .handing_over()
            .launch(&program.path, &[case, "200"]);
        recording.folded.assert_true_stacks(&known::switching(case));
    }
}

/// Only one stack is copied, so the first samples are marked, until the kernel has its tables. On a
/// busy machine that can take a tenth of a second.
#[test]
fn unwind_data_that_leads_to_other_stacks() {
    for case in ["register", "fibers"] {
        check(case, "1500", 10.0);
    }
}

#[test]
fn stripped_assembly_has_one_frame_for_each_function() {
    let named = build("switching.c", &[]);
    let symbols = std::process::Command::new("nm").arg(&named.path).output();
    let symbols = String::from_utf8(symbols.expect("CANNOT RUN: no nm").stdout).unwrap();
    let stripped = build("switching.c", &["-s"]);
    for (case, function) in [("parked", " parked"), ("long", " long_parked")] {
        let line = symbols
            .lines()
            .find(|line| line.ends_with(function))
            .unwrap();
        let start = u64::from_str_radix(&line[..16], 16).unwrap();
        let recorder = Recorder::new().args(["-U"]);
        let folded = recorder.launch(&stripped.path, &[case, "300"]).folded;
        let name = format!("switching+{start:#x}");
        folded.assert_percent(90.0, |stack| stack.leaf() == name && !stack.is_truncated());
    }
}
