//! Events by name, and counting them.

mod names;
mod tracepoints;

pub use names::find;
