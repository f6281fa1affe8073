//! Who has held one lock, and when.
//!
//! While a thread sleeps on a lock, whoever gives the lock up must wake a waiter. So the time
//! between two such wake-ups belongs to the second waker, for every thread that waited through it.
//! That is what leads past a convoy's victims, who mostly wake one another.

use std::{collections::VecDeque, ops::Range};

use crate::stacks::pipeline::causes::Culprit;

/// A wait that outlasts this many has no holder for its first part.
const MAX_TENURES: usize = 4096;

/// A stretch of time, and the stack that stands for it.
#[derive(Clone)]
pub struct Tenure {
    pub time: Range<u64>,
    pub holder: Culprit,
}

#[derive(Default)]
pub struct Tenures {
    /// In order. Between them the holder is unknown.
    all: VecDeque<Tenure>,
    /// Nothing can be added before this time.
    settled: u64,
    /// The thread that the last release woke.
    heir: u32,
    /// When threads have gone to sleep on the lock since then.
    arrivals: VecDeque<u64>,
}

/// A thread has given the lock up, and woken a waiter.
pub struct Release {
    pub time: u64,
    pub tid: u32,
    pub holder: Culprit,
    pub woken_tid: u32,
    /// When the waiter went to sleep.
    pub woken_since: u64,
    /// Releases before this time may have been missed.
    pub blind_until: u64,
}

impl Tenures {
    pub fn arrive(&mut self, time: u64) {
        if self.arrivals.len() < MAX_TENURES {
            self.arrivals.push_back(time);
        }
    }

    /// `sleeps` are the releaser's own latest waits, in order. Those that it surely spent with the
    /// lock get their own stacks, and the rest of its time gets the stack of the release.
    pub fn release<'a>(&mut self, release: &Release, sleeps: impl Iterator<Item = &'a Tenure>) {
        self.settled = self.settled.max(release.blind_until);
        // Until the woken thread runs, others can take the lock and give it up unseen. A thread
        // that then goes to sleep on it proves that this is over.
        let arrivals = self.arrivals.iter().chain(Some(&release.woken_since));
        let proven = match release.tid == self.heir {
            true => Some(self.settled),
            false => arrivals.copied().filter(|&time| time > self.settled).min(),
        };
        for sleep in sleeps.filter(|sleep| proven.is_some_and(|time| sleep.time.end > time)) {
            self.add(0..sleep.time.start.min(release.time), release.holder);
            self.add(0..sleep.time.end.min(release.time), sleep.holder);
        }
        self.add(0..release.time, release.holder);
        self.heir = release.woken_tid;
        self.arrivals.retain(|&time| time > release.time);
    }

    /// The thread has the lock now, and has been asleep for all of this time.
    pub fn hold(&mut self, tid: u32, sleep: Tenure) {
        self.add(sleep.time, sleep.holder);
        self.heir = tid;
    }

    fn add(&mut self, time: Range<u64>, holder: Culprit) {
        let time = time.start.max(self.settled)..time.end;
        if time.is_empty() {
            return;
        }
        self.settled = time.end;
        match self.all.back_mut() {
            Some(last) if last.holder == holder && last.time.end == time.start => {
                last.time.end = time.end;
            }
            _ => self.all.push_back(Tenure { time, holder }),
        }
        if self.all.len() > MAX_TENURES {
            self.all.pop_front();
        }
    }

    /// Cuts a stretch of time into parts, in order, and gives each its holder.
    pub fn split(&self, time: Range<u64>, mut part: impl FnMut(Range<u64>, Option<Culprit>)) {
        let first = (self.all).partition_point(|tenure| tenure.time.end <= time.start);
        let mut next = time.start;
        let mut until = |end: u64, holder| {
            let end = end.min(time.end);
            if end > next {
                part(std::mem::replace(&mut next, end)..end, holder);
            }
        };
        let tenures = self.all.range(first..);
        for tenure in tenures.take_while(|tenure| tenure.time.start < time.end) {
            until(tenure.time.start, None);
            until(tenure.time.end, Some(tenure.holder));
        }
        until(time.end, None);
    }

    pub fn holders(&mut self) -> impl Iterator<Item = &mut Culprit> {
        self.all.iter_mut().map(|tenure| &mut tenure.holder)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn culprit(stack: u32) -> Culprit {
        Culprit {
            stack,
            thread_name: [0; 2],
            lacks_user_half: false,
        }
    }

    /// The thread's stack has the same number as the thread.
    fn release(time: u64, tid: u32, woken_tid: u32, woken_since: u64) -> Release {
        Release {
            time,
            tid,
            holder: culprit(tid),
            woken_tid,
            woken_since,
            blind_until: 0,
        }
    }

    fn parts(tenures: &Tenures, time: Range<u64>) -> Vec<(u64, Option<u32>)> {
        let mut parts = Vec::new();
        tenures.split(time, |part, holder| {
            parts.push((part.end - part.start, holder.map(|holder| holder.stack)));
        });
        parts
    }

    fn sleep(time: Range<u64>) -> Tenure {
        let holder = culprit(99);
        Tenure { time, holder }
    }

    #[test]
    fn a_convoys_time_goes_to_the_first_holder_and_not_to_the_last_waker() {
        let mut tenures = Tenures::default();
        tenures.release(&release(1000, 1, 2, 10), [sleep(5..990)].iter());
        tenures.release(&release(1002, 2, 3, 20), [].iter());
        let expected = [(970, Some(99)), (10, Some(1)), (2, Some(2)), (3, None)];
        assert_eq!(parts(&tenures, 20..1005), expected);
    }

    #[test]
    fn a_sleep_counts_only_if_the_sleeper_surely_had_the_lock() {
        for (tid, arrival, expected) in [(2, None, 99), (7, Some(120), 99), (7, Some(160), 7)] {
            let mut tenures = Tenures::default();
            tenures.release(&release(100, 1, 2, 10), [].iter());
            arrival.into_iter().for_each(|time| tenures.arrive(time));
            tenures.release(&release(200, tid, 3, 20), [sleep(110..150)].iter());
            assert_eq!(parts(&tenures, 110..150), [(40, Some(expected))]);
        }
    }

    #[test]
    fn time_before_a_lost_record_has_no_holder() {
        let mut tenures = Tenures::default();
        let after_loss = Release {
            blind_until: 900,
            ..release(1000, 2, 3, 10)
        };
        tenures.release(&after_loss, [].iter());
        assert_eq!(parts(&tenures, 10..1000), [(890, None), (100, Some(2))]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn the_parts_add_up_whatever_the_order_of_events(
            events in prop::collection::vec((0..1000_u64, 0..4_u32, 0..1000_u64, 0..200_u64), 0..30),
            start in 0..1000_u64,
            length in 0..1000_u64,
        ) {
            let mut tenures = Tenures::default();
            for (time, tid, since, slept) in events {
                tenures.release(&release(time, tid, 3 - tid, since), [sleep(since..since + slept)].iter());
            }
            let parts = parts(&tenures, start..start + length);
            prop_assert_eq!(parts.iter().map(|&(length, _)| length).sum::<u64>(), length);
        }
    }
}
