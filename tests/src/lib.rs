//! What the end-to-end tests share: building workloads, running the profiler, judging its output.
//!
//! The tests load the real eBPF program, so they need root. Without it they fail, and say why.

mod cache;
mod folded;
mod inherited;
pub mod known;
mod pattern;
mod recording;
mod runtimes;
mod truth;
mod waiting;
mod workload;

pub use folded::{Folded, Stack};
pub use recording::{Recorder, Recording, current_cpu, profiler, profiler_path, require_root};
pub use truth::Truth;
pub use waiting::{
    thread_files, wait_for_cpu_time, wait_until, wait_until_asleep, wait_until_sampling,
};
pub use workload::{Build, Running, build, scratch, source};
