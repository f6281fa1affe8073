//! Exit statuses: a launched command's, and those of our own errors.

use std::{io, process::ExitCode};

use crate::{capture::targets::Watch, output::terminal, sys::failure::Failure};

/// Waits for the launched command, if there is one, and returns the status to exit with.
pub fn finish(watch: Watch, quiet: bool) -> anyhow::Result<ExitCode> {
    watch.finish(|| {
        if !quiet {
            terminal::say("Done. Waiting for the command to finish.");
        }
    })
}

/// Says what went wrong, and returns the status to exit with.
pub fn explain(error: &anyhow::Error) -> ExitCode {
    explain_beside_command(false, error)
}

/// As `explain`. With a launched command the low statuses are that command's, so our own failures
/// exit with 125.
pub fn explain_beside_command(has_command: bool, error: &anyhow::Error) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    terminal::say(&format!("profiler: {error:#}"));
    ExitCode::from(match error.downcast_ref() {
        Some(Failure::Usage(_)) => 2,
        Some(Failure::Regression(_)) => 3,
        Some(Failure::CannotRun(_)) => 126,
        Some(Failure::CommandNotFound(_)) => 127,
        None if has_command => 125,
        None => 1,
    })
}

/// Whether the reader of our output has gone, which is its right and no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
