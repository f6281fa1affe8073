//! Compiling and running the programs in `workloads/`.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use tempfile::TempDir;

use crate::cache::{compile_into, copy_into};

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

/// A test's own copy of a compiled workload, named as its source is. Its folder is deleted with
/// the value.
pub struct Build {
    pub path: PathBuf,
    pub folder: TempDir,
}

/// Compiles a workload in C, C++, Go, Rust or Java as a distribution would, then with `flags`.
/// Java's classes are in the build's folder. Go's flags may end in the paths of more sources.
#[track_caller]
pub fn build(name: &str, flags: &[&str]) -> Build {
    let compiler = match name.rsplit('.').next() {
        Some("c") => "gcc",
        Some("cpp") => "g++",
        Some("go") => "go",
        Some("rs") => "rustc",
        Some("java") => "javac",
        _ => panic!("no compiler is known for {name}"),
    };
    Build::with(compiler, name, flags)
}

impl Build {
    #[track_caller]
    pub fn with(compiler: &str, name: &str, flags: &[&str]) -> Self {
        let (folder, source) = (scratch(), source(name));
        let program = source.file_stem().expect("a file name");
        let mut command = Command::new(compiler);
        match compiler {
            "go" => command
                .env("CGO_ENABLED", "1")
                .args(["build", "-o"])
                .arg(program)
                .args(flags)
                .arg(&source),
            "rustc" => command
                .env("RUSTC_BOOTSTRAP", "1")
                .arg("-O")
                .args(flags)
                .arg(&source),
            "javac" => command.args(["-d", "."]).args(flags).arg(&source),
            _ => command
                .args("-O2 -fomit-frame-pointer -pthread -Wall -Werror -o".split(' '))
                .arg(program)
                .arg(&source)
                .args(flags),
        };
        match env::var_os("PROFILER_BUILT") {
            // A guest has no compilers, and is given a folder for each source.
            Some(built) => copy_into(folder.path(), &Path::new(&built).join(name)),
            None => compile_into(folder.path(), &mut command),
        }
        let path = folder.path().join(program);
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
