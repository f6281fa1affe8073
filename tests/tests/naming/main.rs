//! Names, end to end: each is right or absent, whatever becomes of the process and its files.

mod containers;
mod debug_files;
mod files;
mod hostile;
mod jit;
mod languages;

use std::{path::Path, process::Command};

use profiler_tests::{Build, Recording, Stack, build, source};

/// The share of samples that must show the true stack, rooted and named.
const SHARE: f64 = 97.0;
/// The CPU time of a program that we launch.
const MS: &str = "600";

/// For a program that we attach to. Recording to its end gives samples however busy the machine.
const MS_TO_ATTACH: &str = "1200";
const TO_ITS_END: &str = "120s";

/// Runs a script in a folder. `$SOURCES` is the folder of the workloads.
#[track_caller]
fn sh(folder: impl AsRef<Path>, script: &str) -> String {
    let output = shell(folder, script).output().expect("a shell");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}\n{errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn shell(folder: impl AsRef<Path>, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder);
    shell.env("SOURCES", source(""));
    shell
}

/// `named.c`, stripped, with its debug file beside it as `split.dbg`, where nothing looks.
fn split(flags: &[&str]) -> Build {
    let program = build("named.c", &[&["-g"], flags].concat());
    sh(
        &program.folder,
        "objcopy --only-keep-debug named split.dbg; strip named",
    );
    program
}

/// The true stack of `named.c`, as its symbol table gives it.
fn is_named(stack: &Stack) -> bool {
    is_under_outer(stack, &["hidden_leaf"])
}

/// The true stack of `named.c`, as its DWARF gives it.
fn is_named_with_inlining(stack: &Stack) -> bool {
    is_under_outer(stack, &["middle_[i]", "hidden_leaf"])
}

fn is_under_outer(stack: &Stack, calls: &[&str]) -> bool {
    stack.is_rooted_at("_start") && stack.has_run(&[&["main", "outer"], calls].concat())
}

/// A whole stack whose innermost three user frames are in `named`, and have no names.
fn is_unnamed(stack: &Stack) -> bool {
    let user = stack.frames.iter().rev().filter(|it| !it.ends_with("_[k]"));
    !stack.is_truncated() && user.take(3).all(|it| it.starts_with("named+0x"))
}

#[track_caller]
fn assert_advises(recording: &Recording, advice: &str) {
    assert!(recording.stderr.contains(advice), "{}", recording.stderr);
}
