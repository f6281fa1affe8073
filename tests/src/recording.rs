//! Running the profiler under test.

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Folded, scratch};

/// Where Cargo puts what it builds with the same profile as these tests.
pub fn target_folder() -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("a folder").to_owned()
}

/// `PROFILER_BIN`, or else the binary built with the same Cargo profile as these tests.
pub fn profiler_path() -> PathBuf {
    let chosen = std::env::var_os("PROFILER_BIN");
    let path = chosen.map_or_else(|| target_folder().join("profiler"), PathBuf::from);
    assert!(
        path.exists(),
        "CANNOT RUN: {} is not built. Use `cargo xtask test`.",
        path.display()
    );
    path
}

pub fn profiler() -> Command {
    Command::new(profiler_path())
}

pub fn require_root() {
    let uid = fs::metadata("/proc/self").expect("/proc").uid();
    assert!(
        uid == 0,
        "CANNOT RUN: this test loads eBPF and needs root. Use `cargo xtask test`."
    );
}

/// One that these tests may run on, for `taskset`.
pub fn current_cpu() -> String {
    let stat = fs::read_to_string("/proc/self/stat").expect("/proc");
    stat.split(' ').nth(38).expect("a processor").to_owned()
}

/// A recording about to be made, to folded stacks and a summary. Add flags and a target.
pub struct Recorder {
    pub command: Command,
    folder: TempDir,
    child: Option<Child>,
}

impl Recorder {
    pub fn new() -> Self {
        Self::through(profiler())
    }

    /// One recorder for each walker: the kernel's, then user space's.
    pub fn both_walkers() -> [Self; 2] {
        [Self::new(), Self::new().handing_over()]
    }

    /// The command shares a CPU with the reader, which outranks it. So it cannot run on while a
    /// hypervisor holds the reader up. This is for stacks that are cut until the kernel has tables.
    pub fn on_one_cpu() -> Self {
        let mut command = Command::new("taskset");
        command.args(["-c", &current_cpu()]).arg(profiler_path());
        Self::through(command)
    }

    /// Runs the profiler in a PID namespace of its own, as whole-system tests must.
    pub fn in_pid_namespace() -> Self {
        let mut command = Command::new("unshare");
        command.args(["-pf", "--mount-proc", "--kill-child"]);
        command.arg(profiler_path());
        Self::through(command)
    }

    /// `command` ends in the profiler's path.
    pub fn through(mut command: Command) -> Self {
        require_root();
        let folder = scratch();
        command.arg("-o").arg(folder.path().join("out.folded"));
        command.arg("--summary").arg(folder.path().join("out.json"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Self {
            command,
            folder,
            child: None,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Has user space walk every stack, as on a kernel with no `bpf_loop`.
    pub fn handing_over(mut self) -> Self {
        self.command.env("PROFILER_NO_BPF_LOOP", "1");
        self
    }

    /// Records `program` from start to end.
    #[track_caller]
    pub fn launch(self, program: impl AsRef<OsStr>, args: &[&str]) -> Recording {
        self.args(["--"]).args([program]).args(args).finish()
    }

    /// Records a running process for a time such as `1s`.
    #[track_caller]
    pub fn attach(self, pid: u32, duration: &str) -> Recording {
        self.args(["-p", &pid.to_string(), "-d", duration]).finish()
    }

    /// Starts the profiler without waiting for it, and returns its PID.
    pub fn start(&mut self) -> u32 {
        let child = self.command.spawn().expect("the profiler starts");
        self.child.insert(child).id()
    }

    /// Waits for the profiler, which must succeed.
    #[track_caller]
    pub fn finish(self) -> Recording {
        let recording = self.finish_anyhow();
        assert!(recording.output.status.success(), "{}", recording.stderr);
        recording
    }

    /// Waits for the profiler, which must write its files, whatever its exit status.
    #[track_caller]
    pub fn finish_anyhow(mut self) -> Recording {
        let output = match self.child.take() {
            Some(child) => child.wait_with_output(),
            None => self.command.output(),
        };
        let output = output.expect("the profiler runs");
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let [folded, summary] = ["out.folded", "out.json"]
            .map(|file| fs::read_to_string(self.folder.path().join(file)));
        let (Ok(folded), Ok(summary)) = (folded, summary) else {
            panic!("no profile, {}:\n{stderr}", output.status);
        };
        let summary: Value = serde_json::from_str(&summary).expect("JSON");
        if summary["truncated"] != 0 {
            // For the reader of a failure.
            println!("truncated by {}", summary["diagnostics"]["truncated"]);
        }
        Recording {
            folded: Folded::parse(&folded),
            summary,
            stderr,
            output,
        }
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

pub struct Recording {
    pub folded: Folded,
    pub summary: Value,
    pub stderr: String,
    pub output: Output,
}

impl Recording {
    /// A number in the summary, by a path such as `/lost` or `/diagnostics/handed_over`.
    #[track_caller]
    pub fn figure(&self, path: &str) -> u64 {
        let figure = self.summary.pointer(path).and_then(Value::as_u64);
        figure.unwrap_or_else(|| panic!("no {path} in {}", self.summary))
    }

    /// Fails unless the profiler told the user these words.
    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        assert!(
            self.stderr.contains(words),
            "no `{words}` in:\n{}",
            self.stderr
        );
    }

    /// What the launched command printed.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.output.stdout).into_owned()
    }
}
