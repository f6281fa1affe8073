//! pprof, the saved form. `docs/formats.md` states what it holds: later releases must read all of it.

mod about;
mod code;
mod columns;
mod fields;
pub(super) mod messages;
mod read;
mod timeline;
mod write;

pub use fields::is_start;
pub use read::read;
pub use write::write;
