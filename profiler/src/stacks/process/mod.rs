//! Address spaces over time: what was mapped where, in which process, when a sample was taken.
//!
//! Changes are applied ahead of the samples, and what they replace is kept for a while. So samples
//! need no sorting: each looks up its own time.

mod backing;
mod copied;
mod dormant;
mod moved;
mod recorded;
mod sideband;
mod space;
#[cfg(test)]
mod tests;
mod titles;

use std::{ops::Range, path::PathBuf};

pub use backing::Backing;
pub use dormant::Choice;
pub use recorded::RecordedCode;
use rustc_hash::FxHashMap;
pub use sideband::{SidebandEvent, SidebandKind};
pub use space::{AddressSpace, JitRules, Mapping};
pub use titles::Titles;

use crate::{
    stacks::binary::Binaries,
    sys::{
        clock,
        procfs::{self, Mapped},
    },
};

/// Twice what the kernel lets a process have at once, unless its limit is raised.
const MAX_MAPPINGS: usize = 1 << 17;

/// Which processes to follow.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The first targets, where the rest are their descendants. With `None`, any process may be one.
    pub pids: Option<Vec<u32>>,
    /// A thread whose children are targets, though it is none itself.
    pub launcher: Option<u32>,
    pub choice: Choice,
}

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
    choice: Choice,
    is_resting: bool,
    last_read: u64,
    /// No change has been lost since this time.
    unbroken_since: u64,
    /// Times at which nothing can be trusted, because changes were lost.
    blind: Vec<Range<u64>>,
}

struct Process<T> {
    /// Oldest first: the PID's earlier owners, and its earlier programs.
    spaces: Vec<AddressSpace<T>>,
    /// When a thread last ended, if the whole process may have.
    ending: Option<u64>,
    leader_ended: bool,
}

/// Whether all its threads have ended, and it only waits for its parent.
fn is_zombie(pid: u32) -> bool {
    procfs::status(pid, "Threads").is_some_and(|count| count == "1") && !procfs::is_alive(pid)
}

/// Adds the code among a process's mappings of every kind.
fn map_all<T: Default>(
    space: &mut AddressSpace<T>,
    binaries: &mut Binaries,
    pid: u32,
    all: &[Mapped],
    since: u64,
) {
    let code = all.iter().filter(|mapped| !mapped.is_data);
    for mapped in code.take(MAX_MAPPINGS / 2) {
        let whole = backing::mapping(binaries, pid, mapped, 0);
        let beside = if whole.backing.is_elf() {
            Vec::new()
        } else {
            copied::files_beside(binaries, pid, mapped, all)
        };
        for mapping in copied::recognise(whole, mapped.tid, &beside) {
            space.map(mapping, since);
        }
    }
}

impl<T: Default> Processes<T> {
    pub fn new(scope: &Scope, debug_dirs: &[PathBuf]) -> Self {
        Self {
            by_pid: FxHashMap::default(),
            binaries: Binaries::new().with_debug_dirs(debug_dirs),
            follows_all: scope.pids.is_none(),
            launcher: scope.launcher,
            choice: scope.choice.clone(),
            is_resting: false,
            last_read: 0,
            unbroken_since: 0,
            blind: Vec::new(),
        }
    }

    /// Reads a running process from `/proc`, as it is from `since` on. Changes are being recorded
    /// already, so those that race with this are applied on top of it.
    /// Returns how many mappings of any kind it has.
    pub fn adopt(&mut self, pid: u32, since: u64) -> usize {
        let (mut space, all) = (AddressSpace::new(since), procfs::all_mappings(pid));
        map_all(&mut space, &mut self.binaries, pid, &all, since);
        // It may have ended unseen.
        self.begin(pid, space).ending = Some(since);
        all.len()
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied()
    }

    fn begin(&mut self, pid: u32, mut space: AddressSpace<T>) -> &mut Process<T> {
        let process = self.by_pid.entry(pid).or_insert_with(|| Process {
            spaces: Vec::new(),
            ending: None,
            leader_ended: false,
        });
        space.since = space
            .since
            .max(process.spaces.last().map_or(0, |last| last.since));
        // What `/proc` showed may have been the new space.
        if let Some(last) = process.spaces.last_mut()
            && last.read_at > space.since
        {
            *last = AddressSpace::dormant(last.since);
        }
        process.spaces.push(space);
        process
    }

    pub fn apply(&mut self, change: &SidebandEvent) -> Replaced {
        let &SidebandEvent { time, pid, .. } = change;
        match &change.kind {
            SidebandKind::Lost { until }
                if self.blind.last().is_none_or(|last| last.end < *until) =>
            {
                return self.start_again(time);
            }
            // It is one of an incomplete series, and what `/proc` said since is whole.
            _ if self.is_blind_at(time) => {}
            SidebandKind::Mapped(mapped) => {
                self.notice(pid);
                if let Some(space) = self
                    .by_pid
                    .get_mut(&pid)
                    .and_then(|process| process.spaces.last_mut())
                {
                    if let Some(dormant) = &mut space.dormant {
                        dormant.record(mapped, time);
                        return Replaced::Nothing;
                    }
                    if time < space.read_at {
                        space.doubt_before(&(mapped.start..mapped.end), time);
                    }
                    let whole = backing::mapping(&mut self.binaries, pid, mapped, time);
                    let range = whole.range.clone();
                    let mut replaces = false;
                    for mapping in copied::recognise(whole, mapped.tid, space.backings_near(&range))
                    {
                        replaces |= space.map(mapping, time);
                    }
                    space.audit.is_due = true;
                    // Most of them must have been unmapped, which only `/proc` can tell.
                    if space.mappings().len() > MAX_MAPPINGS {
                        return self.start_again(time);
                    }
                    if replaces {
                        return Replaced::CodeOf(pid);
                    }
                }
            }
            SidebandKind::Forked { parent, thread } => self.fork(*parent, *thread, pid, time),
            SidebandKind::Executed if self.follows_all || self.knows(pid) => {
                let mut space = AddressSpace::new(time);
                space.dormant = (!self.is_wanted(pid)).then(dormant::Dormant::since_exec);
                self.begin(pid, space);
            }
            SidebandKind::Exited { tid } => {
                if let Some(process) = self.by_pid.get_mut(&pid) {
                    process.ending = Some(time);
                    process.leader_ended |= *tid == pid;
                }
            }
            SidebandKind::Executed | SidebandKind::Lost { .. } | SidebandKind::Throttled => {}
        }
        Replaced::Nothing
    }

    fn fork(&mut self, parent: u32, thread: u32, child: u32, time: u64) {
        let is_launch = self.launcher == Some(thread);
        self.notice(parent);
        // A child may end before it can be read, so a target that forks is read now.
        if self.current(parent).is_some_and(|space| space.is_dormant()) && self.is_wanted(parent) {
            self.wake(parent, time);
        }
        let space = match self.current(parent) {
            Some(space) if time < space.read_at => AddressSpace::dormant(time),
            Some(space) => space.fork(time),
            None if is_launch => AddressSpace::before_launch(time),
            // If it is a target after all, its first sample has it adopted.
            None => return drop(self.by_pid.remove(&child)),
        };
        self.binaries.forked(parent, child);
        let process = self.begin(child, space);
        (process.ending, process.leader_ended) = (None, false);
    }

    fn start_again(&mut self, lost_from: u64) -> Replaced {
        log::debug!("our record of mappings is out of step; reading /proc again");
        let now = clock::now();
        self.blind.push(lost_from..now);
        self.unbroken_since = now;
        for pid in self.pids().collect::<Vec<_>>() {
            if self.current(pid).is_some_and(|space| space.is_dormant()) {
                self.begin_dormant(pid, now);
            } else {
                self.adopt(pid, now);
            }
        }
        Replaced::Everything
    }

    fn is_blind_at(&self, time: u64) -> bool {
        self.blind.iter().any(|times| times.contains(&time))
    }

    pub fn current(&mut self, pid: u32) -> Option<&mut AddressSpace<T>> {
        self.by_pid.get_mut(&pid)?.spaces.last_mut()
    }

    pub fn at(&mut self, pid: u32, time: u64) -> Option<&mut AddressSpace<T>> {
        if self.is_blind_at(time) {
            return None;
        }
        let spaces = &mut self.by_pid.get_mut(&pid)?.spaces;
        spaces.iter_mut().rfind(|space| space.since <= time)
    }

    /// Drops what only samples from before `time` could need.
    pub fn forget_before(&mut self, time: u64) {
        self.blind.retain(|times| times.end > time);
        self.by_pid.retain(|&pid, process| {
            if process.ending.is_some_and(|ended| ended < time) {
                if !procfs::exists(pid) || (process.leader_ended && is_zombie(pid)) {
                    self.binaries.exited(pid);
                    return false;
                }
                if !process.leader_ended {
                    process.ending = None;
                }
            }
            let current = process.spaces.iter().rposition(|space| space.since <= time);
            process.spaces.drain(..current.unwrap_or(0));
            process
                .spaces
                .iter_mut()
                .for_each(|space| space.forget_before(time));
            true
        });
        self.binaries.trim();
    }
}
