//! Which processes are targets, checked before anything is loaded.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::tree::with_descendants;
use crate::{
    stacks::process::{Choice, Scope},
    sys::{
        files::descriptor_path,
        procfs::{self, status},
    },
};

pub enum Selector {
    Everything,
    /// And the children that they start from now on.
    Pids(Vec<u32>),
    /// As `Pids`, with the descendants that already run.
    Trees(Vec<u32>),
    Name(Vec<u8>),
    Cgroup {
        path: PathBuf,
        directory: File,
    },
    /// The command that we launch, and its descendants.
    Launched,
}

impl Selector {
    pub fn of_pids(mut pids: Vec<u32>) -> Result<Self> {
        pids.sort_unstable();
        pids.dedup();
        pids.iter().try_for_each(|&pid| check_process(pid))?;
        Ok(Self::Pids(pids))
    }

    /// Adds the descendants that already run, where they are not targets anyway.
    pub fn with_subprocesses(self) -> Result<Self> {
        match self {
            Self::Pids(pids) => Ok(Self::Trees(pids)),
            Self::Name(name) => {
                let wanted = [&name[..name.len().min(15)], b"\n"].concat();
                let has_name = |pid: &u32| {
                    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == wanted)
                };
                let pids: Vec<u32> = procfs::running().filter(has_name).collect();
                ensure!(
                    !pids.is_empty(),
                    "no process is named {}, and --subprocesses starts from those that run now",
                    String::from_utf8_lossy(&name)
                );
                Ok(Self::Trees(pids))
            }
            other => Ok(other),
        }
    }

    /// `path` is absolute, or as `/proc/PID/cgroup` shows it.
    pub fn of_cgroup(path: &Path) -> Result<Self> {
        let shown = path
            .to_str()
            .and_then(|text| text.strip_prefix("0::"))
            .map_or(path, Path::new);
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let mounts = mounts.lines().filter_map(|line| {
            let mut fields = line.split(' ').skip(1);
            let (at, kind) = (fields.next()?, fields.next()?);
            (kind == "cgroup2")
                .then(|| Path::new(at).join(shown.strip_prefix("/").unwrap_or(shown)))
        });
        let open = |path: PathBuf| {
            let is_v2 = rustix::fs::statfs(&path).ok()?.f_type == libc::CGROUP2_SUPER_MAGIC;
            (is_v2 && path.is_dir()).then(|| File::open(&path).ok())?
        };
        let directory = [path.to_owned()].into_iter().chain(mounts).find_map(open);
        let directory = directory.with_context(|| {
            format!(
                "{} is not a v2 cgroup. `grep ^0:: /proc/PID/cgroup` shows the one that a process is in",
                path.display()
            )
        })?;
        Ok(Self::Cgroup {
            path: shown.to_owned(),
            directory,
        })
    }

    pub fn cgroup(&self) -> Option<&File> {
        match self {
            Self::Cgroup { directory, .. } => Some(directory),
            _ => None,
        }
    }

    /// The first targets, where the rest are their descendants.
    pub fn pids(&self) -> Option<Vec<u32>> {
        match self {
            Self::Pids(pids) => Some(pids.clone()),
            Self::Trees(roots) => Some(with_descendants(roots)),
            Self::Launched => Some(Vec::new()),
            _ => None,
        }
    }

    /// Our main thread, if its children are targets. Those of our other threads are our helpers.
    pub fn launcher(&self) -> Option<u32> {
        matches!(self, Self::Launched).then(std::process::id)
    }

    pub fn scope(&self) -> Scope {
        Scope {
            pids: self.pids(),
            launcher: self.launcher(),
            choice: match self {
                Self::Name(name) => Choice::Name(name.clone()),
                Self::Cgroup { directory, .. } => Choice::Cgroup(path_in_hierarchy(directory)),
                _ => Choice::Any,
            },
        }
    }

    pub fn describe(&self) -> String {
        let process = |pid: &u32| format!("{} ({pid})", status(*pid, "Name").unwrap_or_default());
        match self {
            Self::Everything => "the whole system".to_owned(),
            Self::Pids(pids) if pids.len() > 4 => format!("{} processes", pids.len()),
            Self::Pids(pids) => pids.iter().map(process).collect::<Vec<_>>().join(", "),
            Self::Trees(roots) => Self::Pids(roots.clone()).describe() + " and descendants",
            Self::Name(name) => format!("processes named {}", String::from_utf8_lossy(name)),
            Self::Cgroup { path, .. } => format!("cgroup {}", path.display()),
            Self::Launched => "the command".to_owned(),
        }
    }
}

/// A cgroup's path below its mount.
fn path_in_hierarchy(directory: &File) -> PathBuf {
    let path = fs::read_link(descriptor_path(directory)).unwrap_or_default();
    let is_cgroup = |folder: &&Path| {
        rustix::fs::statfs(*folder).is_ok_and(|status| status.f_type == libc::CGROUP2_SUPER_MAGIC)
    };
    let mount = path.ancestors().take_while(is_cgroup).last();
    let below = mount.and_then(|mount| path.strip_prefix(mount).ok());
    Path::new("/").join(below.unwrap_or(&path))
}

/// The processes in a cgroup and in those below it.
pub fn cgroup_members(directory: &File) -> Vec<u32> {
    let (mut members, mut folders) = (Vec::new(), vec![descriptor_path(directory)]);
    while let Some(folder) = folders.pop() {
        let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        members.extend(pids.lines().flat_map(str::parse::<u32>));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    members
}

fn check_process(pid: u32) -> Result<()> {
    let Some(process) = status(pid, "Tgid") else {
        bail!("there is no process {pid}. `pgrep NAME` finds a PID, and --name NAME needs none");
    };
    ensure!(
        process == pid.to_string(),
        "{pid} is a thread of process {process}. Use -p {process}, and --split thread to tell threads apart"
    );
    let is_zombie = status(pid, "State").is_some_and(|state| state.starts_with('Z'));
    ensure!(
        !is_zombie || status(pid, "Threads").is_some_and(|count| count != "1"),
        "process {pid} has already exited. To profile a short run, launch it: profiler -- COMMAND"
    );
    match File::open(format!("/proc/{pid}/maps")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            bail!("process {pid} is not yours to profile. Run this with sudo")
        }
        _ => Ok(()),
    }
}
