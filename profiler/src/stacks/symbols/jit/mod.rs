//! Names for generated code, from the perf map that its runtime writes: `/tmp/perf-PID.map`.

mod code;
mod reader;
mod source;
mod tidy;
mod worker;

use std::{
    path::Path,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

pub use self::worker::{Jit, Job};
use self::{reader::Reader, source::Source};
use super::{Symbolized, UnresolvedReason, worker_thread::lock};

/// The perf map of one address space, whether or not it has been written yet.
pub struct PerfMap {
    pid: u32,
    runtime: String,
    source: Source,
    reader: Mutex<Reader>,
    epoch: AtomicU32,
    missing_flag: OnceLock<&'static str>,
}

impl PerfMap {
    /// `runtime` is the name of the process, which should be alive.
    pub fn new(pid: u32, runtime: &str) -> Arc<Self> {
        Self::with_source(pid, runtime, Source::of(pid))
    }

    /// The map of a process of an earlier recording, which is in `folder` or nowhere.
    pub fn recorded(pid: u32, folder: Option<&Path>) -> Arc<Self> {
        Self::with_source(pid, "", Source::recorded(pid, folder))
    }

    fn with_source(pid: u32, runtime: &str, source: Source) -> Arc<Self> {
        Arc::new(Self {
            pid,
            runtime: runtime.to_owned(),
            source,
            reader: Mutex::default(),
            epoch: AtomicU32::new(0),
            missing_flag: OnceLock::new(),
        })
    }

    /// Grows when an address that we named has been given to other code.
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    /// Notes that the runtime would keep frame pointers with this flag, and was not given it.
    pub fn lacks_flag(&self, flag: &'static str) {
        self.missing_flag.get_or_init(|| flag);
    }

    pub fn missing_flag(&self) -> Option<&'static str> {
        self.missing_flag.get().copied()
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

    fn name_at(&self, address: u64) -> Result<Symbolized, UnresolvedReason> {
        let line = lock(&self.reader).name_at(address).map(tidy::tidy)?;
        Ok(Symbolized::lines(vec![line]))
    }
}
