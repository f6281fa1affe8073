//! What the end-to-end tests share: building workloads, running the profiler, reading its output.
//!
//! The tests load the real eBPF program, so they need root. Without it they fail, and say why.

mod folded;
mod recording;
mod workload;

pub use folded::{Folded, Stack};
pub use recording::{Recorder, Recording, profiler, profiler_path, require_root};
pub use workload::{Build, Running, build, scratch, source};
