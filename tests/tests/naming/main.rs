//! Names, end to end: each is right or absent, whatever becomes of the process and its files.

mod containers;
mod debug_files;
mod dwarf_child;
mod files;
mod hostile;
mod jit;
mod kernel;
mod languages;
mod later;

use std::{collections::HashMap, path::Path, process::Command};

use profiler_tests::{Build, Folded, Truth, build, known, source};

/// The CPU time of a program that we launch.
const MS: &str = "300";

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

/// `named.c`, as its symbol table gives it.
fn named() -> Truth {
    known::named("hidden_leaf")
}

/// `named.c`, as its DWARF gives it.
fn named_with_inlining() -> Truth {
    known::named("middle_[i];hidden_leaf")
}

/// The stacks are those of `named.c` built with `-g` and these flags, but each of its functions goes
/// by its address.
#[track_caller]
fn assert_unnamed(folded: &Folded, flags: &[&str]) {
    let symbols = sh(
        &build("named.c", &[&["-g"], flags].concat()).folder,
        "nm --defined-only named",
    );
    let by_address = |line: &str| {
        let (address, rest) = line.trim_start_matches('0').split_once(' ')?;
        Some((format!("named+0x{address}"), rest[2..].to_owned()))
    };
    let names: HashMap<String, String> = symbols.lines().filter_map(by_address).collect();
    folded.assert_none(|stack| {
        ["main", "outer", "hidden_leaf"]
            .iter()
            .any(|name| stack.has(name))
    });
    let restored = folded.edited(|frames| {
        for frame in frames {
            *frame = names.get(frame).unwrap_or(frame).clone();
        }
    });
    // Stubs have no symbols.
    restored.assert_true_stacks(&named().aside("outer;named+0x*"));
}
