//! Checks on walks through JIT code, which follow frame pointers on trust.
//!
//! Code that keeps none may still leave an outer function's in the register. The walk then goes on
//! from there to a true root, with frames missing and nothing to show for it.

use std::sync::Arc;

use profiler_common::{address::ElfAddress, rule::Kind};

use super::{Unwinder, arch};
use crate::stacks::binary::Binary;

impl Unwinder {
    /// Whether the call that ends at this address goes to a compiled function that sets up a frame
    /// pointer. If JIT code seems to return there, the frame was really that function's.
    pub fn calls_framed_function(&mut self, binary: &Arc<Binary>, last_byte: ElfAddress) -> bool {
        /// Compilers set the frame pointer within this many bytes of a function's start.
        const PROLOGUE: u64 = 32;
        let callee = || {
            let start = last_byte.0.checked_sub(arch::CALL_SIZE - 1)?;
            arch::direct_callee(binary.bytes_at(ElfAddress(start))?, start)
        };
        callee().is_some_and(|callee| {
            let prologue = (callee..callee.saturating_add(PROLOGUE)).map(ElfAddress);
            self.function_start(binary, ElfAddress(callee)) == Some(ElfAddress(callee))
                && prologue.into_iter().any(|at| {
                    self.rule(binary, at).kind == Kind::FP
                        && self.function_start(binary, at) == Some(ElfAddress(callee))
                })
        })
    }
}
