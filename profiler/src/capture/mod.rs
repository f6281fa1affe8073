//! The live machine: choosing targets, and sampling, probing and counting them.

pub mod bpf;
pub mod counters;
pub mod probes;
pub mod recorder;
pub mod targets;
