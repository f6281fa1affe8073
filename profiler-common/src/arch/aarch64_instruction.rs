//! The arm64 instructions that make and drop frames, for steps that look at code.

/// An instruction, less the bits that may vary.
#[derive(Clone, Copy)]
pub struct Pattern {
    bits: u32,
    mask: u32,
}

impl Pattern {
    /// With any constant of twelve bits, as `add`, `sub` and `ldr` have.
    pub const fn with_amount(bits: u32) -> Self {
        Self::except(bits, 0x003f_fc00)
    }

    /// An `ldp` or `stp` with any offset.
    pub const fn with_offset(bits: u32) -> Self {
        Self::except(bits, 0x003f_8000)
    }

    /// An `ldp` or `stp` of any two registers.
    pub const fn with_registers(bits: u32) -> Self {
        Self::except(bits, 0x7c1f)
    }

    pub const fn except(bits: u32, varying: u32) -> Self {
        Self {
            bits,
            mask: !varying,
        }
    }

    #[inline(always)]
    pub fn is(self, instruction: u32) -> bool {
        instruction & self.mask == self.bits
    }
}

/// `stp x29, x30, [sp, #-16]!`
pub const PUSH_PAIR: u32 = 0xa9bf_7bfd;
/// `ldp x29, x30, [sp], #16`
pub const POP_PAIR: u32 = 0xa8c1_7bfd;
/// `mov x29, sp`
pub const SET_FP: u32 = 0x9100_03fd;
/// `mov sp, x29`
pub const RESET_SP: u32 = 0x9100_03bf;
/// `sub sp, sp, #N`
pub const GROWS_STACK: Pattern = Pattern::with_amount(0xd100_03ff);
/// `add sp, sp, #N`
pub const SHRINKS_STACK: Pattern = Pattern::with_amount(0x9100_03ff);
pub const RETURN: u32 = 0xd65f_03c0;

/// The two instructions in eight bytes of code.
#[inline(always)]
pub fn two(code: u64) -> [u32; 2] {
    [code as u32, (code >> 32) as u32]
}
