//! From the kernel's records to a profile, with no need of a kernel. Each folder imports only those
//! before it: `binary`, `process`, `unwind`, `symbols`, `runtime`, `pipeline`, `recorded`.

pub mod binary;
pub mod pipeline;
pub mod process;
pub mod recorded;
pub mod runtime;
pub mod symbols;
pub mod unwind;
