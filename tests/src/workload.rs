//! Compiling and running the programs in `workloads/`.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use tempfile::TempDir;

/// A folder that anyone may read, deleted with the value.
pub fn scratch() -> TempDir {
    let readable = fs::Permissions::from_mode(0o755);
    let folder = tempfile::Builder::new().permissions(readable).tempdir();
    folder.expect("a temporary folder")
}

/// The path of a file in `workloads/`.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("workloads")
        .join(name)
}

/// A compiled workload, named as its source is. Its folder is deleted with the value.
pub struct Build {
    pub path: PathBuf,
    pub folder: TempDir,
}

/// Compiles a C or C++ workload as a distribution would, then with `flags`.
#[track_caller]
pub fn build(name: &str, flags: &[&str]) -> Build {
    Build::with(
        if name.ends_with(".c") { "gcc" } else { "g++" },
        name,
        flags,
    )
}

impl Build {
    #[track_caller]
    pub fn with(compiler: &str, name: &str, flags: &[&str]) -> Self {
        let folder = scratch();
        let source = source(name);
        let path = folder.path().join(source.file_stem().expect("a file name"));
        let output = Command::new(compiler)
            .args([
                "-O2",
                "-fomit-frame-pointer",
                "-pthread",
                "-Wall",
                "-Werror",
            ])
            .arg(&source)
            .arg("-o")
            .arg(&path)
            .args(flags)
            .output()
            .unwrap_or_else(|error| {
                panic!("CANNOT RUN: {compiler}: {error}. Use `cargo xtask test`.")
            });
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{name} does not build:\n{errors}");
        Self { path, folder }
    }

    /// Starts it, and waits for its first line of output.
    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(Command::new(&self.path).args(args))
    }
}

/// A process that is killed with the value.
pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    /// Starts the command, and waits for its first line of output, which says that it is ready.
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("CANNOT RUN: {command:?}: {error}"));
        let stdout = BufReader::new(child.stdout.take().expect("a pipe"));
        let mut running = Self { child, stdout };
        assert!(!running.read_line().is_empty(), "{command:?} ended early");
        running
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of output, or nothing at its end.
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).expect("text");
        line
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
