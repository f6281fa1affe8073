//! Running a program that may fail.

use std::process::{Command, Output};

use profiler_tests::Folded;

/// The exit status, and all that was printed.
pub fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().expect("it starts");
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    (status.code(), text)
}

/// The folded stacks that it prints, whatever it remarks on them. Or, if it fails, its outcome.
pub fn folded_outcome(command: &mut Command) -> Result<Folded, (Option<i32>, String)> {
    let output = command.output().expect("it starts");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    match output.status.code() {
        Some(0) => Ok(Folded::parse(&text(&output.stdout))),
        status => Err((status, text(&output.stderr))),
    }
}
