//! Errors that decide the exit status. Any other error exits with 1.

use std::{fmt, io};

/// An error with its own exit status.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    message: String,
}

impl Failure {
    pub fn with_status(status: u8, message: impl Into<String>) -> anyhow::Error {
        let message = message.into();
        Self { status, message }.into()
    }

    /// The command line asks for something that makes no sense.
    pub fn wrong_call(message: impl Into<String>) -> anyhow::Error {
        Self::with_status(2, message)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Whether the reader of our output has gone, which is its right and no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|it| it.downcast_ref::<io::Error>());
    causes.any(|it| it.kind() == io::ErrorKind::BrokenPipe)
}
