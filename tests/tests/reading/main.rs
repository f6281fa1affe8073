//! Saved profiles: `report`, `diff` and `annotate`, the files that they write, and other tools' view of them.

mod annotate;
mod diff;
mod gate;
mod merging;
mod outputs;
mod perf_damage;
mod perf_data;
mod report;
mod saved;
mod viewers;

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use profiler_tests::{Build, build, profiler, require_root, scratch};
use tempfile::TempDir;

/// A folder to run commands in.
struct Desk(TempDir);

#[derive(Debug)]
struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        Self(scratch())
    }

    fn with(files: &[(&str, &str)]) -> Self {
        let desk = Self::new();
        for (name, text) in files {
            fs::write(desk.path(name), text).unwrap();
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    #[track_caller]
    fn run(&self, command: &mut Command) -> Run {
        let output = command.current_dir(self.0.path()).output();
        let output = output.unwrap_or_else(|error| {
            panic!("CANNOT RUN: {command:?}: {error}. Use `cargo xtask test`.")
        });
        Run {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs the profiler with these words.
    #[track_caller]
    fn profiler(&self, words: &str) -> Run {
        self.run(profiler().args(words.split(' ')))
    }

    /// Runs a script, in which `$P` is the profiler.
    #[track_caller]
    fn shell(&self, script: &str) -> Run {
        let mut shell = Command::new("bash");
        shell
            .args(["-o", "pipefail", "-c", script])
            .env("P", profiler().get_program());
        self.run(shell.env_remove("SUDO_UID").env("SHELL", "/bin/sh"))
    }

    /// Builds `hot_line.c` and records it to these files.
    #[track_caller]
    fn record(&self, outputs: &[&str]) -> Build {
        let workload = build("hot_line.c", &["-g"]);
        self.record_program(&workload.path, outputs);
        workload
    }

    #[track_caller]
    fn record_program(&self, program: impl AsRef<OsStr>, outputs: &[&str]) {
        require_root();
        let outputs = outputs.iter().flat_map(|file| ["-o", file]);
        self.run(profiler().args(outputs).arg("--").arg(program))
            .ok();
    }
}

impl Run {
    /// The output of a run that must succeed.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, cause: &str) {
        assert!(
            self.status == status && self.stderr.contains(cause),
            "{self:?}"
        );
    }
}

/// The text with single spaces, so that a test need not count a table's padding.
fn squeezed(text: &str) -> String {
    let lines = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n");
    lines.collect()
}

/// The self and total share of each row of a flat table, by the row's last word.
fn shares(table: &str) -> BTreeMap<String, [f64; 2]> {
    let row = |line: &str| {
        let mut shares = line
            .split_whitespace()
            .filter_map(|word| word.strip_suffix('%')?.parse().ok());
        let name = line.trim_end_matches(" (inline)").rsplit(' ').next()?;
        Some((name.to_owned(), [shares.next()?, shares.next_back()?]))
    };
    table.lines().filter_map(row).collect()
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(name)
}
