//! Folded stacks: `process;root;...;leaf COUNT`, a line for each stack.

mod count;
mod frames;
mod read;
mod write;

pub use read::{is_stack, read};
pub use write::write;
