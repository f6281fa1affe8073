//! The thread that names generated code: which perf maps it watches, and which it keeps in memory.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::PerfMap;
use crate::stacks::symbols::{
    CodeAddress, Symbolized,
    requests::Ticket,
    worker_thread::{Worker, lock},
};
use crate::sys::procfs;

/// How soon we learn that an address has been given to other code.
const POLL: Duration = Duration::from_millis(50);

pub struct Job {
    pub map: Arc<PerfMap>,
    pub address: u64,
    pub ticket: Ticket,
}

pub struct Jit {
    /// The maps that have been read, the most recently used last.
    known: Vec<Known>,
    /// The bytes that unwatched maps may take. One that is dropped is read again when needed.
    idle_budget: usize,
    /// The bytes that all maps may take. One that is dropped for this is never read again.
    budget: usize,
}

struct Known {
    map: Weak<PerfMap>,
    bytes: usize,
    /// The map has given names, and its process may yet put other code in their place.
    is_watched: bool,
}

impl Default for Jit {
    fn default() -> Self {
        Self {
            known: Vec::new(),
            idle_budget: 96 << 20,
            budget: 1 << 30,
        }
    }
}

impl Jit {
    /// Refreshes the watched maps, except those of `jobs`, which `read` is about to refresh.
    fn watch(&mut self, jobs: &[Job]) {
        self.known.retain_mut(|known| {
            let map = known.map.upgrade();
            if let Some(map) = map.as_ref().filter(|_| known.is_watched) {
                known.is_watched = procfs::exists(map.pid);
                let job = jobs.binary_search_by_key(&Arc::as_ptr(map), |job| Arc::as_ptr(&job.map));
                if job.is_err() {
                    known.bytes = map.refresh();
                }
            }
            map.is_some()
        });
    }

    /// Brings the map up to date, at the cost of others if need be.
    fn read(&mut self, map: &Arc<PerfMap>) -> &mut Known {
        let weak = Arc::downgrade(map);
        let old = self
            .known
            .extract_if(.., |known| known.map.ptr_eq(&weak))
            .next();
        let bytes = map.refresh();
        self.trim();
        self.known.push_mut(Known {
            map: weak,
            bytes,
            is_watched: old.is_some_and(|old| old.is_watched),
        })
    }

    fn trim(&mut self) {
        let idle = self
            .known
            .iter_mut()
            .rev()
            .filter(|known| !known.is_watched);
        let mut kept = 0;
        for known in idle {
            kept += known.bytes;
            if kept > self.idle_budget {
                known.forget(false);
            }
        }
        while self.known.iter().map(|known| known.bytes).sum::<usize>() > self.budget
            && let Some(largest) = self.known.iter_mut().max_by_key(|known| known.bytes)
        {
            largest.forget(true);
        }
    }
}

impl Known {
    fn forget(&mut self, for_good: bool) {
        if let Some(map) = self.map.upgrade().filter(|_| self.bytes > 0) {
            lock(&map.reader).forget(for_good);
            map.epoch.fetch_add(self.is_watched.into(), Relaxed);
        }
        (self.bytes, self.is_watched) = (0, false);
    }
}

impl Worker for Jit {
    type Job = Job;

    fn run(&mut self, mut jobs: Vec<Job>, _: &dyn Fn()) {
        jobs.sort_unstable_by_key(|job| Arc::as_ptr(&job.map));
        self.watch(&jobs);
        self.trim();
        for jobs in jobs.chunk_by(|a, b| Arc::ptr_eq(&a.map, &b.map)) {
            let known = self.read(&jobs[0].map);
            for &Job {
                ref map,
                address,
                ref ticket,
            } in jobs
            {
                let found = map.name_at(address);
                known.is_watched |= found.is_ok();
                if found.is_err() {
                    // Some runtimes write their map late, or only as they exit.
                    let map = Arc::clone(map);
                    ticket.retry(CodeAddress::Jit { map, address }, None);
                }
                ticket.answer(found.unwrap_or_else(Symbolized::from));
            }
        }
    }

    fn idle_period(&self) -> Duration {
        if self.known.iter().any(|known| known.is_watched) {
            POLL
        } else {
            POLL * 100
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::symbols::{UnresolvedReason, tests::perf_maps::Runtime};

    /// Each has one line, which takes about 100 bytes.
    fn three_maps() -> ([Runtime; 3], [Arc<PerfMap>; 3]) {
        let runtimes = [(); 3].map(|()| Runtime::start());
        let maps = runtimes.each_ref().map(Runtime::map);
        for runtime in &runtimes {
            runtime.append("1000 10 hot\n");
        }
        (runtimes, maps)
    }

    fn with_budgets(idle_budget: usize, budget: usize) -> Jit {
        Jit {
            idle_budget,
            budget,
            ..Jit::default()
        }
    }

    #[test]
    fn idle_maps_are_forgotten_and_read_again() {
        let ((_runtimes, maps), mut jit) = (three_maps(), with_budgets(150, 1000));
        for turn in [0, 1, 2, 0] {
            jit.read(&maps[turn]);
            assert!(maps[turn].name_at(0x1000).is_ok());
        }
        assert_eq!(lock(&maps[1].reader).bytes(), 0);
    }

    #[test]
    fn busy_maps_stay_until_there_is_no_room_and_then_one_goes_for_good() {
        let ((_runtimes, maps), mut jit) = (three_maps(), with_budgets(0, 250));
        for _ in 0..3 {
            for map in &maps {
                let known = jit.read(map);
                known.is_watched = map.name_at(0x1000).is_ok();
            }
            jit.trim();
        }
        let reasons = maps.each_ref().map(|map| map.name_at(0x1000).err());
        assert_eq!(
            reasons,
            [None, None, Some(UnresolvedReason::PerfMapsTooLarge)]
        );
        assert_eq!([maps[0].epoch(), maps[1].epoch()], [0, 0]);
    }

    #[test]
    fn an_earlier_processs_lines_stay_unread_when_a_map_is_read_again() {
        let runtime = Runtime::start();
        let map = runtime.map();
        let stale = runtime.append("1000 10 stale\n");
        stale.set_modified(std::time::UNIX_EPOCH).unwrap();
        map.refresh();
        runtime.append("2000 10 fresh\n");
        map.refresh();
        lock(&map.reader).forget(false);
        map.refresh();
        assert!(map.name_at(0x1000).is_err() && map.name_at(0x2000).is_ok());
    }
}
