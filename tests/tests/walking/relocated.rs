//! Code that has been copied to anonymous memory, as for huge pages, or moved by `mremap`.

use profiler_tests::{Build, Recorder, Truth, build};

fn relocated(flags: &[&str]) -> Build {
    build("relocated.c", &[flags, &["-fno-toplevel-reorder"]].concat())
}

fn in_the_copy() -> Truth {
    Truth::c().work("main;after;outer;leaf").timed_in("after")
}

#[test]
fn a_copy_of_a_files_code_is_walked_and_named_as_the_file() {
    let program = relocated(&[]);
    for how in ["copy", "copy_by_mremap"] {
        let launched = Recorder::new().launch(&program.path, &[how, "400"]);
        launched.folded.assert_true_stacks(&in_the_copy());

        let target = program.start(&[how, "60000"]);
        let attached = Recorder::new().attach(target.pid(), "1s");
        attached.folded.assert_true_stacks(&in_the_copy());
    }
}

#[test]
fn code_that_is_moved_onto_other_code_never_takes_its_name() {
    let libraries =
        ["-DNAME=alpha", "-DNAME=omega"].map(|name| relocated(&[name, "-shared", "-fPIC"]));
    let [alpha, omega] = libraries
        .each_ref()
        .map(|library| library.path.to_str().unwrap());
    let program = relocated(&[]);
    let folded = Recorder::new()
        .launch(&program.path, &["move", "300", alpha, omega])
        .folded;
    // The samples between the move and our next look at the process are marked.
    let truth = Truth::c()
        .work("main;before;alpha")
        .work("main;after;omega")
        .timed_in("before")
        .timed_in("after");
    folded.assert_true_stacks(&truth.truncated_at_most(40.0).work_at_least(55.0));
    folded.assert_none(|stack| stack.has("after") && stack.has("alpha"));
}
