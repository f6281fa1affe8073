//! Naming, on files that real compilers have just built. Nothing here needs root.

mod go;
mod mutations;
mod native;
pub mod perf_maps;
mod split;

use std::{path::PathBuf, process::Command, sync::Arc};

use profiler_common::address::ElfAddress;
use tempfile::TempDir;

use super::{CodeAddress, Options, Symbolized, Symbols};
use crate::stacks::binary::Binary;

/// A folder in which to build. `$SOURCES` there is the folder of the workloads.
pub struct Workshop(TempDir);

impl Workshop {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With `named.c` built as `program`.
    pub fn with_program(flags: &str) -> Self {
        let workshop = Self::new();
        workshop.sh(&format!("gcc -O2 $SOURCES/named.c -o program {flags}"));
        workshop
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/workloads");
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&self.0)
            .env("SOURCES", sources);
        let output = shell.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn binary(&self, name: &str) -> Arc<Binary> {
        Arc::new(Binary::from_path(self.path(name)))
    }

    /// The addresses of a symbol, as `nm` gives them.
    #[track_caller]
    pub fn symbol(&self, file: &str, name: &str) -> std::ops::Range<u64> {
        let line = self.sh(&format!("nm -S {file} | grep -m1 ' {name}$'"));
        let mut numbers = line
            .split(' ')
            .map(|word| u64::from_str_radix(word, 16).unwrap());
        let start = numbers.next().unwrap();
        start..start + numbers.next().unwrap()
    }
}

fn name_all(options: Options, frames: impl IntoIterator<Item = CodeAddress>) -> Vec<Symbolized> {
    let mut requests = Symbols::start(options).batch();
    for (index, frame) in frames.into_iter().enumerate() {
        assert_eq!(requests.push(frame) as usize, index);
    }
    let names = requests.finish();
    assert!(!names.iter().any(|symbolized| symbolized.lacks_debug_info));
    names
}

fn frame(binary: &Arc<Binary>, address: u64) -> CodeAddress {
    CodeAddress::File {
        binary: Arc::clone(binary),
        address: ElfAddress(address),
    }
}

fn name(binary: &Arc<Binary>, address: u64) -> Symbolized {
    name_all(Options::default(), [frame(binary, address)]).remove(0)
}

fn functions(symbolized: &Symbolized) -> Vec<&str> {
    symbolized
        .lines
        .iter()
        .map(|line| &*line.function)
        .collect()
}

/// A line of `FUNCTION FILE LINE` for each call, innermost first.
fn described(symbolized: &Symbolized) -> String {
    let lines = symbolized.lines.iter().rev().map(|line| {
        let file = line.file.as_deref().unwrap_or("??");
        format!("{} {file} {}\n", line.function, line.line)
    });
    lines.collect()
}
