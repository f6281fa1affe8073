//! Checks on walks through JIT code, which follow frame pointers on trust.
//!
//! Code that keeps none may still leave an outer function's in the register. The walk then goes on
//! from there to a true root, with frames missing and nothing to show for it.

use std::{fs, os::unix::fs::FileExt, sync::Arc};

use profiler_common::{address::ElfAddress, rule::Kind};

use super::{Unwinder, arch};
use crate::stacks::{
    binary::Binary,
    process::{AddressSpace, Backing},
};

const JVM_FLAG: &str = "PreserveFramePointer";

/// False for a runtime that is known to keep no frame pointers: a JVM without its flag.
pub fn may_keep_frame_pointers<T>(pid: u32, space: &AddressSpace<T>) -> bool {
    let jvm = space
        .mappings()
        .iter()
        .find_map(|mapping| match &mapping.backing {
            Backing::File { binary, bias } if binary.name() == "libjvm.so" => Some((binary, *bias)),
            _ => None,
        });
    jvm.is_none_or(|(binary, bias)| {
        flag_in_memory(pid, binary, bias).unwrap_or_else(|| flag_was_given(pid))
    })
}

fn flag_in_memory(pid: u32, jvm: &Binary, bias: u64) -> Option<bool> {
    let symbols = jvm.symbol_table(false)?;
    let (_, flag) = symbols.iter().find(|(_, symbol)| {
        symbol.size == 1 && symbols.name(symbol) == Some(JVM_FLAG.as_bytes())
    })?;
    let (memory, mut value) = (fs::File::open(format!("/proc/{pid}/mem")).ok()?, [0]);
    memory
        .read_exact_at(&mut value, flag.address.wrapping_add(bias))
        .ok()?;
    Some(value != [0])
}

fn flag_was_given(pid: u32) -> bool {
    let flag = format!("+{JVM_FLAG}");
    let mut texts = ["cmdline", "environ"]
        .into_iter()
        .flat_map(|file| fs::read(format!("/proc/{pid}/{file}")));
    texts.any(|text| memchr::memmem::find(&text, flag.as_bytes()).is_some())
}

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
