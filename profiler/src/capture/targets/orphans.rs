//! Following a launched daemon. Its orphans become our children, so the last one's end is known.

use std::os::fd::OwnedFd;

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, WaitOptions, getpid, pidfd_open, set_child_subreaper, waitpid},
};

use super::tree::children_by_parent;
use crate::sys::helper;

/// Nothing announces a new orphan, so one may stay a zombie for this long.
const PERIOD: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Call it before the launch.
pub fn adopt() -> rustix::io::Result<()> {
    set_child_subreaper(Some(getpid()))
}

/// Reaps orphans until the command has ended and none is left. The command is not reaped.
pub fn wait_for_all(command: u32, descriptor: &OwnedFd) {
    loop {
        // After the command's end, each living descendant is below an orphan that we have not reaped.
        let at_once = Timespec::default();
        let has_ended = poll(
            &mut [PollFd::new(descriptor, PollFlags::IN)],
            Some(&at_once),
        ) == Ok(1);
        let mut orphans = children_by_parent()
            .remove(&std::process::id())
            .unwrap_or_default();
        orphans.retain(|&pid| pid != command && !helper::is_helper(pid));
        if has_ended && orphans.is_empty() {
            return;
        }
        let orphans = orphans.iter().filter_map(|&pid| Pid::from_raw(pid as i32));
        let orphans: Vec<Pid> = orphans.collect();
        let open = |&pid: &Pid| pidfd_open(pid, PidfdFlags::empty()).ok();
        let opened: Vec<OwnedFd> = orphans.iter().filter_map(open).collect();
        let watched = opened.iter().chain((!has_ended).then_some(descriptor));
        let mut watched: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let _ = poll(&mut watched, Some(&PERIOD));
        for pid in orphans {
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
    }
}
