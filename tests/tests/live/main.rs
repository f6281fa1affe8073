//! The ways to keep the profiler running: `--rotate`, `serve` and `top`.

mod rotate;
mod serve;
mod top;

use std::{
    fs,
    path::Path,
    process::Child,
    thread,
    time::{Duration, Instant},
};

use profiler_tests::{Build, Running, build, require_root};

/// A process, and the program that it runs, which must stay for its names.
struct Target {
    process: Running,
    _program: Build,
}

impl Target {
    fn pid(&self) -> u32 {
        self.process.pid()
    }
}

/// A running process, with three quarters of its time in `hot`.
fn pulses() -> Target {
    require_root();
    let build = build("pulses.c", &[]);
    Target {
        process: build.start(&[]),
        _program: build,
    }
}

/// Waits until `look` succeeds. Its last error says what was seen instead.
#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) => assert!(Instant::now() < deadline, "gave up waiting:\n{seen}"),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// The names in a folder, sorted.
fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.collect();
    names.sort();
    names
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn signal(pid: u32, name: &str) {
    let mut kill = std::process::Command::new("sh");
    kill.args(["-c", &format!("kill -s {name} {pid}")]);
    assert!(kill.status().unwrap().success());
}

/// A profiler that does not outlive a failed test.
struct Started(Child);

impl Started {
    /// Ends it as a service manager would, and expects success.
    fn stop(&mut self) {
        signal(self.0.id(), "TERM");
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
