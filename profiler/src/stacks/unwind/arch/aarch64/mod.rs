//! arm64: rules from unwind data, from Go's frame sizes, and from the code itself.

mod ahead;
mod effect;
#[cfg(test)]
mod generated_tests;
mod go;
mod infer;
mod link;
mod operation;
#[cfg(test)]
mod tests;
mod transfer;

use gimli::{AArch64, Register, RegisterRule, Vendor};
pub use profiler_common::arch::aarch64::code_address;
use profiler_common::{
    arch::aarch64::Registers,
    rule::{Kind, Rule},
};

pub use self::{
    ahead::look_ahead,
    go::*,
    infer::{has_return, infer, outline},
    link::rule_without_frame,
};
use crate::stacks::unwind::{
    cfi::{CfiRow, Fde, Frames},
    compact,
};

pub const MACHINE: u16 = object::elf::EM_AARCH64;
pub const VENDOR: Vendor = Vendor::AArch64;
pub const SP: Register = AArch64::SP;
pub const FP: Register = AArch64::X29;
pub const BASE: Register = AArch64::X19;
/// The register that holds the return address on entry.
pub const LINK: Option<Register> = Some(AArch64::X30);

const NOP: u32 = 0xd503_201f;

/// Whether the row describes the kernel's signal frame. Code that changes stacks says that it is
/// one too, so that debuggers follow it, but has an ordinary frame.
pub fn is_signal_return(fde: &Fde, row: &CfiRow) -> bool {
    // The trampoline is two instructions, perhaps after a `nop`.
    fde.is_signal_trampoline()
        && (fde.len() <= 12 || matches!(row.register(FP), Some(RegisterRule::Expression(_))))
}

/// The compact form of a row of unwind data.
pub fn rule(frames: &Frames, fde: &Fde, row: &CfiRow) -> Rule {
    if is_signal_return(fde, row) {
        return Rule::SIGNAL;
    }
    let column = fde.cie().return_address_register();
    match row.register(column) {
        Some(RegisterRule::Undefined) => Rule::ROOT,
        _ if Some(column) == LINK => compact(frames, row, column).unwrap_or(Rule::COMPLEX),
        _ => Rule::COMPLEX,
    }
}

const NAMES: compact::Names = compact::Names {
    sp: SP,
    fp: FP,
    base: BASE,
    words: &Registers::BY_DWARF_NUMBER,
};

fn compact(frames: &Frames, row: &CfiRow, link: Register) -> Option<Rule> {
    let (fp, ra) = (compact::slot(row, FP)?, compact::slot(row, link)?);
    let mut rule = Rule {
        fp,
        ra,
        ..compact::cfa(frames, row, &NAMES)?
    };
    // glibc's lazy-binding trampolines leave the PLT's two words out of their frame, though the
    // return address is one of them. The caller's stack pointer is above both.
    if ra == 8 && matches!(rule.kind, Kind::SP | Kind::FP) {
        rule.cfa = rule.cfa.checked_add(16)?;
        rule.fp = if fp == 0 { 0 } else { fp.checked_sub(16)? };
        rule.ra = -8;
        rule.operand = if rule.operand == 0 {
            0
        } else {
            Rule::BASE_LOST
        };
    }
    row.register(SP).is_none().then_some(rule)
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
