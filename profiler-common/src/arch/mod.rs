//! What depends on the processor. The files mirror one another, item for item. Both are compiled
//! everywhere, so that either machine tests both.

pub mod aarch64;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64 as native;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64 as native;

/// What the steps that all architectures share need to know of one.
pub struct Layout {
    /// Which word of `Registers` is the stack pointer.
    pub sp: usize,
    /// Which is the base register: the first that a callee must preserve, after the frame pointer.
    /// Code that gives up its stack pointer across a call most often keeps it there.
    pub base: usize,
    /// Which holds Go's running `g`.
    pub goroutine: usize,
    /// Where Go's `asmcgocall` notes its depth in the goroutine's stack, from where it notes the `g`.
    pub depth_of_call_to_c: i64,
    /// Where Go's `cgocallback` notes the stack pointer of the callback around it, from its own.
    pub outer_callback: u64,
}
