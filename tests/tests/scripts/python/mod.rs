//! CPython.

pub mod reported;
mod working;

use std::{path::PathBuf, process::Command};

use profiler_tests::{Recorder, Recording, source};

fn python() -> PathBuf {
    crate::interpreter("python", "/usr/bin/python3")
}

/// What the interpreter prints for an expression.
fn evaluate(expression: &str) -> String {
    let code = format!("import sys, sysconfig; print({expression})");
    let output = Command::new(python()).args(["-c", &code]).output();
    let output = output.expect("CANNOT RUN: Python is needed");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn minor() -> u32 {
    evaluate("sys.version_info.minor").parse().unwrap()
}

pub fn workload() -> String {
    source("python_stacks.py").display().to_string()
}

/// `shape` is a function of the workload, and its arguments.
#[track_caller]
pub fn record(recorder: Recorder, shape: &[&str]) -> Recording {
    recorder.launch(python(), &[&[&*workload()], shape].concat())
}
