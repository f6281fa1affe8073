//! The sliding window of periods, and the thread that keeps it up to date.

use std::{
    collections::VecDeque,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{capture::recorder::Recorder, profile::Profile};

/// A long window moves on by this part of itself, so that an update merges only so many profiles.
const SLICES: u32 = 20;

pub struct Window {
    length: Duration,
    /// Oldest first.
    slices: VecDeque<Profile>,
}

impl Window {
    /// The window always holds the newest interval, however short `length` is.
    pub fn new(length: Duration) -> Self {
        let slices = VecDeque::new();
        Self { length, slices }
    }

    /// Moves on by a period, and returns all that the window then holds.
    pub fn add(&mut self, profile: Profile) -> Result<Profile> {
        match self.slices.back_mut() {
            Some(last) if last.meta.duration < self.length / SLICES => last.merge(profile)?,
            _ => self.slices.push_back(profile),
        }
        // Periods are never quite their nominal length, so take the count that comes nearest.
        let lengths = self.slices.iter().map(|slice| slice.meta.duration);
        let mut held: Duration = lengths.sum();
        while self.slices.len() > 1 && held - self.slices[0].meta.duration / 2 > self.length {
            held -= self.slices[0].meta.duration;
            self.slices.pop_front();
        }

        let mut whole = self.slices[0].clone();
        for slice in self.slices.iter().skip(1) {
            whole.merge(slice.clone())?;
        }
        Ok(whole)
    }
}

/// The time to the next multiple of `interval` since `began`.
pub fn until_next(began: Instant, interval: Duration) -> Duration {
    interval - Duration::from_nanos((began.elapsed().as_nanos() % interval.as_nanos()) as u64)
}

pub enum Order {
    /// Forget what has been sampled so far.
    Reset,
    /// The target has ended: give a last update.
    Finish,
}

/// Calls `show` at each interval, until `orders` says to finish or is dropped.
pub fn feed(
    recorder: &Recorder,
    mut window: Window,
    interval: Duration,
    orders: &Receiver<Order>,
    show: impl Fn(Profile),
) -> Result<()> {
    let began = Instant::now();
    loop {
        match orders.recv_timeout(until_next(began, interval)) {
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Ok(Order::Reset) => {
                recorder.cut()?;
                window.slices.clear();
            }
            Ok(Order::Finish) => {
                recorder.set_running(false)?;
                show(window.add(recorder.cut()?.finish())?);
                return Ok(());
            }
        }
        show(window.add(recorder.cut()?.finish())?);
    }
}
