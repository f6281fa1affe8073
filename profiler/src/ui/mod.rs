//! What a person sees on the terminal.

pub mod top;
