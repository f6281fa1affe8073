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
    (now.tv_sec * 1_000_000_000 + now.tv_nsec - *CLOCK_OFFSET) as u64
}

/// A time namespace shifts our clock, and not the kernel's.
static CLOCK_OFFSET: std::sync::LazyLock<i64> = std::sync::LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets
        .lines()
        .find_map(|it| it.strip_prefix("monotonic"))
        .unwrap_or_default();
    let parts = line.split_whitespace().flat_map(str::parse::<i64>);
    parts
        .zip([1_000_000_000, 1])
        .map(|(part, unit)| part * unit)
        .sum()
});
