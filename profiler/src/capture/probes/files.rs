//! The files in which a target's functions may be.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};

use crate::{
    capture::targets::{Selector, Target, libraries},
    stacks::binary::{Binaries, Binary},
    sys::{failure::Failure, files::descriptor_path, procfs},
};

pub struct File {
    pub binary: Arc<Binary>,
    /// Whether the file is an executable, as opposed to a library.
    pub is_program: bool,
    /// The targets that map it now.
    pub pids: Vec<u32>,
}

impl File {
    /// The kernel knows a process's probes by the memory of its main thread, which may have exited.
    pub fn can_be_probed_by_pid(&self) -> bool {
        let has_main_thread = |pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok();
        !self.pids.is_empty() && self.pids.iter().all(has_main_thread)
    }

    fn inode(&self) -> Option<Inode> {
        let status = self.binary.file()?.metadata().ok()?;
        Some(Inode {
            device: status.dev(),
            number: status.ino(),
        })
    }
}

#[derive(PartialEq, Eq)]
struct Inode {
    device: u64,
    number: u64,
}

pub struct Files {
    pub all: Vec<File>,
    targets: Vec<u32>,
}

impl Files {
    pub fn of(target: &Target) -> Result<Self> {
        let mut files = Self {
            all: Vec::new(),
            targets: running_targets(&target.selector),
        };
        files.add_mapped();
        match (&target.selector, &target.command) {
            (Selector::Launched, Some(command)) => {
                let program = command.program();
                let path = libraries::on_path(program).ok_or_else(|| {
                    let program = program.display();
                    Failure::CommandNotFound(format!(
                        "{program}: command not found. Check its path"
                    ))
                })?;
                files.add_program(&path);
            }
            (Selector::Name(name), _) if files.targets.is_empty() => {
                if let Some(path) = libraries::on_path(OsStr::from_bytes(name)) {
                    files.add_program(&path);
                }
            }
            _ => {}
        }
        Ok(files)
    }

    fn add_mapped(&mut self) {
        let mut binaries = Binaries::new();
        for &pid in &self.targets {
            let program = fs::read_link(format!("/proc/{pid}/exe")).ok();
            let mappings = procfs::mappings(pid);
            for (index, mapped) in mappings
                .iter()
                .filter(|mapped| mapped.inode != 0)
                .enumerate()
            {
                let binary = binaries.open(pid, mapped, 0);
                // The link is gone once the main thread has exited.
                let is_program = program.as_ref().map_or(index == 0, |path| {
                    path.as_os_str().as_bytes() == mapped.path
                });
                match self
                    .all
                    .iter_mut()
                    .find(|known| known.binary.id() == binary.id())
                {
                    Some(file) if file.pids.last() != Some(&pid) => file.pids.push(pid),
                    Some(_) => {}
                    None => self.all.push(File {
                        binary,
                        is_program,
                        pids: vec![pid],
                    }),
                }
            }
        }
    }

    fn add_program(&mut self, path: &Path) {
        let program = Binary::from_path(path);
        let needed = libraries::needed_by(&program);
        self.add(program, true);
        for library in needed {
            self.add(library, false);
        }
    }

    /// Returns its index. A file that had two would have each call counted twice.
    fn add(&mut self, binary: Binary, is_program: bool) -> usize {
        let file = File {
            binary: Arc::new(binary),
            is_program,
            pids: Vec::new(),
        };
        let inode = file.inode();
        let known = self
            .all
            .iter()
            .position(|known| inode.is_some() && known.inode() == inode);
        known.unwrap_or_else(|| {
            self.all.push(file);
            self.all.len() - 1
        })
    }

    /// The indices of the files that a path or a library's name stands for. The targets' own come
    /// first: any other is one that they may load later.
    pub fn named(&mut self, name: &str) -> Result<Vec<usize>> {
        let is_named = |&index: &usize| is_name_of(name, self.all[index].binary.path());
        let mut found: Vec<usize> = (0..self.all.len()).filter(is_named).collect();
        if found.is_empty() {
            let mut paths = libraries::installed();
            paths.retain(|path| is_name_of(name, &path.to_string_lossy()));
            let mut binaries: Vec<Binary> = paths
                .iter()
                .map(Binary::from_path)
                .filter(libraries::is_native)
                .collect();
            if binaries.is_empty() {
                let path = Some(name.into()).filter(|given: &std::path::PathBuf| given.is_file());
                binaries.extend(
                    path.or_else(|| libraries::on_path(name.as_ref()))
                        .map(Binary::from_path),
                );
            }
            found.extend(binaries.into_iter().map(|binary| self.add(binary, false)));
        }
        ensure!(
            !found.is_empty(),
            "there is no program or library `{name}`, in the target or on this machine. Give its path"
        );
        Ok(found)
    }

    /// For each of these files, how many processes map it that are not targets.
    pub fn bystanders(&self, indices: &[usize]) -> Vec<usize> {
        // Device numbers are no help: on overlayfs and btrfs, `stat` and `maps` differ in them.
        let identity = |&index: &usize| {
            let file = &self.all[index];
            let real = file
                .binary
                .file()
                .and_then(|opened| descriptor_path(&opened).read_link().ok());
            Some((file.inode()?.number, real?.file_name()?.as_bytes().to_vec()))
        };
        let identities: Vec<_> = indices.iter().map(identity).collect();
        let mut counts = vec![0; indices.len()];
        for pid in others().filter(|pid| !self.targets.contains(pid)) {
            let mappings = procfs::mappings(pid);
            for (count, identity) in counts.iter_mut().zip(&identities) {
                let is_mapped = |(inode, name): &(u64, Vec<u8>)| {
                    mappings
                        .iter()
                        .any(|mapped| mapped.inode == *inode && mapped.path.ends_with(name))
                };
                *count += usize::from(identity.as_ref().is_some_and(is_mapped));
            }
        }
        counts
    }
}

/// `libc.so.6` is also `libc` and `c`.
fn is_name_of(name: &str, path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or(path);
    let mut forms = [Some(file), file.strip_prefix("lib")].into_iter().flatten();
    let is_version = |rest: &str| {
        let number = rest.strip_prefix(['.', '-']);
        rest.is_empty()
            || rest.starts_with(".so")
            || number.is_some_and(|number| number.starts_with(|first: char| first.is_ascii_digit()))
    };
    path == name || forms.any(|form| form.strip_prefix(name).is_some_and(is_version))
}

fn others() -> impl Iterator<Item = u32> {
    procfs::running().filter(|&pid| pid != std::process::id())
}

fn running_targets(selector: &Selector) -> Vec<u32> {
    match selector {
        Selector::Launched => Vec::new(),
        Selector::Pids(_) | Selector::Trees(_) => selector.pids().unwrap_or_default(),
        Selector::Everything => others().collect(),
        Selector::Name(name) => {
            let line = [&name[..name.len().min(15)], b"\n"].concat();
            others()
                .filter(|pid| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm == line))
                .collect()
        }
        Selector::Cgroup { directory, .. } => {
            let (mut folders, mut pids) = (vec![descriptor_path(directory)], Vec::new());
            while let Some(folder) = folders.pop() {
                let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
                pids.extend(list.lines().filter_map(|pid| pid.parse::<u32>().ok()));
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                folders.extend(
                    entries
                        .map(|entry| entry.path())
                        .filter(|path| path.is_dir()),
                );
            }
            pids
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_has_short_names() {
        for name in ["c", "libc", "libc.so", "libc.so.6", "/lib/libc.so.6"] {
            assert!(is_name_of(name, "/lib/libc.so.6"), "{name}");
        }
        assert!(is_name_of("libc", "/lib/libc-2.31.so"));
        for path in ["/lib/libcrypt.so.1", "/lib/libc-ares.so", "/c/libm.so"] {
            assert!(!is_name_of("c", path), "{path}");
        }
    }
}
