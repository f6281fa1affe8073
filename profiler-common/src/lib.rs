//! What the kernel programs and the loader share: the step function that both walk stacks with,
//! and the plain data that passes between them.
#![cfg_attr(not(test), no_std)]

pub mod address;
pub mod arch;
pub mod calls;
pub mod config;
mod go;
pub mod heap;
pub mod hotspot;
pub mod indirect;
pub mod jit;
pub mod records;
pub mod rule;
pub mod script;
pub mod tables;
pub mod v8;
pub mod waking;
pub mod walk;
