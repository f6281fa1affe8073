//! What to profile, launching a command, and waiting for the end.

mod launch;
pub mod libraries;
mod orphans;
mod selector;
mod tree;
mod watch;

pub use launch::Launch;
pub use selector::{Selector, cgroup_members};
pub use tree::LeftOutProcesses;
pub use watch::{Ending, Watch};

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
