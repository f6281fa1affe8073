//! Names for generated code, from the perf map that its runtime writes: `/tmp/perf-PID.map`.

mod code;
mod reader;
mod source;
mod tidy;

use std::{
    path::Path,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use self::{reader::Reader, source::Source};
use super::{
    Frame, Missing, Named,
    batch::Ticket,
    lane::{Worker, lock},
};

/// How soon we learn that an address has been given to other code.
const POLL: Duration = Duration::from_millis(50);

pub type Job = (Arc<PerfMap>, u64, Ticket);

/// The perf map of one address space, whether or not it has been written yet.
pub struct PerfMap {
    pid: u32,
    runtime: String,
    source: Source,
    reader: Mutex<Reader>,
    epoch: AtomicU32,
}

impl PerfMap {
    /// `runtime` is the name of the process, which should be alive.
    pub fn new(pid: u32, runtime: &str) -> Arc<Self> {
        Arc::new(Self {
            pid,
            runtime: runtime.to_owned(),
            source: Source::of(pid),
            reader: Mutex::default(),
            epoch: AtomicU32::new(0),
        })
    }

    /// Grows when an address that we named has been given to other code.
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    pub(super) fn pid(&self) -> u32 {
        self.pid
    }

    pub(super) fn runtime(&self) -> &str {
        &self.runtime
    }

    /// The name of the file that the process runs.
    pub(super) fn program(&self) -> &str {
        &self.source.program
    }

    /// Returns how many bytes it now takes.
    fn refresh(&self) -> usize {
        let mut reader = lock(&self.reader);
        if reader.refresh(&self.source) {
            self.epoch.fetch_add(1, Relaxed);
        }
        reader.bytes()
    }

    fn forget(&self) {
        *lock(&self.reader) = Reader::default();
        self.epoch.fetch_add(1, Relaxed);
    }

    fn name_at(&self, address: u64) -> Result<Named, Missing> {
        let line = lock(&self.reader).name_at(address).map(tidy::tidy)?;
        Ok(Named::lines(vec![line]))
    }
}

pub struct Jit {
    /// The maps that have been read, the most recently used last.
    known: Vec<Known>,
    /// In bytes, for them all. One that is forgotten is read again when it is next needed.
    budget: usize,
}

struct Known {
    map: Weak<PerfMap>,
    bytes: usize,
    /// It has given names, and its process may yet put other code in their place.
    is_watched: bool,
}

impl Default for Jit {
    fn default() -> Self {
        Self::with_budget(128 << 20)
    }
}

impl Jit {
    fn with_budget(budget: usize) -> Self {
        let known = Vec::new();
        Self { known, budget }
    }

    fn watch(&mut self) {
        self.known.retain_mut(|known| {
            let map = known.map.upgrade();
            if let Some(map) = map.as_ref().filter(|_| known.is_watched) {
                known.is_watched = Path::new(&format!("/proc/{}", map.pid)).exists();
                known.bytes = map.refresh();
            }
            map.is_some()
        });
    }

    /// Brings the map up to date, at the cost of others if need be.
    fn read(&mut self, map: &Arc<PerfMap>) -> &mut Known {
        let weak = Arc::downgrade(map);
        let old = self.known.extract_if(.., |it| it.map.ptr_eq(&weak)).next();
        let bytes = map.refresh();
        self.trim(self.budget.saturating_sub(bytes));
        self.known.push_mut(Known {
            map: weak,
            bytes,
            is_watched: old.is_some_and(|it| it.is_watched),
        })
    }

    fn trim(&mut self, budget: usize) {
        let mut total: usize = self.known.iter().map(|it| it.bytes).sum();
        self.known.retain(|known| {
            let stays = total <= budget;
            if !stays {
                total -= known.bytes;
                known.map.upgrade().inspect(|it| it.forget());
            }
            stays
        });
    }
}

impl Worker for Jit {
    type Job = Job;

    fn run(&mut self, mut jobs: Vec<Job>, _: &dyn Fn()) {
        self.watch();
        self.trim(self.budget);
        jobs.sort_unstable_by_key(|it| Arc::as_ptr(&it.0));
        for jobs in jobs.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            let known = self.read(&jobs[0].0);
            for &(ref map, address, ref ticket) in jobs {
                let named = map.name_at(address);
                known.is_watched |= named.is_ok();
                if named.is_err() {
                    // Some runtimes write their map late, or only as they exit.
                    let map = Arc::clone(map);
                    ticket.retry(Frame::Jit { map, address }, None);
                }
                ticket.answer(named.unwrap_or_else(Named::from));
            }
        }
    }

    fn idle_period(&self) -> Duration {
        if self.known.iter().any(|it| it.is_watched) {
            POLL
        } else {
            POLL * 100
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::tests::perf_maps::Runtime;

    #[test]
    fn maps_share_one_budget_and_a_forgotten_one_is_read_again() {
        let runtimes = [Runtime::start(), Runtime::start()];
        let maps = runtimes.each_ref().map(Runtime::map);
        runtimes
            .iter()
            .for_each(|it| drop(it.append("1000 10 hot\n")));
        let mut jit = Jit::with_budget(150);
        for turn in [0, 1, 0] {
            jit.read(&maps[turn]);
            assert!(maps[turn].name_at(0x1000).is_ok());
            assert_eq!(lock(&maps[1 - turn].reader).bytes(), 0);
        }
        // Nobody watched it meanwhile, so the names that it gave may be out of date.
        assert_eq!(maps[0].epoch(), 1);
    }
}
