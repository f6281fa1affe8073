//! Events by name, and counting them: with counters that a command inherits, or for any other
//! target with each CPU's counters, shared out in the kernel.

mod cores;
mod counter;
mod inherited;
mod names;
mod per_cpu;
pub mod pmus;
mod spelling;
mod topdown;
mod tracepoints;
mod wildcard;

use std::time::Duration;

pub use self::{
    counter::{Count, Missing, USUAL, Wanted},
    inherited::{Inherited, open_as_allowed},
    names::{generic, nearest},
    per_cpu::PerCpu,
    spelling::{find, split_list},
    topdown::{PARTS, Topdown},
    tracepoints::Tracepoints,
    wildcard::Wildcard,
};

/// One measurement.
#[derive(Clone)]
pub struct Run {
    pub elapsed: Duration,
    /// None while a launched command is still running.
    pub times: Option<CpuTimes>,
    /// In bytes, of the largest process of a launched command that has ended.
    pub peak_memory: Option<u64>,
    /// A count for each event that was wanted.
    pub counts: Vec<Count>,
    /// How often the kernel skipped the program that shares out the counts.
    pub skipped: u64,
}

impl Run {
    /// What was counted after an earlier reading of the same counters, or else from the start.
    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let mut change = Self {
            times: None,
            peak_memory: None,
            ..self.clone()
        };
        if let Some(earlier) = earlier {
            change.elapsed -= earlier.elapsed;
            change.skipped -= earlier.skipped;
            for (count, earlier) in change.counts.iter_mut().zip(&earlier.counts) {
                if let (Ok(now), Ok(then)) = (&mut count.words, earlier.words) {
                    *now = [0, 1, 2].map(|word| now[word].saturating_sub(then[word]));
                }
            }
        }
        change
    }
}

#[derive(Clone, Copy)]
pub struct CpuTimes {
    pub user: Duration,
    pub system: Duration,
}
