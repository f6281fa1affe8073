//! Process trees: the descendants of the targets, and the CPU time of those that are left out.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Selector;
use crate::sys::procfs;

/// What `/proc/PID/stat` says of a process. Times are in clock ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stat {
    parent: u32,
    own_time: u64,
    /// Of the children that it has waited for.
    children_time: u64,
    started: u64,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // The name may hold anything. The third field follows it.
        let rest = line.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(rest).ok()?.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)?.try_into().ok()?,
            own_time: field(14)?.checked_add(field(15)?)?,
            children_time: field(16)?.checked_add(field(17)?)?,
            started: field(22)?,
        })
    }
}

pub fn children_by_parent() -> FxHashMap<u32, Vec<u32>> {
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for pid in procfs::running() {
        if let Some(stat) = Stat::of(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

/// The roots, and then their descendants, but for us and ours: a target may be our own shell.
pub fn with_descendants(roots: &[u32]) -> Vec<u32> {
    let (mut children, mut all) = (children_by_parent(), roots.to_vec());
    let mut seen: FxHashSet<u32> = roots.iter().copied().chain([std::process::id()]).collect();
    let mut next = 0;
    while let Some(parent) = all.get(next) {
        let children = children.remove(parent).unwrap_or_default();
        all.extend(children.into_iter().filter(|&pid| seen.insert(pid)));
        next += 1;
    }
    all
}

/// The descendants that were running before `-p` began to follow the targets' forks.
pub struct LeftOutProcesses {
    last_seen: FxHashMap<u32, Stat>,
    own_time: u64,
    children_time: u64,
    next_look: Instant,
}

impl LeftOutProcesses {
    pub fn of(selector: &Selector) -> Self {
        let pids = match selector {
            Selector::Pids(pids) => with_descendants(pids).split_off(pids.len()),
            _ => Vec::new(),
        };
        let stats = pids
            .into_iter()
            .filter_map(|pid| Some((pid, Stat::of(pid)?)));
        Self {
            last_seen: stats.collect(),
            own_time: 0,
            children_time: 0,
            next_look: Instant::now(),
        }
    }

    /// A process's times go with it, so they are read as it runs, within a hundredth of a core.
    pub fn look_if_due(&mut self) {
        if Instant::now() >= self.next_look {
            self.look(true);
        }
    }

    /// Reads their times. With `counts`, what they have used since the last look is added up.
    pub fn look(&mut self, counts: bool) {
        let began = Instant::now();
        self.last_seen.retain(|&pid, last| {
            let Some(now) = Stat::of(pid).filter(|now| now.started == last.started) else {
                return false;
            };
            let own = now.own_time.saturating_sub(last.own_time);
            let children = now.children_time.saturating_sub(last.children_time);
            if counts {
                self.own_time += own;
                self.children_time += children;
            }
            *last = now;
            true
        });
        self.next_look = began + 100 * began.elapsed();
    }

    /// Adds the children that they have started since, which are not followed either.
    pub fn look_for_more(&mut self) {
        let known: Vec<u32> = self.last_seen.keys().copied().collect();
        if known.is_empty() {
            return;
        }
        for pid in with_descendants(&known).split_off(known.len()) {
            let unused = Stat::of(pid).map(|stat| Stat {
                own_time: 0,
                children_time: 0,
                ..stat
            });
            self.last_seen.extend(unused.map(|stat| (pid, stat)));
        }
    }

    /// As `take`, after a last look.
    pub fn look_at_all_and_take(&mut self) -> Duration {
        self.look_for_more();
        self.look(true);
        self.take()
    }

    /// The CPU time that has been added up since this was last called.
    pub fn take(&mut self) -> Duration {
        // A child that was waited for is in both sums, so only the larger is sure.
        let ticks = std::mem::take(&mut self.own_time).max(std::mem::take(&mut self.children_time));
        let per_second = rustix::param::clock_ticks_per_second().max(1);
        Duration::from_millis(ticks * 1000 / per_second)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn no_name_disturbs_the_fields(name in "[() 0-9S\n]{0,15}") {
            let line = format!("7 ({name}) S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n");
            let expected = Stat { parent: 4, own_time: 29, children_time: 33, started: 22 };
            prop_assert_eq!(Stat::parse(line.as_bytes()), Some(expected));
        }
    }
}
