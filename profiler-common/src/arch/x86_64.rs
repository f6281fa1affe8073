//! x86-64: its saved registers and its step function.

use bytemuck::{Pod, Zeroable};

use super::Layout;
use crate::{
    go, indirect,
    records::LeafCode,
    rule::{Kind, Rule},
    walk::{Cursor, Memory, WalkEnd},
};

/// The field of `task_struct` that holds the thread pointer.
pub const THREAD_POINTER: &str = "thread.fsbase";

/// Bytes below the stack pointer that may hold saved registers.
pub const RED_ZONE: u64 = 128;

/// The base register is rbx.
pub const LAYOUT: Layout = Layout {
    sp: 19,
    base: 5,
    goroutine: 1,
    depth_of_call_to_c: -8,
    outer_callback: 0,
};

/// The kernel's `pt_regs`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers(pub [u64; 21]);

impl Registers {
    /// Which word is the instruction pointer.
    pub const PC: usize = 16;
    /// Which words are a system call's number and first arguments, and the number of `futex`.
    pub const SYSTEM_CALL: [usize; 4] = [15, 14, 13, 12];
    pub const FUTEX: u64 = 202;
    /// Which word holds each register, by DWARF number.
    pub const BY_DWARF_NUMBER: [usize; 17] =
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor::at_leaf(self.0[Self::PC], self.0[LAYOUT.sp], self.0[4], 0)
    }

    /// Whether this is a thread on its way out of `clone` for the first time, with nothing yet on
    /// the stack that it was given.
    #[inline(always)]
    pub fn is_new_thread(&self) -> bool {
        const CLONE: u64 = 56;
        const CLONE3: u64 = 435;
        let (result, stack, call) = (self.0[10], self.0[13], self.0[15]);
        result == 0 && (call == CLONE3 || (call == CLONE && stack != 0))
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        const USER32_CS: u16 = 0x23;
        self.0[17] as u16 == USER32_CS
    }
}

/// Where `ucontext_t` keeps the interrupted registers.
mod context {
    pub const RBP: u64 = 120;
    pub const RBX: u64 = 128;
    pub const RSP: u64 = 160;
    pub const RIP: u64 = 168;
}

/// A frame pointer further than this above the stack pointer is some other value.
const LARGEST_GUESSED_FRAME: u64 = 1 << 20;

/// Moves `cursor` from a frame to its caller's. After an error it is still at that frame.
#[inline(always)]
pub fn step(rule: &Rule, cursor: &mut Cursor, memory: &mut impl Memory) -> Result<(), WalkEnd> {
    let plus = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
    let Cursor { pc, sp, fp, .. } = *cursor;

    // The commonest kind comes first, and the reads are shared, to keep the kernel program small.
    let mut saved_fp = rule.fp;
    let cfa = if rule.kind == Kind::SP {
        plus(sp, rule.cfa)
    } else {
        match rule.kind {
            Kind::FP => plus(fp, rule.cfa),
            Kind::AT_FP => return step_realigned(plus(fp, rule.cfa), cursor, memory),
            Kind::PLT => plus(sp, if pc & 15 < rule.cfa as u64 { 8 } else { 16 }),
            Kind::FRAME_POINTER | Kind::YJIT => match known_size(rule, cursor, memory) {
                0 if fp.wrapping_sub(sp) > LARGEST_GUESSED_FRAME || fp & 7 != 0 => {
                    return Err(WalkEnd::NO_FRAME_POINTER);
                }
                0 => {
                    saved_fp = -16;
                    plus(fp, 16)
                }
                size => sp.wrapping_add(size),
            },
            Kind::TRAMPOLINE => sp.wrapping_add(trampoline_size(cursor, memory)?),
            Kind::STACK_SWITCH => {
                let (caller_fp, caller) = (memory.word(fp)?, memory.word(plus(fp, 8))?);
                return cursor.switch_to(caller, plus(fp, 16), caller_fp);
            }
            Kind::SIGNAL => return step_out_of_handler(cursor, memory),
            Kind::ROOT => return Err(WalkEnd::ROOT),
            Kind::COMPLEX => return Err(WalkEnd::COMPLEX_RULE),
            Kind::POPPED => {
                let caller = indirect::register(&LAYOUT, rule.operand as usize, cursor, memory)?;
                return cursor.switch_to(caller, sp, fp);
            }
            Kind::GO_MORESTACK => {
                return go::step_out_of_morestack(&LAYOUT, rule, cursor, memory).map(drop);
            }
            _ => {
                let cfa = indirect::cfa(&LAYOUT, rule, cursor, memory)?;
                return leave(rule, cfa, cursor, memory);
            }
        }
    };
    let caller_fp = match saved_fp {
        0 => fp,
        offset => memory.word(plus(cfa, offset))?,
    };
    cursor.return_to(memory.word(plus(cfa, -8))?, cfa, caller_fp, rule.operand)
}

/// Moves to the caller of the frame that has this CFA, on whichever stack that is.
#[inline(always)]
pub fn leave(
    rule: &Rule,
    cfa: u64,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(), WalkEnd> {
    let fp = match rule.fp {
        0 => cursor.fp,
        offset => memory.word(cfa.wrapping_add_signed(offset.into()))?,
    };
    cursor.switch_to(memory.word(cfa.wrapping_sub(8))?, cfa, fp)
}

#[inline(always)]
fn step_realigned(
    saved_cfa: u64,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(), WalkEnd> {
    let (cfa, fp) = (memory.word(saved_cfa)?, memory.word(cursor.fp)?);
    cursor.return_to(memory.word(cfa.wrapping_sub(8))?, cfa, fp, Rule::BASE_LOST)
}

#[inline(always)]
fn step_out_of_handler(cursor: &mut Cursor, memory: &mut impl Memory) -> Result<(), WalkEnd> {
    let fp = memory.word(cursor.sp.wrapping_add(context::RBP))?;
    let sp = memory.word(cursor.sp.wrapping_add(context::RSP))?;
    let pc = memory.word(cursor.sp.wrapping_add(context::RIP))?;
    let base_at = cursor.sp.wrapping_add(context::RBX);
    cursor.switch_to(pc, sp, fp)?;
    (cursor.base_at, cursor.returning) = (base_at, 0);
    Ok(())
}

/// The size of a frame of generated code, or zero if only the frame pointer can tell.
#[inline(always)]
fn known_size(rule: &Rule, cursor: &mut Cursor, memory: &mut impl Memory) -> u64 {
    match rule.kind {
        Kind::YJIT => yjit_size(rule, cursor, memory),
        _ => None,
    }
    .unwrap_or_else(|| unframed_size(cursor, memory))
}

/// The size of a frame that was interrupted while the frame pointer was still, or again, its
/// caller's: following it then would skip the caller. It knows the commonest instructions, and gives
/// zero for any other.
#[inline(always)]
fn unframed_size(cursor: &mut Cursor, memory: &mut impl Memory) -> u64 {
    if !cursor.is_interrupted() {
        return 0;
    }
    let code = memory.code(cursor.pc);
    match code & 0xff_ffff {
        // mov rbp, rsp, in both encodings, unless `add rbp` follows.
        0xe5_8948 | 0xec_8b48 if code >> 24 & 0xff_ffff != ADD_TO_RBP => 16,
        // The JVM's stack probe before its prologue, and its poll after `pop rbp`.
        0x24_8489 | 0xa7_3b49 | 0x67_3b49 => 8,
        // That poll's `ja`, then ret.
        _ if code & 0x00ff_0000_0000_ffff == 0x00c3_0000_0000_870f => 8,
        // push rbp; ret; ret N.
        _ if matches!(code as u8, 0x55 | 0xc3 | 0xc2) => 8,
        _ => {
            cursor.marks |= Cursor::TRUSTED_LEAF;
            0
        }
    }
}

/// The start of the instruction that ends the prologue of a small method in the JVM.
const ADD_TO_RBP: u64 = 0xc5_8348;

/// Whether the bytes could be those of a prologue that has yet to set the frame pointer, or of an
/// epilogue that has restored it. Only a decoder can tell, so such a walk is handed over.
#[inline(always)]
pub fn may_lack_frame(code: &LeafCode) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    // Each has the top bit set in the bytes that match, and perhaps in later ones.
    let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let byte = |word: u64, byte: u64| zeros(word ^ (byte * ONES));
    let pair = |word: u64, next: u64, first: u64, second: u64| {
        zeros((word ^ (first * ONES)) | ((word >> 8 | next << 56) ^ (second * ONES)))
    };
    // mov rbp, rsp
    let sets = |word, next| pair(word, next, 0x89, 0xe5) | pair(word, next, 0x8b, 0xec);
    // pop rbp; leave
    let restores = |word| byte(word, 0x5d) | byte(word, 0xc9);
    // ret; ret N
    let returns = |word| byte(word | ONES, 0xc3);

    let (at, [a, b, c, d, e]) = (code.at, code.after);
    let will_set = sets(at, a) | sets(a, b) | sets(b, c) | sets(c, d) | sets(d, e) | sets(e, 0);
    let has_restored = restores(code.before[0]) | restores(code.before[1]);
    will_set != 0
        || at & 0xff_ffff == ADD_TO_RBP
        || (has_restored != 0 && returns(at) | returns(a) != 0)
}

/// YJIT's entry pushes `r13`, `r12` and `rbx`, and all the methods that it then calls share that
/// frame. Other generated code, and a stub that has pushed more, have no return address there.
#[inline(always)]
fn yjit_size(rule: &Rule, cursor: &Cursor, memory: &mut impl Memory) -> Option<u64> {
    let code = match cursor.is_interrupted() {
        true => memory.code(cursor.pc),
        false => 0,
    };
    let pushed = match (code as u8, code as u16) {
        // push r13; ret; mov eax, Qundef, and then ret.
        (_, 0x5541) | (0xc3, _) => 0,
        (0xb8, _) if (code >> 40) as u8 == 0xc3 => 0,
        // push r12; pop r13.
        (_, 0x5441 | 0x5d41) => 8,
        // push rbx; pop r12.
        (0x53, _) | (_, 0x5c41) => 16,
        _ => 24,
    };
    let return_at = cursor.sp.wrapping_add(pushed);
    let into_interpreter =
        ((memory.word(return_at).ok()? >> 16) as u16).wrapping_sub(rule.cfa as u16);
    (into_interpreter < rule.ra as u16).then_some(pushed + 8)
}

/// `sub rsp, 8; call rcx; add rsp, 8; ret`. It may follow an `endbr64`.
pub const TRAMPOLINE: &[u8] = b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";

#[inline(always)]
fn trampoline_size(cursor: &Cursor, memory: &mut impl Memory) -> Result<u64, WalkEnd> {
    if !cursor.is_interrupted() {
        return Ok(16);
    }
    match memory.code(cursor.pc) & 0xff_ffff {
        0 => Err(WalkEnd::NO_RULE),
        // At the call, or at the `add`.
        0x48_d1ff | 0xc4_8348 => Ok(16),
        _ => Ok(8),
    }
}
