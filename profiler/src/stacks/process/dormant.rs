//! Address spaces that no sample has needed yet. They hold no file open, and cost next to nothing.
//!
//! A space is *dormant* if its process is no target, or began while sampling rested, or was one too
//! many to read at the start. Its first sample wakes it, from its records if they go back to its exec,
//! and otherwise from `/proc`. What `/proc` says is newer than that sample, so each change that is
//! reported from before the reading takes its addresses away from older samples.

use std::{fs, path::PathBuf, sync::Arc};

use super::{AddressSpace, Processes, backing, copied};
use crate::sys::{
    clock,
    procfs::{self, Mapped},
};

/// How many records a dormant space keeps.
const MAX_RECORDS: usize = 128;
/// How many mappings are read ahead of any sample, which takes about a tenth of a second.
const MAPPINGS_AHEAD: usize = 30_000;

/// Which of the processes that are followed look like targets. The kernel has the last word, so a
/// target that this misses is only woken later.
#[derive(Clone, Debug, Default)]
pub enum Choice {
    #[default]
    Any,
    Name(Vec<u8>),
    /// As `/proc/PID/cgroup` shows it.
    Cgroup(PathBuf),
}

impl Choice {
    fn includes(&self, pid: u32) -> bool {
        match self {
            Self::Any => true,
            Self::Name(name) => fs::read(format!("/proc/{pid}/comm"))
                .is_ok_and(|found| found.strip_suffix(b"\n") == Some(&name[..name.len().min(15)])),
            Self::Cgroup(top) => {
                procfs::cgroup(pid).is_some_and(|path| PathBuf::from(path).starts_with(top))
            }
        }
    }
}

#[derive(Clone)]
struct Record {
    mapped: Mapped,
    time: u64,
}

#[derive(Clone, Default)]
pub struct Dormant {
    records: Arc<Vec<Record>>,
    /// The records go back to the exec.
    is_whole: bool,
    /// The time of the last record that was dropped.
    dropped_until: u64,
}

impl Dormant {
    pub(super) fn since_exec() -> Self {
        Self {
            is_whole: true,
            ..Self::default()
        }
    }

    pub(super) fn record(&mut self, mapped: &Mapped, time: u64) {
        let records = Arc::make_mut(&mut self.records);
        if records.len() == MAX_RECORDS {
            (self.is_whole, self.dropped_until) = (false, records[MAX_RECORDS - 1].time);
            records.clear();
        }
        let mapped = mapped.clone();
        records.push(Record { mapped, time });
    }
}

impl<T: Default> Processes<T> {
    pub(super) fn is_wanted(&self, pid: u32) -> bool {
        !self.is_resting && self.choice.includes(pid)
    }

    /// Reads the targets among these processes, as many as is quick, and leaves the others dormant.
    pub fn adopt_targets(&mut self, pids: impl Iterator<Item = u32>) {
        let mut read = 0;
        for pid in pids {
            if read < MAPPINGS_AHEAD && self.is_wanted(pid) {
                read += self.adopt(pid, 0);
            } else if !self.follows_all {
                self.begin_dormant(pid, 0);
            }
        }
    }

    pub(super) fn begin_dormant(&mut self, pid: u32, since: u64) {
        // It may have ended unseen.
        self.begin(pid, AddressSpace::dormant(since)).ending = Some(since);
    }

    /// Makes sure that a process which may be a target has an address space, if only a dormant one.
    pub fn notice(&mut self, pid: u32) {
        if self.follows_all && pid != 0 && !self.knows(pid) {
            self.begin_dormant(pid, self.unbroken_since);
        }
    }

    /// Leaves new programs dormant, since no samples are being taken.
    pub fn rest(&mut self) {
        self.is_resting = true;
    }

    /// Wakes the targets that began during the rest, and returns them.
    pub fn resume(&mut self) -> Vec<u32> {
        self.is_resting = false;
        let is_whole = |space: &AddressSpace<T>| {
            (space.dormant.as_ref()).is_some_and(|dormant| dormant.is_whole)
        };
        let pids: Vec<u32> = (self.by_pid.iter())
            .filter(|(_, process)| process.spaces.last().is_some_and(is_whole))
            .map(|(&pid, _)| pid)
            .filter(|&pid| self.is_wanted(pid))
            .take(MAPPINGS_AHEAD / MAX_RECORDS)
            .collect();
        pids.iter().for_each(|&pid| self.wake(pid, u64::MAX));
        pids
    }

    /// Opens the files of the process's space at this time, unless it is too late to learn of them.
    /// Before a sample uses the space, changes must be applied up to [`Self::last_read`].
    pub fn wake(&mut self, pid: u32, time: u64) {
        self.notice(pid);
        let Some(process) = self.by_pid.get_mut(&pid) else {
            return;
        };
        let is_current = process.spaces.last().is_some_and(|last| last.since <= time);
        let space = process.spaces.iter_mut().rfind(|space| space.since <= time);
        let Some((dormant, space)) = space.and_then(|space| Some((space.dormant.clone()?, space)))
        else {
            return;
        };
        if dormant.is_whole {
            for Record { mapped, time } in dormant.records.iter() {
                // The thread that mapped it may have ended, or been the parent's.
                let mapped = Mapped {
                    tid: pid,
                    ..mapped.clone()
                };
                let whole = backing::mapping(&mut self.binaries, pid, &mapped, *time);
                let range = whole.range.clone();
                for mapping in copied::recognise(whole, pid, space.backings_near(&range)) {
                    space.map(mapping, *time);
                }
            }
            space.audit.is_due = true;
        } else {
            if !is_current {
                return;
            }
            let all = procfs::all_mappings(pid);
            if all.is_empty() {
                return;
            }
            self.last_read = clock::now();
            space.read_at = self.last_read;
            super::map_all(space, &mut self.binaries, pid, &all, dormant.dropped_until);
            for Record { mapped, time } in dormant.records.iter() {
                space.doubt_before(&(mapped.start..mapped.end), *time);
            }
        }
        (space.dormant, space.extra) = (None, T::default());
    }

    /// When a space was last woken from `/proc`.
    pub fn last_read(&self) -> u64 {
        self.last_read
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::process::{Scope, SidebandEvent, SidebandKind};

    /// No process has this PID.
    const GONE: u32 = 5_000_001;

    fn of_another_name() -> Processes<()> {
        let scope = Scope {
            choice: Choice::Name(b"no such name".to_vec()),
            ..Scope::default()
        };
        Processes::new(&scope, &[])
    }

    fn apply(processes: &mut Processes<()>, time: u64, pid: u32, kind: SidebandKind) {
        processes.apply(&SidebandEvent { time, pid, kind });
    }

    fn page_at(address: u64) -> SidebandKind {
        SidebandKind::Mapped(Mapped {
            start: address & !0xfff,
            end: (address | 0xfff) + 1,
            ..Mapped::default()
        })
    }

    fn has(processes: &mut Processes<()>, pid: u32, time: u64, address: u64) -> bool {
        let space = processes.at(pid, time);
        space.is_some_and(|space| space.find(address, time).is_some())
    }

    #[test]
    fn a_process_that_has_ended_is_woken_from_its_records() {
        let mut processes = of_another_name();
        apply(&mut processes, 10, GONE, SidebandKind::Executed);
        apply(&mut processes, 11, GONE, page_at(0x1000));
        let (parent, thread) = (GONE, GONE);
        apply(
            &mut processes,
            12,
            GONE + 1,
            SidebandKind::Forked { parent, thread },
        );
        apply(&mut processes, 13, GONE, page_at(0x2000));
        apply(&mut processes, 20, GONE, SidebandKind::Executed);
        for (pid, expected) in [(GONE, [true, true]), (GONE + 1, [true, false])] {
            assert!(!has(&mut processes, pid, 15, 0x1000));
            processes.wake(pid, 15);
            let found = [0x1000, 0x2000].map(|address| has(&mut processes, pid, 15, address));
            assert_eq!(found, expected);
        }
    }

    /// The change may be reported before the reading or after it, and among any number of others.
    #[test]
    fn proc_says_nothing_of_the_time_before_a_change() {
        let (own, code) = (std::process::id(), has as *const () as u64);
        let elsewhere = libc::getpid as *const () as u64;
        for (is_late, others) in [(false, 0), (true, 0), (false, 3 * MAX_RECORDS)] {
            let mut processes = of_another_name();
            if is_late {
                processes.wake(own, 5);
            }
            apply(&mut processes, 10, own, page_at(code));
            (0..others).for_each(|_| apply(&mut processes, 11, own, page_at(0x1000)));
            processes.wake(own, 5);
            assert!(!has(&mut processes, own, 5, code));
            assert_eq!(has(&mut processes, own, 5, elsewhere), others == 0);
            assert!(has(&mut processes, own, 11, code));
        }
    }

    #[test]
    fn proc_says_nothing_of_an_earlier_program_or_an_earlier_child() {
        let (own, code) = (std::process::id(), has as *const () as u64);
        let mut processes = of_another_name();
        processes.wake(own, 5);
        assert!(has(&mut processes, own, 5, code));
        let (parent, thread) = (own, own);
        apply(
            &mut processes,
            8,
            GONE,
            SidebandKind::Forked { parent, thread },
        );
        assert!(!has(&mut processes, GONE, 9, code));
        apply(&mut processes, 10, own, SidebandKind::Executed);
        assert!(!has(&mut processes, own, 5, code));
    }
}
