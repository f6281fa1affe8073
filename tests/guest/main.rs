//! The tests that `cargo xtask vm` runs inside each guest: on other kernels and processors, and
//! with machine-wide settings changed. They run one at a time, in the order of their names.

mod counting;
mod heap;
mod kernel_calls;
mod machine;
mod outcome;
mod preemption;
mod python;
mod scripts;
mod settings;
mod stacks;
mod system;
mod teardown;
mod verifier;
mod z_lockdown;
