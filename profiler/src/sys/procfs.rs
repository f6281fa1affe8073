//! What `/proc` says of processes.

use std::fs;

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

/// A mapping. Most users of this see only those of code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapped {
    pub tid: u32,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
    pub generation: u64,
    pub path: Vec<u8>,
    /// It cannot be executed.
    pub is_data: bool,
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn running() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

pub fn exists(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

/// Unlike a zombie, or a process in the last of its exit, it has memory.
pub fn is_alive(pid: u32) -> bool {
    status(pid, "VmSize").is_some()
}

/// The process's code.
pub fn mappings(pid: u32) -> Vec<Mapped> {
    let mut all = all_mappings(pid);
    all.retain(|mapped| !mapped.is_data);
    all
}

/// Its data too. A leader that has exited shows nothing, so any living thread will do.
pub fn all_mappings(pid: u32) -> Vec<Mapped> {
    let through = |tid: u32| {
        let text = fs::read(format!("/proc/{tid}/maps"))
            .ok()
            .filter(|text| !text.is_empty())?;
        Some(
            text.split(|&byte| byte == b'\n')
                .filter_map(|line| parse(line, tid))
                .collect(),
        )
    };
    through(pid)
        .or_else(|| numbered_entries(&format!("/proc/{pid}/task")).find_map(through))
        .unwrap_or_default()
}

/// `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE   PATH`
pub fn parse(line: &[u8], tid: u32) -> Option<Mapped> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let (start, end) = next()?.split_once('-')?;
    let is_data = !next()?.contains('x');
    let (offset, (major, minor), inode) = (next()?, next()?.split_once(':')?, next()?);
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    Some(Mapped {
        tid,
        start: hex(start)?,
        end: hex(end).filter(|&end| Some(end) > hex(start))?,
        offset: hex(offset)?,
        major: hex(major)? as u32,
        minor: hex(minor)? as u32,
        inode: inode.parse().ok()?,
        generation: 0,
        is_data,
        path: fields
            .next()
            .unwrap_or_default()
            .trim_ascii_start()
            .to_vec(),
    })
}

/// The process's cgroup in the v2 hierarchy.
pub fn cgroup(pid: u32) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix("0::"))?
            .to_owned(),
    )
}

/// A field of `/proc/PID/status`.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}
