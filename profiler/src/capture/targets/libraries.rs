//! The files that a program will map, found as the shell and the dynamic loader would find them.
//! Nothing is run to ask: the program is untrusted, and we are root.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use crate::stacks::binary::{Binary, open_regular};

const MAX_LIBRARIES: usize = 1024;
/// In one file's search path.
const MAX_FOLDERS: usize = 256;
/// As much of a `#!` line as the kernel reads.
const LONGEST_SHEBANG: u64 = 256;
const USUAL_FOLDERS: [&str; 5] = ["/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib"];

pub fn on_path(program: &OsStr) -> Option<PathBuf> {
    let can_run = |path: &PathBuf| {
        fs::metadata(path)
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    match program.as_bytes().contains(&b'/') {
        true => Some(program.into()).filter(|path: &PathBuf| path.exists()),
        false => env::split_paths(&env::var_os("PATH")?)
            .map(|folder| folder.join(program))
            .find(can_run),
    }
}

/// The files that a command is likely to run: its program, or the two of a line such as
/// `#!/usr/bin/env python3`, and their libraries.
pub fn run_by(command: &OsStr) -> impl Iterator<Item = Binary> + use<> {
    let open = |name: &OsStr| on_path(name).map(Binary::from_path);
    let (path, mut start) = (on_path(command), Vec::new());
    if let Some(file) = path.as_deref().and_then(open_regular) {
        let _ = BufReader::new(file.take(LONGEST_SHEBANG)).read_until(b'\n', &mut start);
    }
    let programs = match start.strip_prefix(b"#!") {
        Some(line) => {
            let words = line.split(u8::is_ascii_whitespace).map(OsStr::from_bytes);
            words.filter_map(open).filter(is_native).take(2).collect()
        }
        None => Vec::from_iter(path.map(Binary::from_path)),
    };
    programs.into_iter().flat_map(|program| {
        let needed = needed_by(&program);
        [program].into_iter().chain(needed)
    })
}

/// Whether it is a program or library of our own architecture.
pub fn is_native(binary: &Binary) -> bool {
    let machine = match cfg!(target_arch = "aarch64") {
        true => object::elf::EM_AARCH64,
        false => object::elf::EM_X86_64,
    };
    binary.is_64_bit() && binary.machine() == machine
}

/// The paths in the loader's cache. In each of its formats they are plain strings.
pub fn installed() -> Vec<PathBuf> {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let paths = cache
        .split(|&byte| byte == 0)
        .filter(|text| text.starts_with(b"/") && text.len() > 8);
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

/// The libraries that a program needs, and those that they need.
pub fn needed_by(program: &Binary) -> Vec<Binary> {
    let installed = installed();
    let from_environment =
        env::var_os("LD_LIBRARY_PATH").map(|list| env::split_paths(&list).collect());
    let from_environment: Vec<PathBuf> = from_environment.unwrap_or_default();
    let native = |path: PathBuf| Some(Binary::from_path(path)).filter(is_native);

    let programs_own = folders(program, DT_RPATH);
    let (mut found, mut names) = (Vec::<Binary>::new(), Vec::new());
    for next in 0..MAX_LIBRARIES {
        let Some(file) = next
            .checked_sub(1)
            .map_or(Some(program), |index| found.get(index))
        else {
            break;
        };
        let first = [folders(file, DT_RPATH), programs_own.clone()].concat();
        let search = [first, from_environment.clone(), folders(file, DT_RUNPATH)].concat();
        for name in file
            .dynamic_strings(DT_NEEDED)
            .into_iter()
            .take(MAX_LIBRARIES)
        {
            if name.is_empty() || names.len() == MAX_LIBRARIES || names.contains(&name) {
                continue;
            }
            let own = search.iter().find_map(|folder| native(folder.join(&name)));
            // The cache may have a build for each level of processor.
            let cached = installed
                .iter()
                .filter(|path| own.is_none() && path.ends_with(&name));
            let mut files: Vec<Binary> = cached.cloned().filter_map(native).collect();
            files.extend(own);
            if files.is_empty() {
                files.extend(
                    USUAL_FOLDERS
                        .iter()
                        .find_map(|folder| native(Path::new(folder).join(&name))),
                );
            }
            found.extend(files);
            names.push(name);
        }
    }
    found
}

fn folders(binary: &Binary, tag: impl Into<i64>) -> Vec<PathBuf> {
    let real = fs::canonicalize(binary.path()).unwrap_or_default();
    let origin = real.parent().unwrap_or(&real).to_string_lossy();
    let lists = binary.dynamic_strings(tag).join(":");
    let folders = lists.split(':').filter(|folder| !folder.is_empty());
    folders
        .take(MAX_FOLDERS)
        .map(|folder| {
            folder
                .replace("${ORIGIN}", &origin)
                .replace("$ORIGIN", &origin)
                .into()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_runs_the_programs_on_its_first_line() {
        let folder = tempfile::tempdir().unwrap();
        let names = |text: &str| {
            let script = folder.path().join("script");
            fs::write(&script, text).unwrap();
            let files = run_by(script.as_os_str());
            let names = files.map(|file| file.name().to_owned());
            let names = names.filter(|name| !name.contains(".so") || name == "libc.so.6");
            names.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names("#!/bin/sh\ncat\n"), "sh libc.so.6");
        assert_eq!(
            names("#! /usr/bin/env -S cat -u\r\n"),
            "env libc.so.6 cat libc.so.6"
        );
        assert_eq!(names("#!/no/such/program /dev/zero /\n"), "");
    }
}
