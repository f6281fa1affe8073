//! What a recording must not do to its machine, and the workloads on which its cost could run away.

mod cliffs;
mod held_files;
mod outputs;
