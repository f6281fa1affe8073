//! The guest, as its tests see it.

use std::{fs, process::Command};

use profiler_tests::{Recorder, Recording, Running, Stack, Truth, known};

pub use crate::outcome::{folded_outcome, outcome};

/// Emulation makes each sample dear, so the rate is lower than usual.
pub const RATE: [&str; 2] = ["-F", "199"];

/// Stops a test that would change, or look at, the whole of a real machine.
pub fn require_guest() {
    let options = fs::read_to_string("/proc/cmdline").expect("/proc");
    assert!(
        options.contains("profiler-test-guest"),
        "CANNOT RUN: this test is for a guest. Use `cargo xtask vm`."
    );
}

pub fn recorder() -> Recorder {
    require_guest();
    Recorder::new().args(RATE)
}

pub fn at_own_rate(flags: &[&str]) -> Recorder {
    require_guest();
    Recorder::new().args(flags)
}

/// Records one of the shapes in `workloads/shapes.c`.
#[track_caller]
pub fn record(shape: &str) -> Recording {
    recorder().launch("shapes", &[shape, "500"])
}

/// A process whose second thread is busy in `worker`, until it is dropped.
pub fn busy_thread() -> Running {
    Running::start(Command::new("shapes").args(["thread", "600000"]))
}

/// Under emulation, starting a program and reading its clock are a large share.
pub fn emulated(truth: Truth) -> Truth {
    truth
        .work_at_least(50.0)
        .truncated_at_most(3.0)
        .kernel_only_at_most(15.0)
}

/// A shape that leads from `main` to `middle` through these calls.
pub fn shape(calls: &str) -> Truth {
    emulated(known::shapes(calls))
}

/// A shape that spends its time on this path, and reads the clock itself.
pub fn busy_in(shape: &str, calls: &str) -> Truth {
    let truth = Truth::c().work(&format!("main;{shape};{calls}"));
    emulated(truth.timed_in(shape))
}

/// The shape `recursion`, which ends in a jump and so has no frame.
pub fn recursion() -> Truth {
    shape(&["descend"; 1000].join(";")).aside("main;recursion")
}

/// The shape `system_call`.
pub fn reading() -> Truth {
    busy_in("system_call", "read|__read").aside("system_call;open*|__open*")
}

/// Whether a kernel frame's name holds `part`. Kernels differ in the rest of many names.
pub fn in_kernel(stack: &Stack, part: &str) -> bool {
    let matches = |frame: &String| frame.ends_with("_[k]") && frame.contains(part);
    stack.frames.iter().any(matches)
}

/// A machine-wide setting, which is put back with the value.
pub struct Setting {
    path: String,
    before: String,
}

impl Setting {
    pub fn change(path: &str, value: &str) -> Self {
        require_guest();
        let before = fs::read_to_string(path).expect("the setting exists");
        fs::write(path, value).expect("the setting changes");
        let path = path.to_owned();
        Self { path, before }
    }

    pub fn kernel(name: &str, value: &str) -> Self {
        Self::change(&format!("/proc/sys/kernel/{name}"), value)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).expect("the setting changes back");
    }
}
