//! The groups of flags that several subcommands share.

pub mod counting;
pub mod debug;
pub mod event;
pub mod input;
pub mod outputs;
pub mod range;
pub mod sampling;
mod source;
pub mod target;
pub mod view;
