//! The instructions at a function's two ends on arm64, where the return address is in the link
//! register.

use super::{Processor, Return};
use crate::{
    arch::aarch64::{Registers, instruction::*, return_roughly},
    jit::JitMemory,
    walk::{Cursor, WalkEnd},
};

/// `add x29, sp, #N`
const SETS_FP: Pattern = Pattern::with_amount(SET_FP);
/// `stp x1, x27, [sp, #16]`, which stores the function and its context in room that was made before.
const FILLS_FRAME: u32 = 0xa901_6fe1;
/// `ldur xN, [x2, #-M]`, which reads the header before the code to see if it has been deoptimised.
const READS_HEADER: Pattern = Pattern::except(0xf850_0040, 0x000f_f01f);
/// That check has five instructions.
const CHECK: u64 = 20;
/// What an epilogue does not have: a new frame, `b` or `bl`, `br` or `blr`, and `brk`.
const BREAKS: [Pattern; 4] = [
    SETS_FP,
    Pattern::except(0x1400_0000, 0x83ff_ffff),
    Pattern::except(0xd61f_0000, 0x0020_03e0),
    Pattern::except(0xd420_0000, 0x001f_ffe0),
];
/// Once it has dropped its frame, a function takes up to this many bytes to drop its arguments.
const LONGEST_EPILOGUE: u64 = 32;

impl Processor for Registers {
    const ALIGNMENT: u64 = 32;
    const BYTECODE: u8 = 20;
    const BYTECODE_OFFSET: u8 = 19;

    /// A callee drops its caller's arguments, so only a frame pointer says where a frame is.
    #[inline(always)]
    fn return_to(pc: u64, sp: u64, fp: u64, cursor: &mut Cursor) -> Result<(), WalkEnd> {
        return_roughly(pc, sp, fp, cursor)
    }

    #[inline(always)]
    fn find_return(&self, cursor: &Cursor, code: u64, memory: &mut impl JitMemory) -> Return {
        let this = code as u32;
        if !cursor.is_interrupted() {
            Return::InFrame
        } else if this == FILLS_FRAME {
            Return::InEmptyFrame
        } else if this == PUSH_PAIR
            || SETS_FP.is(this)
            || this == RETURN
            || is_checking(cursor.pc, memory)
            || has_dropped_frame(cursor.pc, memory)
        {
            Return::InRegister(30)
        } else {
            Return::InFrame
        }
    }
}

#[inline(always)]
fn is_checking(pc: u64, memory: &mut impl JitMemory) -> bool {
    let offset = pc % Registers::ALIGNMENT;
    let mut at = |past: u64| memory.peek(pc - offset + past).unwrap_or(0) as u32;
    offset < CHECK && READS_HEADER.is(at(0)) && at(CHECK) == PUSH_PAIR
}

/// Whether the code runs straight here from where it pops the frame pointer.
#[inline(always)]
fn has_dropped_frame(pc: u64, memory: &mut impl JitMemory) -> bool {
    for back in 1..=LONGEST_EPILOGUE / 8 {
        let [earlier, later] = two(memory.peek(pc.wrapping_sub(8 * back)).unwrap_or(0));
        for word in [later, earlier] {
            if word == POP_PAIR || word == RETURN || BREAKS.iter().any(|kind| kind.is(word)) {
                return word == POP_PAIR;
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use core::ops::Range;

    use bytemuck::Zeroable;

    use super::*;
    use crate::rule::Rule;

    const LINK: Return = Return::InRegister(30);
    /// A function of Node 20's optimising compiler.
    const LISTING: [(u32, Return); 23] = [
        (0xf85f_8050, LINK),                 // ldur x16, [x2, #-8]
        (0xb843_5210, LINK),                 // ldur w16, [x16, #53]
        (0x3600_0070, LINK),                 // tbz w16, #0, .+12
        (0x5800_0211, LINK),                 // ldr x17, .+64
        (0xd61f_0220, LINK),                 // br x17
        (0xa9bf_7bfd, LINK),                 // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, LINK),                 // mov x29, sp
        (0xa9be_03ff, Return::InFrame),      // stp xzr, x0, [sp, #-32]!
        (0xa901_6fe1, Return::InEmptyFrame), // stp x1, x27, [sp, #16]
        (0xd63f_0200, Return::InFrame),      // blr x16
        (0x9100_03bf, Return::InFrame),      // mov sp, x29
        (0xa8c1_7bfd, Return::InFrame),      // ldp x29, x30, [sp], #16
        (0xf100_087f, LINK),                 // cmp x3, #2
        (0x5400_004a, LINK),                 // b.ge .+8
        (0xd280_0043, LINK),                 // mov x3, #2
        (0x9100_0470, LINK),                 // add x16, x3, #1
        (0x927f_fa10, LINK),                 // and x16, x16, #-2
        (0x8b30_6fff, LINK),                 // add sp, sp, x16, lsl #3
        (0xd65f_03c0, LINK),                 // ret
        (0xd100_43ff, Return::InFrame),      // sub sp, sp, #16
        (0xa8c1_7bfd, Return::InFrame),      // ldp x29, x30, [sp], #16
        (0x9100_43fd, LINK),                 // add x29, sp, #16
        (0xd280_0020, Return::InFrame),      // mov x0, #1
    ];

    struct Listing;

    impl JitMemory for Listing {
        fn peek(&mut self, address: u64) -> Result<u64, WalkEnd> {
            let word = |index: u64| LISTING.get(index as usize).map_or(0, |line| line.0);
            Ok(u64::from(word(address / 4)) | u64::from(word(address / 4 + 1)) << 32)
        }

        fn stack(&mut self, _: u64) -> Result<u64, WalkEnd> {
            Err(WalkEnd::UNREADABLE)
        }

        fn load(&mut self, _: u64) -> Result<(), WalkEnd> {
            Err(WalkEnd::UNREADABLE)
        }

        fn loaded(&self, _: u64) -> u64 {
            0
        }

        fn infer(&mut self, _: u64, _: Range<u64>, _: u64) -> Result<Rule, WalkEnd> {
            Err(WalkEnd::NO_TABLE)
        }
    }

    #[test]
    fn the_return_address_is_found_from_every_instruction() {
        for (pc, (word, expected)) in (0..).step_by(4).zip(LISTING) {
            let cursor = Cursor::at_leaf(pc, 0, 0, 0);
            let found = Registers::zeroed().find_return(&cursor, word.into(), &mut Listing);
            assert_eq!(found, expected, "at {pc}");
        }
    }
}
