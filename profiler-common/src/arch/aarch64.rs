//! arm64: its saved registers and its step function.
//!
//! A call leaves its return address in the link register. A function that makes calls of its own
//! saves that on the stack, perhaps signed, and beside the frame pointer if it keeps one.

#[path = "aarch64_instruction.rs"]
pub mod instruction;

use bytemuck::{Pod, Zeroable};

use self::instruction::Pattern;
use super::Layout;
use crate::{
    go, indirect,
    rule::{Kind, Rule},
    walk::{Cursor, Memory, WalkEnd},
};

/// The field of `task_struct` that holds the thread pointer.
pub const THREAD_POINTER: &str = "thread.uw.tp_value";

/// Bytes below the stack pointer that may hold saved registers. Go keeps its frame pointer there.
pub const RED_ZONE: u64 = 16;

/// The base register is x19.
pub const LAYOUT: Layout = Layout {
    sp: 31,
    base: 19,
    goroutine: 28,
    depth_of_call_to_c: 8,
    outer_callback: 16,
};

/// The kernel's `user_pt_regs`, which starts its `pt_regs`: x0 to x30, sp, pc and pstate.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers(pub [u64; 34]);

impl Registers {
    /// Which word is the instruction pointer.
    pub const PC: usize = 32;
    /// Which words are a system call's number and first arguments, and the number of `futex`.
    pub const SYSTEM_CALL: [usize; 4] = [8, 0, 1, 2];
    pub const FUTEX: u64 = 98;
    /// Which word holds each register, by DWARF number.
    pub const BY_DWARF_NUMBER: [usize; 33] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32,
    ];

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor::at_leaf(self.0[Self::PC], self.0[LAYOUT.sp], self.0[29], self.0[30])
    }

    /// Whether this is a thread on its way out of `clone` for the first time, with nothing yet on
    /// the stack that it was given.
    #[inline(always)]
    pub fn is_new_thread(&self) -> bool {
        const CLONE: u64 = 220;
        const CLONE3: u64 = 435;
        // Nothing here says that a system call is under way, so its second argument must fit too:
        // the new stack, or the size of `struct clone_args`.
        let (result, second, call) = (self.0[0], self.0[1], self.0[8]);
        result == 0
            && ((call == CLONE && second == self.0[31])
                || (call == CLONE3 && matches!(second, 64 | 80 | 88)))
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        const PSR_MODE32_BIT: u64 = 0x10;
        self.0[33] & PSR_MODE32_BIT != 0
    }
}

/// Where a signal frame keeps the interrupted registers: after a `siginfo_t`, in a `ucontext_t`.
mod context {
    const X0: u64 = 312;
    pub const X19: u64 = X0 + 8 * 19;
    pub const FP: u64 = X0 + 8 * 29;
    pub const LR: u64 = X0 + 8 * 30;
    pub const SP: u64 = X0 + 8 * 31;
    pub const PC: u64 = X0 + 8 * 32;
}

/// A frame pointer further than this above the stack pointer is some other value.
const LARGEST_GUESSED_FRAME: u64 = 1 << 20;

/// In `Cursor::lr`, which a frame that made a call has no other use for: its `sp` may be too low.
/// The pair that a frame pointer points to can lie anywhere in a frame, so following one does not
/// tell where the frame ends.
const SP_IS_A_GUESS: u64 = 1;

#[inline(always)]
pub fn is_sp_known(cursor: &Cursor) -> bool {
    cursor.is_interrupted() || cursor.lr != SP_IS_A_GUESS
}

/// Moves to a caller whose stack pointer may be above `sp`.
#[inline(always)]
pub fn return_roughly(pc: u64, sp: u64, fp: u64, cursor: &mut Cursor) -> Result<(), WalkEnd> {
    cursor.return_to(code_address(pc), sp, fp, Rule::BASE_LOST)?;
    cursor.lr = SP_IS_A_GUESS;
    Ok(())
}

/// A return address less the signature that pointer authentication puts above a user address.
#[inline(always)]
pub fn code_address(word: u64) -> u64 {
    word & ((1 << 48) - 1)
}

/// Moves `cursor` from a frame to its caller's. After an error it is still at that frame.
#[inline(always)]
pub fn step(rule: &Rule, cursor: &mut Cursor, memory: &mut impl Memory) -> Result<(), WalkEnd> {
    let plus = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
    let Cursor { sp, fp, .. } = *cursor;
    let sp_is_known = is_sp_known(cursor);

    let cfa = match rule.kind {
        Kind::SP if sp_is_known => plus(sp, rule.cfa),
        // A function that saves the two as a pair points the frame pointer at them.
        Kind::SP if rule.fp != 0 && rule.ra == rule.fp.wrapping_add(8) && is_frame(fp, sp) => {
            plus(fp, rule.fp.wrapping_neg())
        }
        Kind::FP => plus(fp, rule.cfa),
        Kind::FRAME_POINTER | Kind::STACK_SWITCH => return step_blind(rule.kind, cursor, memory),
        Kind::POPPED if cursor.is_interrupted() => {
            return return_roughly(cursor.lr, sp, fp, cursor);
        }
        Kind::SIGNAL if sp_is_known => return step_out_of_handler(cursor, memory),
        Kind::COMPLEX if sp_is_known => return Err(WalkEnd::COMPLEX_RULE),
        // All of Go's frames save the pair.
        Kind::GO_SCHEDULER if !sp_is_known => {
            cursor.marks |= Cursor::PASSED_GO_SCHEDULER;
            plus(fp, rule.fp.wrapping_neg())
        }
        Kind::SP | Kind::SIGNAL | Kind::COMPLEX => return Err(WalkEnd::NO_FRAME_POINTER),
        Kind::AT_SP | Kind::THROUGH_SP | Kind::GO_CALL_TO_C if !sp_is_known => {
            return Err(WalkEnd::NO_FRAME_POINTER);
        }
        Kind::ROOT => return Err(WalkEnd::ROOT),
        Kind::GO_MORESTACK => return step_out_of_morestack(rule, cursor, memory),
        _ => {
            let cfa = indirect::cfa(&LAYOUT, rule, cursor, memory)?;
            return leave(rule, cfa, cursor, memory);
        }
    };
    let caller = Caller::read(rule, cfa, cursor, memory)?;
    cursor.return_to(caller.pc, cfa, caller.fp, rule.operand)
}

/// Moves to the caller of the frame that has this CFA, on whichever stack that is.
#[inline(always)]
pub fn leave(
    rule: &Rule,
    cfa: u64,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(), WalkEnd> {
    let caller = Caller::read(rule, cfa, cursor, memory)?;
    cursor.switch_to(caller.pc, cfa, caller.fp)
}

struct Caller {
    pc: u64,
    fp: u64,
}

impl Caller {
    #[inline(always)]
    fn read(
        rule: &Rule,
        cfa: u64,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Result<Self, WalkEnd> {
        let fp = match rule.fp {
            0 => cursor.fp,
            offset => memory.word(cfa.wrapping_add_signed(offset.into()))?,
        };
        let pc = code_address(match rule.ra {
            0 if cursor.is_interrupted() => cursor.lr,
            0 => return Err(WalkEnd::BAD_FRAME),
            offset => memory.word(cfa.wrapping_add_signed(offset.into()))?,
        });
        // musl's entry point clears both registers, as the ABI asks, and jumps: it leaves no frame.
        if pc | fp == 0 {
            return Err(WalkEnd::ROOT);
        }
        Ok(Self { pc, fp })
    }
}

/// The function that called `morestack` has no frame yet, so it is as if interrupted at that call.
#[inline(always)]
fn step_out_of_morestack(
    rule: &Rule,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(), WalkEnd> {
    let goroutine = go::step_out_of_morestack(&LAYOUT, rule, cursor, memory)?;
    let lr = memory.distant_word(goroutine.wrapping_add(rule.ra as u64));
    (cursor.pc, cursor.lr, cursor.returning) = (cursor.pc.wrapping_sub(4), lr.unwrap_or(0), 0);
    Ok(())
}

#[inline(always)]
fn is_frame(fp: u64, sp: u64) -> bool {
    fp & 7 == 0 && fp.wrapping_add(8).wrapping_sub(sp) <= LARGEST_GUESSED_FRAME
}

/// Steps out of code that has no unwind data, by its frame pointer.
#[inline(always)]
fn step_blind(kind: Kind, cursor: &mut Cursor, memory: &mut impl Memory) -> Result<(), WalkEnd> {
    let Cursor { pc, sp, fp, lr, .. } = *cursor;
    if kind == Kind::FRAME_POINTER && cursor.is_interrupted() && is_unframed(memory.code(pc)) {
        return return_roughly(lr, sp, fp, cursor);
    }
    if kind == Kind::FRAME_POINTER && !is_frame(fp, sp) {
        return Err(WalkEnd::NO_FRAME_POINTER);
    }
    let (caller_fp, caller) = (memory.word(fp)?, memory.word(fp.wrapping_add(8))?);
    cursor.switch_to(code_address(caller), fp.wrapping_add(16), caller_fp)?;
    cursor.lr = SP_IS_A_GUESS;
    Ok(())
}

#[inline(always)]
fn step_out_of_handler(cursor: &mut Cursor, memory: &mut impl Memory) -> Result<(), WalkEnd> {
    let fp = memory.word(cursor.sp.wrapping_add(context::FP))?;
    let lr = memory.word(cursor.sp.wrapping_add(context::LR))?;
    let sp = memory.word(cursor.sp.wrapping_add(context::SP))?;
    let pc = memory.word(cursor.sp.wrapping_add(context::PC))?;
    let base_at = cursor.sp.wrapping_add(context::X19);
    cursor.switch_to(pc, sp, fp)?;
    (cursor.lr, cursor.base_at, cursor.returning) = (lr, base_at, 0);
    Ok(())
}

/// Whether `code`, two instructions, runs while the frame pointer is still, or again, the
/// caller's: following it then would skip the caller, which the link register has.
#[inline(always)]
fn is_unframed(code: u64) -> bool {
    /// `stp x29, x30, [sp, ...]`, in any form
    const SAVES_PAIR: Pattern = Pattern::except(0xa800_7bfd, 0x01bf_8000);
    /// `add x29, sp, #N`
    const SETS_FP: Pattern = Pattern::with_amount(instruction::SET_FP);
    /// `paciasp`, `pacibsp`, `autiasp` and `autibsp`
    const SIGNS_OR_CHECKS: Pattern = Pattern::except(0xd503_233f, 0xc0);
    /// `add` and `sub` of `sp` and any constant
    const MOVES_SP: Pattern = Pattern::except(0x9100_03ff, 0x407f_fc00);
    const BTI: Pattern = Pattern::except(0xd503_241f, 0xc0);

    let [first, second] = instruction::two(code);
    let leads_up = MOVES_SP.is(first) || BTI.is(first);
    let next = if leads_up { second } else { first };
    SAVES_PAIR.is(next)
        || SETS_FP.is(next)
        || next == instruction::RETURN
        || SIGNS_OR_CHECKS.is(next)
}

#[cfg(test)]
#[path = "aarch64_tests.rs"]
mod tests;

/// A leaf that has set up no frame is not told apart here.
#[inline(always)]
pub fn may_lack_frame(_: &crate::records::LeafCode) -> bool {
    false
}
