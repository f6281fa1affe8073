//! Putting records in the order of their times.
//!
//! perf writes each CPU's records in turn, and marks the end of each round. No record is older than
//! the newest of two rounds before, so only two rounds need be held.

use anyhow::Result;
use linux_perf_event_reader::RecordType;

use super::framing::{Framed, Visit};

/// Beyond this many bytes, the older half is released without waiting for the round to end.
const MAX_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct TimeOrder {
    held: Vec<Held>,
    bytes: usize,
    newest: u64,
    newest_of_last_round: u64,
}

struct Held {
    time: u64,
    kind: RecordType,
    misc: u16,
    body: Box<[u8]>,
}

impl Held {
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.body.len()
    }
}

impl TimeOrder {
    /// Records with no time, such as those of what ran before the recording, keep their order.
    pub fn insert(&mut self, time: Option<u64>, framed: Framed, visit: Visit) -> Result<()> {
        let held = Held {
            time: time.filter(|&time| time != u64::MAX).unwrap_or(0),
            kind: framed.kind,
            misc: framed.misc,
            body: framed.body.into(),
        };
        self.newest = self.newest.max(held.time);
        self.bytes += held.bytes();
        self.held.push(held);
        if self.bytes > MAX_BYTES {
            self.held.sort_by_key(|held| held.time);
            self.release(self.held[self.held.len() / 2].time, visit)?;
        }
        Ok(())
    }

    pub fn end_round(&mut self, visit: Visit) -> Result<()> {
        let until = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.release(until, visit)
    }

    pub fn release(&mut self, until: u64, visit: Visit) -> Result<()> {
        self.held.sort_by_key(|held| held.time);
        let count = self.held.partition_point(|held| held.time <= until);
        for held in self.held.drain(..count) {
            self.bytes -= held.bytes();
            visit(Framed {
                kind: held.kind,
                misc: held.misc,
                body: &held.body,
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_may_be_older_than_those_of_the_round_before() {
        let (mut order, mut seen) = (TimeOrder::default(), Vec::new());
        let mut visit = |framed: Framed| {
            seen.push(framed.misc);
            Ok(())
        };
        for round in [&[2, 5, 1][..], &[6, 3, 4], &[8, 7]] {
            for &misc in round {
                let (kind, body) = (RecordType::SAMPLE, &[][..]);
                let framed = Framed { kind, misc, body };
                order.insert(Some(misc.into()), framed, &mut visit).unwrap();
            }
            order.end_round(&mut visit).unwrap();
        }
        assert_eq!(order.held.len(), 2);
        order.release(u64::MAX, &mut visit).unwrap();
        assert_eq!(seen, [1, 2, 3, 4, 5, 6, 7, 8]);
    }
}
