//! Address spaces over time: what was mapped where, in which process, when a sample was taken.
//!
//! Changes are applied ahead of the samples, and what they replace is kept for a while. So samples
//! need no sorting: each looks up its own time.

mod backing;
mod procfs;
mod space;
#[cfg(test)]
mod tests;

use std::{ops::Range, path::PathBuf};

use rustc_hash::FxHashMap;

pub use backing::{Backing, open};
pub use procfs::{cgroup, is_alive, mappings, own_peak_kib, running, status};
pub use space::{Mapping, Space};

use crate::{
    binary::Binaries,
    kernel::{self, Change, What},
    target::Selector,
};

/// Twice what the kernel lets a process have at once, unless its limit is raised.
const MOST_MAPPINGS: usize = 1 << 17;

/// What a change has made out of date.
#[derive(Debug, PartialEq, Eq)]
pub enum Replaced {
    Nothing,
    CodeOf(u32),
    Everything,
}

/// Each space carries a `T`, for whoever looks it up.
pub struct Processes<T> {
    by_pid: FxHashMap<u32, Process<T>>,
    binaries: Binaries,
    /// Any process may become a target, as opposed to the descendants of those that are.
    follows_all: bool,
    launcher: Option<u32>,
    /// Times at which nothing can be trusted, because changes were lost.
    blind: Vec<Range<u64>>,
}

struct Process<T> {
    /// Oldest first: the PID's earlier owners, and its earlier programs.
    spaces: Vec<Space<T>>,
    /// When a thread last ended, if the whole process may have.
    ending: Option<u64>,
    leader_ended: bool,
}

impl<T: Default> Processes<T> {
    pub fn new(selector: &Selector, debug_dirs: &[PathBuf]) -> Self {
        Self {
            by_pid: FxHashMap::default(),
            binaries: Binaries::new().with_debug_dirs(debug_dirs),
            follows_all: selector.pids().is_none(),
            launcher: selector.launcher(),
            blind: Vec::new(),
        }
    }

    /// Reads a running process from `/proc`, as it is from `since` on. Changes are being recorded
    /// already, so those that race with this are applied on top of it.
    pub fn adopt(&mut self, pid: u32, since: u64) {
        let mut space = Space::new(since);
        for mapped in procfs::mappings(pid).into_iter().take(MOST_MAPPINGS / 2) {
            space.map(backing::mapping(&mut self.binaries, pid, &mapped, 0), since);
        }
        // It may have ended unseen.
        self.begin(pid, space).ending = Some(since);
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied()
    }

    fn begin(&mut self, pid: u32, mut space: Space<T>) -> &mut Process<T> {
        let process = self.by_pid.entry(pid).or_insert_with(|| Process {
            spaces: Vec::new(),
            ending: None,
            leader_ended: false,
        });
        space.since = space
            .since
            .max(process.spaces.last().map_or(0, |it| it.since));
        process.spaces.push(space);
        process
    }

    pub fn apply(&mut self, change: &Change) -> Replaced {
        let &Change { time, pid, .. } = change;
        match &change.what {
            What::Lost { until } if self.blind.last().is_none_or(|it| it.end < *until) => {
                return self.start_again(time);
            }
            // It is one of an incomplete series, and what `/proc` said since is whole.
            _ if self.is_blind_at(time) => {}
            What::Mapped(mapped) => {
                if let Some(space) = self
                    .by_pid
                    .get_mut(&pid)
                    .and_then(|it| it.spaces.last_mut())
                {
                    let mapping = backing::mapping(&mut self.binaries, pid, mapped, time);
                    let replaces = space.map(mapping, time);
                    // Most of them must have been unmapped, which only `/proc` can tell.
                    if space.mappings().len() > MOST_MAPPINGS {
                        return self.start_again(time);
                    }
                    if replaces {
                        return Replaced::CodeOf(pid);
                    }
                }
            }
            What::Forked { parent } => self.fork(*parent, pid, time),
            What::Executed if self.follows_all || self.knows(pid) => {
                self.begin(pid, Space::new(time));
            }
            What::Exited { tid } => {
                if let Some(process) = self.by_pid.get_mut(&pid) {
                    process.ending = Some(time);
                    process.leader_ended |= *tid == pid;
                }
            }
            What::Executed | What::Lost { .. } | What::Throttled => {}
        }
        Replaced::Nothing
    }

    fn fork(&mut self, parent: u32, child: u32, time: u64) {
        let is_launch = self.launcher == Some(parent);
        let space = match self.current(parent) {
            Some(space) => space.fork(time),
            None if is_launch => Space::before_launch(time),
            // If it is a target after all, its first sample has it adopted.
            None => return drop(self.by_pid.remove(&child)),
        };
        self.binaries.forked(parent, child);
        let process = self.begin(child, space);
        (process.ending, process.leader_ended) = (None, false);
    }

    fn start_again(&mut self, lost_from: u64) -> Replaced {
        log::debug!("our record of mappings is out of step; reading /proc again");
        let now = kernel::now();
        self.blind.push(lost_from..now);
        let mut pids: Vec<u32> = self.pids().collect();
        if self.follows_all {
            pids.extend(running().filter(|&pid| !self.knows(pid)));
        }
        for pid in pids {
            self.adopt(pid, now);
        }
        Replaced::Everything
    }

    fn is_blind_at(&self, time: u64) -> bool {
        self.blind.iter().any(|it| it.contains(&time))
    }

    pub fn current(&mut self, pid: u32) -> Option<&mut Space<T>> {
        self.by_pid.get_mut(&pid)?.spaces.last_mut()
    }

    pub fn at(&mut self, pid: u32, time: u64) -> Option<&mut Space<T>> {
        if self.is_blind_at(time) {
            return None;
        }
        let spaces = &mut self.by_pid.get_mut(&pid)?.spaces;
        spaces.iter_mut().rfind(|it| it.since <= time)
    }

    /// Drops what only samples from before `time` could need.
    pub fn forget_before(&mut self, time: u64) {
        self.blind.retain(|it| it.end > time);
        self.by_pid.retain(|&pid, process| {
            if process.ending.is_some_and(|ended| ended < time) {
                if !procfs::exists(pid) {
                    self.binaries.exited(pid);
                    return false;
                }
                if !process.leader_ended {
                    process.ending = None;
                }
            }
            let current = process.spaces.iter().rposition(|it| it.since <= time);
            process.spaces.drain(..current.unwrap_or(0));
            process
                .spaces
                .iter_mut()
                .for_each(|it| it.forget_before(time));
            true
        });
        self.binaries.trim();
    }
}
