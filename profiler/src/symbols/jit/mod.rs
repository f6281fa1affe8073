//! Names for generated code, from the perf map that its runtime writes: `/tmp/perf-PID.map`.

mod code;
mod reader;
mod source;
mod tidy;

use std::{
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

    fn refresh(&self) {
        if lock(&self.reader).refresh(&self.source) {
            self.epoch.fetch_add(1, Relaxed);
        }
    }

    fn name_at(&self, address: u64) -> Result<Named, Missing> {
        let line = lock(&self.reader).name_at(address).map(tidy::tidy)?;
        Ok(Named::lines(vec![line]))
    }
}

#[derive(Default)]
pub struct Jit {
    /// The maps that have given names.
    watched: Vec<Weak<PerfMap>>,
}

impl Worker for Jit {
    type Job = Job;

    fn run(&mut self, mut jobs: Vec<Job>, _: &dyn Fn()) {
        self.watched
            .retain(|it| it.upgrade().inspect(|it| it.refresh()).is_some());
        jobs.sort_unstable_by_key(|it| Arc::as_ptr(&it.0));
        for jobs in jobs.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            let weak = Arc::downgrade(&jobs[0].0);
            let mut is_watched = self.watched.iter().any(|it| it.ptr_eq(&weak));
            if !is_watched {
                jobs[0].0.refresh();
            }
            for &(ref map, address, ref ticket) in jobs {
                let named = map.name_at(address);
                if named.is_err() {
                    // Some runtimes write their map late, or only as they exit.
                    let map = Arc::clone(map);
                    ticket.retry(Frame::Jit { map, address }, None);
                } else if !is_watched {
                    self.watched.push(weak.clone());
                    is_watched = true;
                }
                ticket.answer(named.unwrap_or_else(Named::from));
            }
        }
    }

    fn idle_period(&self) -> Duration {
        if self.watched.is_empty() {
            POLL * 100
        } else {
            POLL
        }
    }
}
