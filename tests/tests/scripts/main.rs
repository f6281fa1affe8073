//! The frames of language runtimes, against the stacks that their programs report themselves.
//!
//! Each module runs on Debian's runtime, or on the one in `PROFILER_` and the module's name.

mod fakes;
mod fpm;
mod java;
mod node;
mod php;
mod python;
mod python_once;
mod reported;
mod ruby;

use std::path::PathBuf;

use profiler_tests::{Recorder, Stack};

/// What stands in for script frames that could not be found.
const MISSING: &str = "[script frames missing]";

fn interpreter(language: &str, debians: &str) -> PathBuf {
    let chosen = std::env::var_os(format!("PROFILER_{}", language.to_uppercase()));
    chosen.map_or_else(|| debians.into(), PathBuf::from)
}

/// How many times longer a workload runs in an emulated guest.
fn slowdown() -> u32 {
    std::env::var("PROFILER_SLOWDOWN").map_or(1, |times| times.parse().expect("a number"))
}

/// A recorder that takes as many samples of such a workload as this rate does on a real processor.
fn at_rate(hertz: u32) -> Recorder {
    Recorder::new().args(["-F", &(hertz / slowdown()).to_string()])
}

/// The stack's script frames, and the marks that stand for some, root first.
fn script_frames(stack: &Stack) -> Vec<&str> {
    stack.script_frames()
}
