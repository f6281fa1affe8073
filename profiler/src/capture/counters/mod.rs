//! Events by name, and counting them: with counters that a command inherits, or for any other
//! target with each CPU's counters, shared out in the kernel.

mod cores;
mod counter;
mod inherited;
mod names;
mod per_cpu;
mod tracepoints;
mod wildcard;

use std::time::Duration;

#[cfg(test)]
pub use self::counter::Reading;
pub use self::{
    counter::{Count, Missing, Mode, Wanted},
    inherited::{Inherited, open_as_allowed},
    names::{find, generic, nearest},
    per_cpu::PerCpu,
    tracepoints::Tracepoints,
    wildcard::Wildcard,
};

/// One measurement.
pub struct Run {
    pub elapsed: Duration,
    /// None while a launched command is still running.
    pub times: Option<CpuTimes>,
    /// A count for each event that was wanted.
    pub counts: Vec<Count>,
    /// How often the kernel skipped the program that shares out the counts.
    pub skipped: u64,
}

#[derive(Clone, Copy)]
pub struct CpuTimes {
    pub user: Duration,
    pub system: Duration,
}
