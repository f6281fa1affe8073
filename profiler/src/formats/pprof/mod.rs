//! pprof, the saved form. `docs/formats.md` states what it holds: later releases must read all of it.

mod fields;
mod messages;
mod read;
mod write;

pub use fields::is_start;
pub use read::read;
pub use write::write;

/// What pprof has no field for goes in comments. Its tools hide those that start with `#`.
const MEASURE_COMMENT: &str = "#profiler.measure=";
const TARGET_COMMENT: &str = "target: ";
const NOTE_COMMENT: &str = "note: ";
