//! x86-64: rules from unwind data, from Go's frame sizes, and from the code itself.

mod effect;
mod infer;

use gimli::{CfaRule, Register, RegisterRule, Vendor, X86_64};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use profiler_common::rule::{Kind, Rule};

pub use self::infer::infer;
use crate::stacks::unwind::cfi::{CfiRow, Fde, Frames};

pub const MACHINE: u16 = object::elf::EM_X86_64;
pub const VENDOR: Vendor = Vendor::Default;
pub const SP: Register = X86_64::RSP;
pub const FP: Register = X86_64::RBP;
/// The register that holds the return address on entry.
pub const LINK: Option<Register> = None;

/// A return address as it was saved, made fit to look up.
pub fn code_address(saved: u64) -> u64 {
    saved
}

const fn framed(kind: Kind, cfa: i32, fp: i32) -> Rule {
    Rule {
        kind,
        cfa,
        fp,
        ra: -8,
    }
}

/// The rule for Go code that has moved the stack pointer down by `size`.
pub fn go_rule(size: i32) -> Rule {
    framed(
        Kind::SP,
        size.saturating_add(8),
        if size > 0 { -16 } else { 0 },
    )
}

/// Takes a stretch of Go code that has a frame. Returns how many bytes at its start run before the
/// frame pointer is set, and how many at its end run after it is restored.
pub fn go_unlinked(code: &[u8]) -> [usize; 2] {
    let head = match code {
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] => 3,
        // Before Go 1.21: mov [rsp+N], rbp; lea rbp, [rsp+N]
        [0x48, 0x89, 0x6c, 0x24, _, 0x48, 0x8d, 0x6c, 0x24, _, ..] => 10,
        _ => 0,
    };
    // mov rbp, [rsp+N]; add rsp, N
    let restores = matches!(code, [.., 0x48, 0x8b, 0x6c, 0x24, _, 0x48, 0x83, 0xc4, _]);
    [head, if restores { 4 } else { 0 }]
}

/// The compact form of a row of unwind data.
pub fn rule(frames: &Frames, fde: &Fde, row: &CfiRow) -> Rule {
    if fde.is_signal_trampoline() {
        return Rule::SIGNAL;
    }
    match row.register(X86_64::RA) {
        Some(RegisterRule::Offset(-8)) => compact(frames, row).unwrap_or(Rule::COMPLEX),
        Some(RegisterRule::Undefined) => Rule::ROOT,
        None => Rule::MISSING,
        Some(_) => Rule::COMPLEX,
    }
}

// DWARF operations.
const DEREF: u8 = 0x06;
const PLUS_CONSTANT: u8 = 0x23;
const LITERAL_0: u8 = 0x30;
const RBP_PLUS: u8 = 0x76;
const RSP_PLUS: u8 = 0x77;

fn compact(frames: &Frames, row: &CfiRow) -> Option<Rule> {
    if row.register(SP).is_some() {
        return None;
    }
    let (kind, cfa) = match row.cfa() {
        &CfaRule::RegisterAndOffset {
            register: SP,
            offset,
        } => (Kind::SP, offset),
        &CfaRule::RegisterAndOffset {
            register: FP,
            offset,
        } => (Kind::FP, offset),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => known_expression(frames.expression(expression)?)?,
    };
    let fp = match (kind, row.register(FP)) {
        (Kind::AT_FP, Some(RegisterRule::Expression(at))) => {
            (frames.expression(&at)? == [RBP_PLUS, 0]).then_some(0)?
        }
        (Kind::AT_FP, _) => return None,
        (_, None | Some(RegisterRule::SameValue | RegisterRule::Undefined)) => 0,
        (_, Some(RegisterRule::Offset(offset))) if offset != 0 => offset,
        _ => return None,
    };
    Some(framed(kind, cfa.try_into().ok()?, fp.try_into().ok()?))
}

fn known_expression(expression: &[u8]) -> Option<(Kind, i64)> {
    // rsp + 8 + (((rip & 15) >= N) << 3)
    if let &[RSP_PLUS, 8, 0x80, 0, 0x3f, 0x1a, n, 0x2a, 0x33, 0x24, 0x22] = expression {
        return Some((Kind::PLT, n.checked_sub(LITERAL_0)?.into()));
    }
    let (&base, rest) = expression.split_first()?;
    let mut rest = gimli::EndianSlice::new(rest, gimli::LittleEndian);
    let offset = gimli::leb128::read::signed(&mut rest).ok()?;
    match (base, rest.slice()) {
        (RBP_PLUS, [DEREF]) => Some((Kind::AT_FP, offset)),
        (RSP_PLUS, [DEREF, PLUS_CONSTANT, 8]) => Some((Kind::AT_SP, offset)),
        _ => None,
    }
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
