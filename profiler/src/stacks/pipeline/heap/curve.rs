//! Live bytes over time, in a bounded number of steps.

use crate::profile::LiveBytes;

const MAX_STEPS: usize = 2048;
const SHORTEST_STEP_NS: u64 = 10_000;

#[derive(Default)]
pub struct Curve {
    /// How often the step has been doubled.
    doublings: u32,
    highest: Vec<u64>,
    level: u64,
}

impl Curve {
    fn step(&self) -> u64 {
        SHORTEST_STEP_NS << self.doublings
    }

    /// The heap has `bytes` from this many nanoseconds on.
    pub fn set(&mut self, time: u64, bytes: u64) {
        while time / self.step() >= MAX_STEPS as u64 {
            let pairs = self.highest.chunks(2);
            self.highest = pairs
                .map(|pair| pair[0].max(pair[pair.len() - 1]))
                .collect();
            self.doublings += 1;
        }
        // Two CPUs' records may be a little out of order.
        let steps = self.highest.len().max((time / self.step()) as usize + 1);
        self.highest.resize(steps, self.level);
        self.highest[steps - 1] = self.highest[steps - 1].max(bytes);
        self.level = bytes;
    }

    pub fn finish(self) -> LiveBytes {
        LiveBytes {
            lead_ns: 0,
            step_ns: self.step(),
            bytes: self.highest,
        }
    }
}
