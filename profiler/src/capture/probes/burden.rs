//! How much time the probes are taking, from the targets and from other processes.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::Result;
use profiler_common::calls::hits;

use super::Calls;

/// Shares are of this much time, once it has passed.
const WINDOW: Duration = Duration::from_secs(1);
/// A burst before then, such as a program's start, is spread over at least this long, and
/// over the whole window for other processes.
const SHORTEST: Duration = Duration::from_millis(500);

/// Each is a share of one CPU's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burden {
    pub targets: f64,
    pub others: f64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    targets_ns: f64,
    others_ns: f64,
}

#[derive(Default)]
pub struct History(VecDeque<Reading>);

impl History {
    fn add(&mut self, now: Reading) -> Burden {
        while self.0.get(1).is_some_and(|next| now.at - next.at >= WINDOW) {
            self.0.pop_front();
        }
        self.0.push_back(now);
        let first = self.0[0];
        let elapsed = |least: Duration| (now.at - first.at).max(least).as_nanos() as f64;
        Burden {
            targets: (now.targets_ns - first.targets_ns) / elapsed(SHORTEST),
            others: (now.others_ns - first.others_ns) / elapsed(WINDOW),
        }
    }
}

impl Calls {
    /// Over the last second. It should be asked for several times a second.
    pub fn burden(&mut self) -> Result<Burden> {
        // A call runs two probes.
        let per_probe = self.costs.function.map_or(0, |cost| cost.per_call_ns / 2);
        let per_line = self.costs.line_ns.unwrap_or(0);
        let taken = |whose: u32| -> Result<f64> {
            let functions = self.maps.hits(whose + hits::FUNCTIONS)? as f64 * per_probe as f64;
            Ok(functions + self.maps.hits(whose + hits::LINES)? as f64 * per_line as f64)
        };
        let reading = Reading {
            at: Instant::now(),
            targets_ns: taken(0)?,
            others_ns: taken(hits::OF_OTHERS)?,
        };
        Ok(self.history.add(reading))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_of_the_last_second() {
        let (mut history, start) = (History::default(), Instant::now());
        let mut others_at = |ms: u64, taken_ms: f64| {
            let at = start + Duration::from_millis(ms);
            history
                .add(Reading {
                    at,
                    targets_ns: 0.0,
                    others_ns: taken_ms * 1e6,
                })
                .others
        };
        assert_eq!(others_at(0, 100.0), 0.0);
        assert_eq!(others_at(100, 150.0), 0.05);
        assert_eq!(others_at(1000, 150.0), 0.05);
        assert_eq!(others_at(1100, 150.0), 0.0);
        assert_eq!(others_at(2100, 650.0), 0.5);
    }
}
