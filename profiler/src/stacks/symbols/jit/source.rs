//! Where a process's perf map is, and whether a file found there is really its own.

use std::{
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

use crate::stacks::binary::Root;

/// Start times and file times both come from coarse clocks.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
/// The age assumed for a process that was gone before we could ask.
const ASSUMED_AGE: Duration = Duration::from_secs(2);

pub struct Source {
    /// The process's `/tmp`, unless that is ours.
    folder: Option<Root>,
    /// Made from the PID by which the process knows itself.
    name: PathBuf,
    /// Its real, effective, saved and file-system user ids. Empty if unknown.
    users: Vec<u32>,
    started: SystemTime,
    pub program: String,
}

impl Source {
    pub fn of(pid: u32) -> Self {
        let status = read(&format!("/proc/{pid}/status"));
        let numbers = |key: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(key));
            line.unwrap_or_default()
                .split_whitespace()
                .flat_map(str::parse)
                .collect()
        };
        // The main thread may have exited, and then only the others have a root.
        let threads = fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten();
        let mut threads = threads.flatten().take(8).map(|entry| entry.path());
        let thread = threads.find(|thread| thread.join("root").exists());
        let program = thread
            .as_ref()
            .and_then(|thread| thread.join("exe").read_link().ok());
        let program = program.as_ref().and_then(|path| path.file_name());
        Self {
            folder: thread.and_then(|thread| foreign_tmp(&thread)),
            name: format!("perf-{}.map", numbers("NSpid:").last().unwrap_or(&pid)).into(),
            users: numbers("Uid:"),
            started: SystemTime::now() - age(pid).unwrap_or(ASSUMED_AGE) - CLOCK_SLACK,
            program: program.unwrap_or_default().to_string_lossy().into_owned(),
        }
    }

    /// The caller vouches for what is in `folder`. With none, the name is empty and opens nothing.
    pub fn recorded(pid: u32, folder: Option<&Path>) -> Self {
        let folder = folder.and_then(|folder| Root::at(folder.to_str()?));
        let name = folder.as_ref().map(|_| format!("perf-{pid}.map"));
        Self {
            folder,
            name: name.unwrap_or_default().into(),
            users: Vec::new(),
            started: SystemTime::UNIX_EPOCH,
            program: String::new(),
        }
    }

    pub fn open(&self) -> Option<File> {
        match &self.folder {
            Some(folder) => folder.open_no_link(&self.name),
            None => Root::at("/tmp")?.open_no_link(&self.name),
        }
    }

    /// Anyone may write to `/tmp`, or link another's file there.
    pub fn could_own(&self, file: &Metadata) -> bool {
        let is_owner = self.users.is_empty() || self.users.contains(&file.uid());
        (is_owner || file.uid() == 0) && file.nlink() <= 1
    }

    pub fn started_after_last_write_of(&self, file: &Metadata) -> bool {
        file.modified().is_ok_and(|time| time < self.started)
    }
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn foreign_tmp(thread: &Path) -> Option<Root> {
    let folder = Root::at(thread.join("root").to_str()?)?.directory(Path::new("/tmp"))?;
    Some(folder).filter(|folder| !folder.is_at("/tmp"))
}

fn age(pid: u32) -> Option<Duration> {
    let stat = read(&format!("/proc/{pid}/stat"));
    let ticks: f64 = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()?;
    let started = ticks / rustix::param::clock_ticks_per_second() as f64;
    let now = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    now.checked_sub(Duration::try_from_secs_f64(started).ok()?)
}
