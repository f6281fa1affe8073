//! The errors that callers tell apart from all others.

use std::fmt;

#[derive(Debug)]
pub enum Failure {
    /// The user asked for something that makes no sense.
    Usage(String),
    /// The command to launch exists, and cannot be run.
    CannotRun(String),
    /// The command to launch, or its interpreter, does not exist.
    CommandNotFound(String),
    /// A comparison found more growth than the user allows.
    Regression(String),
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> anyhow::Error {
        Self::Usage(message.into()).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message)
        | Self::CannotRun(message)
        | Self::CommandNotFound(message)
        | Self::Regression(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Failure {}
