//! The guest, as its tests see it.

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use profiler_tests::{Recorder, Recording, Running, Stack};

pub use crate::outcome::outcome;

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

/// Records one of the shapes in `workloads/shapes.c`.
#[track_caller]
pub fn record(shape: &str) -> Recording {
    recorder().launch("shapes", &[shape, "500"])
}

/// A process whose second thread is busy in `worker`, until it is dropped.
pub fn busy_thread() -> Running {
    Running::start(Command::new("shapes").args(["thread", "600000"]))
}

/// Whether the stack goes from the program's entry point through `run`.
pub fn is_whole(stack: &Stack, run: &[&str]) -> bool {
    stack.is_rooted_at("_start") && stack.has_run(run)
}

/// Whether a kernel frame's name holds `part`. Kernels differ in the rest of many names.
pub fn in_kernel(stack: &Stack, part: &str) -> bool {
    let matches = |frame: &String| frame.ends_with("_[k]") && frame.contains(part);
    stack.frames.iter().any(matches)
}

#[track_caller]
pub fn wait_until(what: &str, mut test: impl FnMut() -> bool) {
    let start = Instant::now();
    while !test() {
        assert!(
            start.elapsed().as_secs() < 90,
            "gave up waiting until {what}"
        );
        sleep(Duration::from_millis(20));
    }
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

/// Waits for a profiler that has just been started. Its reader thread comes last.
pub fn wait_until_sampling(pid: u32) {
    wait_until("the profiler samples", || {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task"))
            .expect("it runs")
            .flatten();
        threads.any(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"reader\n"))
    });
}
