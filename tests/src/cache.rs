//! Compiled workloads are kept in Cargo's target folder, so that each is compiled once.

use std::{
    env,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{recording::target_folder, source};

/// Fills `folder` with what the compiler writes to its current folder. They are copies, which a
/// test may change.
#[track_caller]
pub fn compile_into(folder: &Path, compiler: &mut Command) {
    let cache = target_folder().join("workloads");
    let entry = cache.join(format!("{:016x}", key(compiler)));
    fs::create_dir_all(&cache).expect("a folder for compiled workloads");
    let lock = File::create(entry.with_extension("lock")).expect("a lock file");
    lock.lock().expect("a lock");
    if !entry.exists() {
        let staging = tempfile::tempdir_in(&cache).expect("a folder");
        run(compiler.current_dir(&staging));
        fs::rename(staging.keep(), &entry).expect("a new entry");
        // The tests are root, but `cargo clean` is not.
        let mut chown = Command::new("chown");
        chown.arg("--reference").arg(target_folder());
        run(chown.arg(&cache).arg(&entry));
    }
    lock.unlock().expect("a lock");
    copy_into(folder, &entry);
}

/// Not by `fs::copy`: a child of another test could inherit the descriptor, and keep the file busy.
#[track_caller]
pub fn copy_into(folder: &Path, entry: &Path) {
    let files = fs::read_dir(entry).expect("an entry").flatten();
    let files = files.map(|file| file.path());
    run(Command::new("cp").arg("-R").args(files).arg(folder));
}

#[track_caller]
fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output();
    let output = output.unwrap_or_else(|error| {
        panic!("CANNOT RUN: {command:?}: {error}. Use `cargo xtask test`.")
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} fails:\n{errors}");
    output.stdout
}

/// A hash of the command line, the sources that it names, the shared header and the compiler.
fn key(compiler: &Command) -> u64 {
    let mut hasher = DefaultHasher::new();
    format!("{compiler:?}").hash(&mut hasher);
    let arguments = compiler.get_args().map(PathBuf::from);
    let sources = arguments.filter(|path| path.is_absolute());
    for path in sources.chain([source("workload.h")]) {
        fs::read(path).ok().hash(&mut hasher);
    }

    // The list of packages stands for the linkers and libraries that the compiler uses.
    let search_path = env::var_os("PATH").unwrap_or_default();
    let programs = env::split_paths(&search_path).map(|folder| folder.join(compiler.get_program()));
    for path in programs.chain(["/var/lib/dpkg/status".into()]) {
        if let Ok(file) = fs::metadata(path) {
            (file.len(), file.mtime()).hash(&mut hasher);
        }
    }
    // rustup puts one program in front of every version.
    if compiler.get_program() == "rustc" {
        run(Command::new("rustc").arg("--version")).hash(&mut hasher);
    }
    hasher.finish()
}
