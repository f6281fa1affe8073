//! x86-64: rules from unwind data, from Go's frame sizes, and from the code itself.

mod ahead;
mod effect;
mod frame;
mod frameless;
mod go;
mod infer;
mod steps;
#[cfg(test)]
mod tests;
mod trace;

use gimli::{CfaRule, Register, RegisterRule, Vendor, X86_64};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use profiler_common::{
    arch::x86_64::Registers,
    rule::{Kind, Rule},
};

pub use self::{
    ahead::look_ahead,
    frameless::rule_without_frame,
    go::*,
    infer::infer,
    steps::{has_return, outline},
};
use crate::stacks::unwind::{
    cfi::{CfiRow, Fde, Frames},
    compact,
};

pub const MACHINE: u16 = object::elf::EM_X86_64;
pub const VENDOR: Vendor = Vendor::Default;
pub const SP: Register = X86_64::RSP;
pub const FP: Register = X86_64::RBP;
pub const BASE: Register = X86_64::RBX;
/// The register that holds the return address on entry.
pub const LINK: Option<Register> = None;

/// A return address as it was saved, made fit to look up.
pub fn code_address(saved: u64) -> u64 {
    saved
}

const fn framed(kind: Kind, cfa: i32, fp: i32) -> Rule {
    Rule {
        kind,
        operand: 0,
        cfa,
        fp,
        ra: -8,
    }
}

/// Whether the row describes the kernel's signal frame. Code that changes stacks says that it is
/// one too, so that debuggers follow it, but its return address is where a call left it.
pub fn is_signal_return(fde: &Fde, row: &CfiRow) -> bool {
    fde.is_signal_trampoline() && row.register(X86_64::RA) != Some(RegisterRule::Offset(-8))
}

/// The compact form of a row of unwind data.
pub fn rule(frames: &Frames, fde: &Fde, row: &CfiRow) -> Rule {
    if is_signal_return(fde, row) {
        return Rule::SIGNAL;
    }
    match row.register(X86_64::RA) {
        Some(RegisterRule::Offset(-8)) => compact(frames, row).unwrap_or(Rule::COMPLEX),
        Some(RegisterRule::Undefined) => Rule::ROOT,
        None => Rule::MISSING,
        Some(_) => Rule::COMPLEX,
    }
}

fn compact(frames: &Frames, row: &CfiRow) -> Option<Rule> {
    let special = match row.cfa() {
        CfaRule::Expression(expression) => special_expression(frames.expression(expression)?),
        CfaRule::RegisterAndOffset { .. } => None,
    };
    let rule = match special {
        Some(rule) => rule,
        None => compact::cfa(frames, row, &NAMES)?,
    };
    let fp = match (rule.kind, row.register(FP)) {
        (Kind::AT_FP, Some(RegisterRule::Expression(at))) => {
            (frames.expression(&at)? == [RBP_PLUS, 0]).then_some(0)?
        }
        (Kind::AT_FP, _) => return None,
        _ => compact::slot(row, FP)?,
    };
    row.register(SP)
        .is_none()
        .then_some(Rule { fp, ra: -8, ..rule })
}

const NAMES: compact::Names = compact::Names {
    sp: SP,
    fp: FP,
    base: BASE,
    words: &Registers::BY_DWARF_NUMBER,
};

// DWARF operations.
const DEREF: u8 = 0x06;
const LITERAL_0: u8 = 0x30;
const RBP_PLUS: u8 = 0x76;
const RSP_PLUS: u8 = 0x77;

/// The CFAs of a PLT and of a realigned stack.
fn special_expression(expression: &[u8]) -> Option<Rule> {
    // rsp + 8 + (((rip & 15) >= N) << 3)
    if let &[RSP_PLUS, 8, 0x80, 0, 0x3f, 0x1a, n, 0x2a, 0x33, 0x24, 0x22] = expression {
        return Some(framed(Kind::PLT, n.checked_sub(LITERAL_0)?.into(), 0));
    }
    let rest = expression.strip_prefix(&[RBP_PLUS])?;
    let mut rest = gimli::EndianSlice::new(rest, gimli::LittleEndian);
    let offset = gimli::leb128::read::signed(&mut rest)
        .ok()?
        .try_into()
        .ok()?;
    (rest.slice() == [DEREF]).then_some(framed(Kind::AT_FP, offset, 0))
}

/// Whether these few bytes between two functions are only filler: `nop`s or `int3`s.
pub fn is_padding(code: &[u8]) -> bool {
    let filler = [
        0x00, 0x0f, 0x1f, 0x2e, 0x40, 0x44, 0x66, 0x80, 0x84, 0x90, 0xcc,
    ];
    code.iter().all(|byte| filler.contains(byte))
}

pub const CALL_SIZE: u64 = 5;

/// Where `code`, which is at `address`, goes if it is a direct call.
pub fn direct_callee(code: &[u8], address: u64) -> Option<u64> {
    let offset = i32::from_le_bytes(*code.strip_prefix(&[0xe8])?.first_chunk()?);
    address
        .checked_add(CALL_SIZE)?
        .checked_add_signed(offset.into())
}

/// `mov eax, NUMBER; syscall`, for `clone` and `clone3`.
pub const CLONES: [&[u8]; 2] = [b"\xb8\x38\0\0\0\x0f\x05", b"\xb8\xb3\x01\0\0\x0f\x05"];

pub const LONGEST_CALL: usize = 7;

/// Whether the last instruction of `code` can be a call. Prefixes make no difference to that.
pub fn ends_in_call(code: &[u8]) -> bool {
    (0..code.len()).any(|start| {
        let instruction = Decoder::new(64, &code[start..], DecoderOptions::NONE).decode();
        instruction.mnemonic() == Mnemonic::Call && start + instruction.len() == code.len()
    })
}
