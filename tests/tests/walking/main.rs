//! Stacks that are hard to walk.

mod generated;
mod go;
mod native;
mod planted;
mod relocated;
mod switching;
