//! The boundary with the kernel: loading and attaching programs, their maps, and the rings.

pub mod bpf;
mod btf;
mod changes;
mod event;
pub mod host;
mod perf;
mod perf_ring;
mod programs;
mod sampler;
mod samples;
mod tables;
mod waits;

pub use btf::task_offsets;
pub use changes::{Change, Changes, Mapped, What};
pub use event::{Event, Rate};
pub use perf::PerfEvent;
pub use programs::{Plain, Programs};
pub use sampler::{Halves, Losses, Plan, Sampler};
pub use samples::{Batch, HandedOver, Taken};
pub use tables::Tables;

/// Nanoseconds on the clock that stamps samples and changes.
pub fn now() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
