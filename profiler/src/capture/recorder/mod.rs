//! A recording: the sampler in the kernel, joined to the pipeline by a reader thread.
//!
//! The reader drains the kernel's rings into the `Pipeline`, which finishes stacks, counts them, and
//! uploads the tables that the kernel lacked. Frames are named on other threads meanwhile.
//! `Recorder::cut` takes what has gathered so far, as an `Interval`.

mod reader;
#[cfg(test)]
mod replay;

use std::{
    mem::MaybeUninit,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
    time::Duration,
};

use anyhow::Result;
use rustix::event::{Timespec, epoll};

use self::reader::{Next, Reader};
use crate::{
    capture::{
        bpf::{Plan, Programs},
        targets::Target,
    },
    stacks::{pipeline::Interval, symbols},
};

/// The longest that a sample waits in its ring. Sideband events, missing tables and a filling ring all
/// wake the reader sooner.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
/// After a wake-up the reader pauses this long, so that one round serves a whole burst.
const REST: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct Settings {
    pub plan: Plan,
    /// Keep each sample's time. Memory then grows with the length of an interval.
    pub timeline: bool,
    pub symbols: symbols::Options,
}

/// Called once, on any thread, if sampling cannot go on. The recorder can still be cut.
pub type OnFailure = Box<dyn Fn(anyhow::Error) + Send>;

/// Nothing stays in the kernel once every clone is dropped.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Reader>>);

impl Recorder {
    /// Loads the programs and follows the target's processes, but takes no samples yet.
    pub fn new(target: &Target, settings: &Settings, on_failure: OnFailure) -> Result<Self> {
        let reader = Reader::new(target, settings, on_failure)?;
        let wakeups = reader.wakeups()?;
        let reader = Arc::new(Mutex::new(reader));
        let shared = Arc::downgrade(&reader);
        thread::Builder::new()
            .name("reader".into())
            .spawn(move || keep_reading(&shared, &wakeups))?;
        Ok(Self(reader))
    }

    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.0
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Starts or stops sampling. An interval's duration is the time for which it was running.
    pub fn set_running(&self, running: bool) -> Result<()> {
        self.reader().set_running(running)
    }

    /// How many samples the current interval has.
    pub fn samples(&self) -> u64 {
        self.reader().samples()
    }

    /// The processes that are being followed. Some may have ended lately.
    pub fn followed(&self) -> Vec<u32> {
        self.reader().followed()
    }

    /// Ends the current interval and begins the next, with no gap. Every sample is in just one.
    pub fn cut(&self) -> Result<Interval> {
        self.reader().cut()
    }

    /// Reading waits meanwhile.
    pub fn with_programs<T>(&self, work: impl FnOnce(&mut Programs) -> T) -> T {
        work(self.reader().sampler.programs())
    }

    /// Whether the intervals after the next cut keep each sample's time.
    pub fn keep_timeline(&self, keep: bool) {
        self.reader().pipeline.timeline = keep;
    }
}

/// Returns once the recorder is gone.
fn keep_reading(reader: &Weak<Mutex<Reader>>, wakeups: &OwnedFd) {
    // A thousand busy targets must not starve us. This needs a privilege that we may not have.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20);
    let mut events = [MaybeUninit::uninit(); 64];
    let mut was_woken = false;
    while let Some(next) = reader
        .upgrade()
        .and_then(|reader| Some(reader.lock().ok()?.work()))
    {
        match next {
            // Lets `cut` have the lock.
            Next::Work => thread::sleep(Duration::from_micros(20)),
            Next::Poll => thread::sleep(REST),
            Next::Wait => {
                if was_woken {
                    thread::sleep(REST);
                }
                was_woken = epoll::wait(wakeups, &mut events, Some(&TICK))
                    .is_ok_and(|(ready, _)| !ready.is_empty());
            }
        }
    }
}
