//! What a function's instructions refer to. A stripped interpreter exports few of the things that
//! we need, but the functions that it does export lead to them.

mod aarch64;
mod x86_64;

use std::{ops::Range, sync::Arc};

use object::elf;
use profiler_common::address::ElfAddress;

use crate::stacks::{binary::Binary, unwind::Unwinder};

/// No evaluator is longer.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    Call(u64),
    Jump(u64),
    /// A jump that depends on a condition.
    Branch(u64),
    /// The instruction at this address jumps to wherever a register says.
    Dispatch(u64),
    /// An address is computed, and not read.
    Address(u64),
    Load {
        address: u64,
        size: usize,
    },
    /// An offset from the thread pointer, as a linker writes it into an executable.
    ThreadOffset(i64),
}

/// One function of a file.
pub struct Function {
    pub extent: Range<u64>,
    /// In the order of its instructions.
    pub references: Vec<Reference>,
}

impl Function {
    /// The function around an address, as far as the unwind data says that it goes.
    pub fn at(binary: &Arc<Binary>, address: u64) -> Option<Self> {
        let extent = Unwinder::default().function_extent(binary, ElfAddress(address))?;
        let code = binary.bytes_at(ElfAddress(extent.start))?;
        let len = extent.end.checked_sub(extent.start)?.min(MAX_BYTES);
        let code = code.get(..len as usize)?;
        let references = match binary.machine() {
            elf::EM_X86_64 => x86_64::references(code, extent.start),
            elf::EM_AARCH64 => aarch64::references(code, extent.start),
            _ => return None,
        };
        Some(Self { extent, references })
    }

    /// The functions that it calls or ends by jumping to.
    pub fn callees(&self) -> impl Iterator<Item = u64> {
        self.references
            .iter()
            .filter_map(|reference| match *reference {
                Reference::Call(target) | Reference::Jump(target) => Some(target),
                _ => None,
            })
            .filter(|target| !self.extent.contains(target))
    }

    /// Its own addresses, and those to which the compiler has moved its cold code.
    pub fn parts(&self, binary: &Arc<Binary>) -> Vec<Range<u64>> {
        let cold = self
            .references
            .iter()
            .find_map(|reference| match reference {
                Reference::Branch(target) if !self.extent.contains(target) => Some(*target),
                _ => None,
            });
        let cold =
            cold.and_then(|cold| Unwinder::default().function_extent(binary, ElfAddress(cold)));
        [self.extent.clone()].into_iter().chain(cold).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Reference::*, *};

    #[test]
    fn x86_64_loads_and_thread_offsets() {
        // cmp [rip + 0x100], edi; mov rdi, [rip + 0x109]; mov rax, fs:[-8]; jmp [r15]
        let code = b"\x39\x3d\x00\x01\0\0\x48\x8b\x3d\x09\x01\0\0\
                     \x64\x48\x8b\x04\x25\xf8\xff\xff\xff\x41\xff\x27";
        let load = |address, size| Load { address, size };
        assert_eq!(
            x86_64::references(code, 0x1000),
            [
                load(0x1106, 4),
                load(0x1116, 8),
                ThreadOffset(-8),
                Dispatch(0x1016)
            ]
        );
    }

    #[test]
    fn arm64_addresses_are_made_in_several_steps() {
        // adrp x0, +0x1000; ldr w1, [x0, #384]; add x0, x0, #384; ldr x0, [x0, #16];
        // ldr x2, [x0]; b -4
        let words: [u32; 6] = [
            0xb000_0000,
            0xb941_8001,
            0x9106_0000,
            0xf940_0800,
            0xf940_0002,
            0x17ff_ffff,
        ];
        let load = |address, size| Load { address, size };
        assert_eq!(
            aarch64::references(bytemuck::cast_slice(&words), 0x1000),
            [
                load(0x2180, 4),
                Address(0x2180),
                load(0x2190, 8),
                Jump(0x1010)
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn any_bytes_give_a_reference_for_each_at_most(code: Vec<u8>, start: u64) {
            prop_assert!(x86_64::references(&code, start).len() <= code.len());
            prop_assert!(aarch64::references(&code, start).len() <= code.len());
        }
    }
}
