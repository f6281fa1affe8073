//! The instructions at a function's two ends on x86-64, where the frame pointer is its caller's.

use super::{Processor, Return, is_next_to_leaf, slot};
use crate::{
    arch::x86_64::Registers,
    jit::{JitMemory, Leaf},
    rule::Rule,
    walk::{Cursor, WalkEnd},
};

/// Which words of `Registers` these are.
const R12: u8 = 3;
const R10: u8 = 7;
const R9: u8 = 8;

/// The call that builds a baseline function's frame ends within this many bytes.
const LONGEST_PROLOGUE: u64 = 22;
/// What that call pushes.
const BASELINE_FRAME: u64 = 48;

impl Processor for Registers {
    const ALIGNMENT: u64 = 64;
    const BYTECODE: u8 = R12;
    const BYTECODE_OFFSET: u8 = R9;

    #[inline(always)]
    fn return_to(pc: u64, sp: u64, fp: u64, cursor: &mut Cursor) -> Result<(), WalkEnd> {
        cursor.return_to(pc, sp, fp, Rule::BASE_LOST)
    }

    #[inline(always)]
    fn find_return(&self, cursor: &Cursor, code: u64, memory: &mut impl JitMemory) -> Return {
        let place = match cursor.is_interrupted() {
            true => by_instruction(code),
            false => Return::InFrame,
        };
        let offset = cursor.pc % Self::ALIGNMENT;
        let may_be_starting = cursor.is_interrupted() || is_next_to_leaf(self, cursor);
        if place != Return::InFrame || offset > LONGEST_PROLOGUE || !may_be_starting {
            return place;
        }
        let start = memory.peek(cursor.pc - offset).unwrap_or(0);
        let is_starting = if is_baseline_start(start) {
            match cursor.is_interrupted() {
                true => offset <= if start as u8 == 0xbb { 15 } else { 12 },
                false => !has_baseline_frame(self, cursor, memory),
            }
        } else {
            // The jump that ends the check is six bytes long.
            cursor.is_interrupted() && is_deoptimisation_check(start) && offset < 14
        };
        match is_starting {
            true => Return::Above(0),
            false => Return::InFrame,
        }
    }
}

/// After `pop rbp`, optimised code compares the number of arguments with what it expected. Then it
/// runs `ret N`, or else pops the return address, drops the arguments, and pushes it back.
#[inline(always)]
fn by_instruction(code: u64) -> Return {
    let is = |mask: u64, bytes: u64| code & mask == bytes;
    // mov rbp, rsp
    if is(0xff_ffff, 0xe5_8948) {
        Return::Above(8)
    // push rbp; ret; ret N
    } else if matches!(code as u8, 0x55 | 0xc3 | 0xc2)
        // TurboFan: cmp rcx, N; jg; pop r10
        || is(0x00ff_ffff_00ff_ffff, 0x00c2_037f_00f9_8348)
        || is(0xff_ffff, 0xc2_037f)
        || is(0xffff_ffff_ffff, 0xcc24_8d48_5a41)
        // Maglev: cmp r8, N; jg; pop r9
        || is(0xffff_ffff_00ff_ffff, 0x0003_8f0f_00f8_8349)
        || is(0x00ff_ffff_ffff_ffff, 0x00c2_0000_0003_8f0f)
        || is(0xffff_ffff_ffff, 0xc424_8d4a_5941)
    {
        Return::Above(0)
    // lea rsp, [rsp + 8 * rcx]; push r10
    } else if is(0xffff_ffff_ffff, 0x5241_cc24_8d48) || is(0xff_ffff, 0xc3_5241) {
        Return::InRegister(R10)
    // lea rsp, [rsp + 8 * r8]; push r9
    } else if is(0xffff_ffff_ffff, 0x5141_c424_8d4a) || is(0xff_ffff, 0xc3_5141) {
        Return::InRegister(R9)
    } else {
        Return::InFrame
    }
}

/// `mov rbx, [rcx - N]; test byte [rbx + M]`, which reads the header before the code.
#[inline(always)]
fn is_deoptimisation_check(start: u64) -> bool {
    start & 0xffff_efff_ffff == 0x43f6_e859_8b48
}

/// `mov ebx, N` or `xor ebx, ebx`; then `mov r12, BYTECODE`. The call comes next.
#[inline(always)]
fn is_baseline_start(start: u64) -> bool {
    start & 0x00ff_ff00_0000_00ff == 0x00bc_4900_0000_00bb || start as u32 == 0xbc49_db33
}

/// Whether the built-in that a baseline function calls first has made that function's frame yet.
/// Its caller's could hold the same bytecode, but is larger.
#[inline(always)]
fn has_baseline_frame(leaf: &Registers, cursor: &Cursor, memory: &mut impl JitMemory) -> bool {
    let bytecode = memory.stack(cursor.fp.wrapping_sub(slot::BYTECODE));
    cursor.fp.wrapping_sub(cursor.sp) <= BASELINE_FRAME && bytecode == Ok(leaf.word(R12))
}
