//! arm64: rules from unwind data, from Go's frame sizes, and from the code itself.

mod effect;
mod infer;
#[cfg(test)]
mod tests;

use gimli::{AArch64, CfaRule, Register, RegisterRule, Vendor};
pub use profiler_common::arch::aarch64::code_address;
use profiler_common::rule::{Kind, Rule};

pub use self::infer::infer;
use crate::stacks::unwind::cfi::{CfiRow, Fde, Frames};

pub const MACHINE: u16 = object::elf::EM_AARCH64;
pub const VENDOR: Vendor = Vendor::AArch64;
pub const SP: Register = AArch64::SP;
pub const FP: Register = AArch64::X29;
/// The register that holds the return address on entry.
pub const LINK: Option<Register> = Some(AArch64::X30);

const NOP: u32 = 0xd503_201f;

/// The rule for Go code that has moved the stack pointer down by `size`. It keeps the return
/// address at the bottom of its frame, and the frame pointer just below.
pub fn go_rule(size: i32) -> Rule {
    let ra = size.saturating_neg();
    Rule {
        kind: Kind::SP,
        cfa: size,
        fp: if size > 0 { ra.saturating_sub(8) } else { 0 },
        ra,
    }
}

/// Takes a stretch of Go code that has a frame. Returns how many bytes at its start run before the
/// frame pointer is set, and how many at its end run after it is restored.
pub fn go_unlinked(code: &[u8]) -> [usize; 2] {
    // stur x29, [sp, -8]; sub x29, sp, 8
    let sets = instructions(code).take(2).eq([0xf81f_83fd, 0xd100_23fd]);
    // ldp x29, x30, [sp, -8], or ldur x29, [sp, -8]; then one that pops the frame.
    let before_last = instructions(&code[code.len().saturating_sub(8)..]).next();
    let restores = code.len() >= 8 && matches!(before_last, Some(0xa97f_fbfd | 0xf85f_83fd));
    [if sets { 8 } else { 0 }, if restores { 4 } else { 0 }]
}

/// The compact form of a row of unwind data.
pub fn rule(_frames: &Frames, fde: &Fde, row: &CfiRow) -> Rule {
    if fde.is_signal_trampoline() {
        return Rule::SIGNAL;
    }
    let column = fde.cie().return_address_register();
    match row.register(column) {
        Some(RegisterRule::Undefined) => Rule::ROOT,
        _ if Some(column) == LINK => compact(row, column).unwrap_or(Rule::COMPLEX),
        _ => Rule::COMPLEX,
    }
}

fn compact(row: &CfiRow, link: Register) -> Option<Rule> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return None;
    };
    let kind = match register {
        SP => Kind::SP,
        FP => Kind::FP,
        _ => return None,
    };
    let slot = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        Some(RegisterRule::Offset(offset)) if offset != 0 => offset.try_into().ok(),
        Some(_) => None,
    };
    let (cfa, fp, ra): (i32, i32, i32) = (offset.try_into().ok()?, slot(FP)?, slot(link)?);
    // glibc's lazy-binding trampolines leave the PLT's two words out of their frame, though the
    // return address is one of them. The caller's stack pointer is above both.
    let left_out = if ra == 8 { 16 } else { 0 };
    row.register(SP).is_none().then_some(Rule {
        kind,
        cfa: cfa.checked_add(left_out)?,
        fp: if fp == 0 {
            0
        } else {
            fp.checked_sub(left_out)?
        },
        ra: ra - left_out,
    })
}

fn instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks()
        .0
        .iter()
        .map(|&bytes| u32::from_le_bytes(bytes))
}

/// Whether these few bytes between two functions are only filler.
pub fn is_padding(code: &[u8]) -> bool {
    instructions(code).all(|word| word == 0 || word == NOP)
}

pub const CALL_SIZE: u64 = 4;

/// Where `code`, which is at `address`, goes if it is a direct call.
pub fn direct_callee(code: &[u8], address: u64) -> Option<u64> {
    let bl = i32::from_le_bytes(*code.first_chunk()?);
    if bl as u32 >> 26 != 0b10_0101 {
        return None;
    }
    address.checked_add_signed((bl << 6 >> 4).into())
}

/// `mov x8, NUMBER; svc 0`, for `clone` and `clone3`.
pub const CLONES: [&[u8]; 2] = [
    b"\x88\x1b\x80\xd2\x01\0\0\xd4",
    b"\x68\x36\x80\xd2\x01\0\0\xd4",
];

pub const LONGEST_CALL: usize = 4;

/// Whether the last instruction of `code` is `bl`, or `blr` with or without authentication.
pub fn ends_in_call(code: &[u8]) -> bool {
    let is_call = |word: u32| word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000;
    instructions(code).last().is_some_and(is_call)
}
