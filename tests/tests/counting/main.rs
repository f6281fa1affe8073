//! Other events, `list`, `stat` and `calls`, against programs that do known things.
//!
//! Probes slow every process that maps their file, so these tests probe only files that they built.

mod callers;
mod events;
mod functions;
mod intervals;
mod lines;
mod pmus;
mod stat;
mod syscalls;

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::atomic::{AtomicU32, Ordering},
};

use profiler_tests::{Running, profiler, profiler_path, require_root};
use serde_json::Value;

/// The profiler, with these words as its first arguments.
fn with(words: &str) -> Command {
    require_root();
    let mut command = profiler();
    command.args(words.split_whitespace());
    command
}

/// The profiler, started by a wrapper such as `unshare`.
fn through(wrapper: &str, words: &str) -> Command {
    require_root();
    let mut command = Command::new("env");

    command
        .args(wrapper.split_whitespace())
        .arg(profiler_path());
    command.args(words.split_whitespace());
    command
}

const OWN_PID_NAMESPACE: &str = "unshare -pf --mount-proc --kill-child";
const TWO_CAPABILITIES: &str = "setpriv --bounding-set=-all,+bpf,+perfmon --inh-caps=-all";

struct Texts {
    stdout: String,
    stderr: String,
}

trait Launch {
    fn launching(&mut self, program: impl AsRef<OsStr>, words: &str) -> &mut Self;
    /// Has a process that waits for a line go on, once counting has begun. Counting ends with it.
    fn releasing(&mut self, process: &Running) -> &mut Self;
    /// It must succeed.
    fn texts(&mut self) -> Texts;
    fn json(&mut self) -> Value;
    /// It must fail with this status. Gives stderr.
    fn refusal(&mut self, status: i32) -> String;
}

impl Launch for Command {
    fn launching(&mut self, program: impl AsRef<OsStr>, words: &str) -> &mut Self {
        self.arg("--").arg(program).args(words.split_whitespace())
    }

    fn releasing(&mut self, process: &Running) -> &mut Self {
        let pid = process.pid();
        let script = format!(
            "echo > /proc/{pid}/fd/0; until grep -q 'State:.Z' /proc/{pid}/status; do sleep 0.05; done"
        );
        self.args(["--", "sh", "-c", &script])
    }

    #[track_caller]
    fn texts(&mut self) -> Texts {
        let output = run(self);
        let [stdout, stderr] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        assert!(
            output.status.success(),
            "{self:?}: {}\n{stderr}",
            output.status
        );
        Texts { stdout, stderr }
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.texts().stdout).expect("JSON")
    }

    #[track_caller]
    fn refusal(&mut self, status: i32) -> String {
        let output = run(self);
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "{self:?}\n{stderr}");
        stderr
    }
}

fn run(command: &mut Command) -> Output {
    let output = command.output();
    output.unwrap_or_else(|error| panic!("CANNOT RUN: {command:?}: {error}"))
}

/// The element of an array whose `key` is `name`.
#[track_caller]
fn entry<'a>(array: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = array
        .as_array()
        .and_then(|all| all.iter().find(|element| element[key] == name));
    found.unwrap_or_else(|| panic!("no {name} in {array:#}"))
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

/// A link to a program under a name that no other test's process has.
fn with_own_name(program: &Path) -> (String, PathBuf) {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let name = format!(
        "c{}-{}",
        std::process::id(),
        NEXT.fetch_add(1, Ordering::Relaxed)
    );
    let link = program.with_file_name(&name);
    fs::hard_link(program, &link).unwrap();
    (name, link)
}

/// A cgroup of the test's own, removed with the value.
struct Cgroup(PathBuf);

impl Cgroup {
    fn holding(process: &Running) -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 "));
        let root = mount
            .and_then(|line| line.split(' ').nth(1))
            .expect("CANNOT RUN: no cgroup2");
        let this = Self(format!("{root}/profiler-counting-{}", process.pid()).into());
        fs::create_dir(&this.0).unwrap();
        fs::write(this.0.join("cgroup.procs"), process.pid().to_string()).unwrap();
        this
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// The lines of stderr, less the warning that depends on how fast the command ran.
fn own_output(stderr: &str) -> Vec<&str> {
    let lines = stderr.lines();
    lines
        .filter(|line| !line.starts_with("The probes dominate"))
        .collect()
}
