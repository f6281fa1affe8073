//! What depends on the processor. The files mirror one another, item for item.

pub mod x86_64;

#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64 as native;
