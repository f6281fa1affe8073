//! Folded stacks: `process;root;...;leaf COUNT`, a line for each stack.

mod write;

pub use write::write;
