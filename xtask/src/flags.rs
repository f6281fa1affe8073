//! A chore's arguments. Each is taken as it is understood, and any left over is an error.

use anyhow::{Result, bail, ensure};

pub struct Flags(Vec<String>);

impl Flags {
    pub fn new(args: impl IntoIterator<Item = String>) -> Self {
        Self(args.into_iter().collect())
    }

    /// Whether `name` was given.
    pub fn switch(&mut self, name: &str) -> bool {
        let before = self.0.len();
        self.0.retain(|arg| arg != name);
        self.0.len() < before
    }

    /// The argument that follows `name`.
    pub fn value(&mut self, name: &str) -> Result<Option<String>> {
        let Some(at) = self.0.iter().position(|arg| arg == name) else {
            return Ok(None);
        };
        self.0.remove(at);
        ensure!(at < self.0.len(), "{name} needs a value");
        Ok(Some(self.0.remove(at)))
    }

    /// All that follows `--`. Take it first.
    pub fn rest(&mut self) -> Vec<String> {
        match self.0.iter().position(|arg| arg == "--") {
            Some(at) => self.0.drain(at..).skip(1).collect(),
            None => Vec::new(),
        }
    }

    /// The arguments that are not flags. Take the flags' values first.
    pub fn words(&mut self) -> Vec<String> {
        self.0.extract_if(.., |arg| !arg.starts_with('-')).collect()
    }

    /// Refuses whatever has not been taken.
    pub fn finish(self) -> Result<()> {
        match self.0.first() {
            Some(arg) => bail!("unexpected argument `{arg}`; see `cargo xtask help`"),
            None => Ok(()),
        }
    }
}
