//! The machine that a recording was made on, and how much of it is this one.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use linux_perf_data::DsoKey;
use rustix::time::{ClockId, clock_gettime};

use crate::{formats::perf_data::PerfData, stacks::symbols::PerfMap, sys::clock};

/// How long perf may take to finish its file after the last sample.
const FINISHING: Duration = Duration::from_secs(10);

pub struct Machine {
    pub host: String,
    pub is_this_host: bool,
    /// It is this host, with the same release of the kernel, and the file is newer than its boot.
    pub is_this_boot: bool,
    /// Empty if it was not recorded.
    pub kernel_id: Vec<u8>,
    /// The recording had ended by then.
    pub written: SystemTime,
    /// From its first sample to its last, if the file says.
    length: Option<Duration>,
    owner: Option<u32>,
    /// The folders that the user has named.
    debug_dirs: Vec<PathBuf>,
}

pub fn is_running_kernel(build_id: &[u8]) -> bool {
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    build_id.len() >= 8 && memchr::memmem::find(&notes, build_id).is_some()
}

impl Machine {
    pub fn of(data: &PerfData, debug_dirs: &[PathBuf]) -> Self {
        let (description, here) = (&data.description, rustix::system::uname());
        let host = description.hostname().ok().flatten().unwrap_or_default();
        let release = description.os_release().ok().flatten().unwrap_or_default();
        let kernel = (description.build_ids().ok()).and_then(|mut ids| ids.remove(&DsoKey::Kernel));
        let kernel_id = kernel.map(|kernel| kernel.build_id).unwrap_or_default();
        let now = SystemTime::now();
        let written = data.status.as_ref().and_then(|file| file.modified().ok());
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let is_this_host = host.as_bytes() == here.nodename().to_bytes();
        let times = description.sample_time_range().ok().flatten();
        let length =
            times.and_then(|times| times.last_sample_time.checked_sub(times.first_sample_time));
        Self {
            host: host.to_owned(),
            is_this_host,
            is_this_boot: is_this_host
                && release.as_bytes() == here.release().to_bytes()
                && (kernel_id.is_empty() || is_running_kernel(&kernel_id))
                && written.is_none_or(|written| written >= now - uptime),
            kernel_id,
            // What comes through a pipe may be being recorded still.
            written: written.unwrap_or(now + Duration::from_secs(1 << 32)),
            length: length.map(Duration::from_nanos),
            owner: data.status.as_ref().map(MetadataExt::uid),
            debug_dirs: debug_dirs.to_vec(),
        }
    }

    /// A date by which something that has this time in the recording had surely happened, if it was
    /// on this host. A time of zero is not known.
    pub fn latest_date_of(&self, time: u64) -> SystemTime {
        // perf's clock counts from the boot, as ours does, but drifts from it.
        let drift = Duration::from_secs(5) + Duration::from_nanos(time / 1000);
        let boot = SystemTime::now() - Duration::from_nanos(clock::now());
        match time {
            0 => self.written,
            _ => (self.written).min(boot + Duration::from_nanos(time) + drift),
        }
    }

    /// A perf map has nothing in it to tell whose it is. So it must be in a folder that the user has
    /// named, or have been last written here while the process that had its PID was being recorded.
    pub fn perf_map(&self, pid: u32) -> Arc<PerfMap> {
        let name = format!("perf-{pid}.map");
        let is_recorded = |file: fs::Metadata| {
            let age =
                (file.modified().ok()).and_then(|date| self.written.duration_since(date).ok());
            let owners = [
                Some(0),
                Some(rustix::process::geteuid().as_raw()),
                self.owner,
            ];
            owners.contains(&Some(file.uid()))
                && (age.zip(self.length)).is_some_and(|(age, length)| age <= length + FINISHING)
        };
        let given = self.debug_dirs.iter().find(|dir| dir.join(&name).exists());
        let folder = given.map(PathBuf::as_path).or_else(|| {
            let usual = Path::new("/tmp");
            let is_there = || usual.join(&name).symlink_metadata().is_ok_and(is_recorded);
            (self.is_this_boot && is_there()).then_some(usual)
        });
        PerfMap::recorded(pid, folder)
    }
}
