//! When each sample was taken, and selecting a range of time.

use std::{ops::Range, time::Duration};

use super::{Profile, StackId, TaskId, rebuild::Carrier};

/// One observation. For a wait, the stack has the state and the weight is the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedSample {
    /// Since the profile's start. For a wait, this is when it began.
    pub nanoseconds: u64,
    pub task: TaskId,
    pub stack: StackId,
    pub weight: u64,
    /// False for the runnable end of a wait that was counted while it was blocked.
    pub is_counted: bool,
}

impl Profile {
    /// Called as well as [`Self::add`], for every sample or for none.
    pub fn add_to_timeline(&mut self, timed: TimedSample) {
        self.timeline.push(timed);
    }

    pub fn drop_timeline(&mut self) {
        self.timeline = Vec::new();
    }

    /// In no particular order. It is empty if no times were kept.
    pub fn timeline(&self) -> &[TimedSample] {
        &self.timeline
    }

    /// Whether every sample has its time, as in a profile with no samples.
    pub fn has_timeline(&self) -> bool {
        !self.timeline.is_empty() || self.amounts.is_empty()
    }

    /// How many nanoseconds a wait lasted. A sample on the CPU is an instant.
    pub fn length_of(&self, timed: &TimedSample) -> u64 {
        match self.meta.measure.has_waits() && self.is_waiting(timed.stack) {
            true => timed.weight.saturating_mul(1000),
            false => 0,
        }
    }

    /// The part of the timeline in `range`, which counts from the start. A wait that crosses an
    /// edge gives the part that is inside. Only the selected value has times, so only it is kept.
    pub fn between(&self, range: Range<Duration>) -> Self {
        let [from, to] = [range.start, range.end].map(nanoseconds);
        let mut part = Self::new(self.meta.clone());
        part.notes.clone_from(&self.notes);
        part.summary.clone_from(&self.summary);
        if let Some(live) = (part.summary.heap.as_mut()).and_then(|heap| heap.live.as_mut()) {
            live.lead_ns = live.lead_ns.saturating_add(from);
        }
        let span = range.end.min(self.meta.span()).saturating_sub(range.start);
        part.meta.start = self
            .meta
            .start
            .and_then(|start| start.checked_add(range.start));
        part.meta.duration = span.min(self.meta.duration);
        part.meta.elapsed = self.meta.elapsed.and(Some(span));

        let mut carrier = Carrier::new(self, &|_, _| true);
        for timed in &self.timeline {
            let (start, length) = (timed.nanoseconds.max(from), self.length_of(timed));
            let end = timed.nanoseconds.saturating_add(length).min(to);
            let weight = match length {
                0 if (from..to).contains(&timed.nanoseconds) => timed.weight,
                1.. if start < end => end / 1000 - start / 1000,
                _ => continue,
            };
            let task = carrier.task(&mut part, timed.task);
            let stack = carrier.stack(&mut part, timed.stack);
            part.add(task, stack, timed.is_counted.into(), weight);
            part.add_to_timeline(TimedSample {
                nanoseconds: start - from,
                task,
                stack,
                weight,
                ..*timed
            });
        }
        part
    }

    /// Puts two timelines on the earlier profile's clock, or drops both if that cannot be done.
    pub(super) fn share_clock(both: [&mut Self; 2]) {
        let first = both.iter().filter_map(|profile| profile.meta.start).min();
        let can = both.iter().all(|profile| {
            profile.amounts.is_empty() || profile.has_timeline() && profile.meta.start.is_some()
        });
        for profile in both {
            let later = profile
                .meta
                .start
                .zip(first)
                .and_then(|(own, first)| own.duration_since(first).ok());
            let shift = nanoseconds(later.unwrap_or_default());
            if !can {
                profile.timeline = Vec::new();
            } else if shift > 0 {
                for timed in &mut profile.timeline {
                    timed.nanoseconds = timed.nanoseconds.saturating_add(shift);
                }
            }
        }
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
