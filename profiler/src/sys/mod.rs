//! Small pieces of Linux that every layer may use.

pub mod allocator;
pub mod clock;
pub mod failure;
pub mod files;
pub mod helper;
pub mod memory;
pub mod procfs;
pub mod stream;
pub mod text;
pub mod users;
