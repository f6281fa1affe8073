//! The boundary with the kernel: loading and attaching programs, their maps, and the rings.

mod btf;
mod event;
pub mod host;
mod ksym;
mod linked;
mod perf;
mod perf_ring;
mod programs;
mod runtimes;
mod sample_ring;
mod sampler;
mod sideband;
pub mod syscall;
mod tables;
mod waits;

pub use btf::task_offsets;
pub use event::{Event, Mode, Rate, Unit};
pub use perf::PerfEvent;
pub use programs::{Plain, Programs};
pub use sampler::{Halves, Plan, Sampler};
pub use sideband::Sideband;
pub use tables::Tables;
