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

use profiler_tests::Stack;

/// What stands in for script frames that could not be found.
const MISSING: &str = "[script frames missing]";

fn interpreter(language: &str, debians: &str) -> PathBuf {
    let chosen = std::env::var_os(format!("PROFILER_{}", language.to_uppercase()));
    chosen.map_or_else(|| debians.into(), PathBuf::from)
}

/// The stack's script frames, and the marks that stand for some, root first.
fn script_frames(stack: &Stack) -> Vec<&str> {
    stack.script_frames()
}
