//! What to profile, launching a command, and waiting for the end.

mod launch;
mod selector;
mod watch;

pub use launch::Launch;
pub use selector::{Selector, cgroup_members};
pub use watch::{Ending, Watch};

use crate::failure::Failure;

pub struct Target {
    pub selector: Selector,
    /// The target if the selector is `Launched`. Otherwise it only sets the duration.
    pub command: Option<Launch>,
}

impl Target {
    /// For a subtitle.
    pub fn describe(&self) -> String {
        match (&self.selector, &self.command) {
            (Selector::Launched, Some(command)) => command.describe(),
            (selector, _) => selector.describe(),
        }
    }
}

/// With a command, the low exit statuses are the command's, so our own failures exit with 125.
pub fn as_own_failure(has_command: bool, error: anyhow::Error) -> anyhow::Error {
    if has_command && !error.is::<Failure>() && !crate::failure::is_closed_pipe(&error) {
        Failure::with_status(125, format!("{error:#}"))
    } else {
        error
    }
}
