//! Events by name, and counting them: with counters that a command inherits, or for any other
//! target with each CPU's counters, shared out in the kernel.

mod counter;
mod inherited;
pub mod list;
mod names;
mod per_cpu;
pub mod report;
mod tracepoints;
mod wildcard;

use std::time::Duration;

use self::counter::Count;
pub use self::{
    counter::Wanted,
    inherited::Inherited,
    names::{find, nearest},
    per_cpu::PerCpu,
    wildcard::Wildcard,
};

/// One measurement.
pub struct Run {
    elapsed: Duration,
    /// User time, then system time.
    times: Option<[Duration; 2]>,
    /// One for each event that was wanted.
    counts: Vec<Count>,
}
