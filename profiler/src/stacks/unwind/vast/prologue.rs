//! x86-64 functions that begin by setting up a frame pointer: finding one, and how far it keeps it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use profiler_common::{
    address::ElfAddress,
    rule::{Kind, Rule},
};
use rustc_hash::FxHashMap;

use crate::stacks::binary::Binary;

/// `push rbp; mov rbp, rsp`
const PROLOGUE: &[u8] = b"\x55\x48\x89\xe5";
const LANDING_PAD: &[u8] = b"\xf3\x0f\x1e\xfa";
const ALIGNMENT: u64 = 16;
/// How far from an address a prologue is looked for, in each direction.
const REACH: u64 = 32 << 10;

/// What holds from the end of the prologue until the epilogue.
pub const FRAMED: Rule = Rule {
    kind: Kind::FP,
    operand: Rule::BASE_LOST,
    cfa: 16,
    fp: -16,
    ra: -8,
};

fn after_prologue(code: &[u8]) -> Option<&[u8]> {
    let code = code.strip_prefix(LANDING_PAD).unwrap_or(code);
    code.strip_prefix(PROLOGUE)
}

/// The code around an address, from one aligned prologue to the next.
pub fn piece_around(binary: &Binary, address: u64) -> Option<Range<u64>> {
    let is_boundary = |&at: &u64| {
        let code = binary.bytes_at(ElfAddress(at.wrapping_sub(5)));
        code.and_then(<[u8]>::split_first_chunk::<5>)
            .is_some_and(|(before, code)| {
                // A call or a jump; or the last byte of `int3`, `ret`, `ud2` or a `nop`.
                matches!(
                    before,
                    [0xe8 | 0xe9, ..] | [_, _, _, _, 0xcc | 0xc3 | 0x0b | 0x90 | 0]
                ) && after_prologue(code).is_some()
            })
    };
    let aligned = address / ALIGNMENT * ALIGNMENT;
    let distances = || (0..REACH).step_by(ALIGNMENT as usize);
    let mut before = distances().map_while(|distance| aligned.checked_sub(distance));
    let start = before.find(is_boundary)?;
    let last = start.checked_add(binary.bytes_at(ElfAddress(start))?.len() as u64)?;
    let mut after = distances()
        .skip(1)
        .map_while(|distance| aligned.checked_add(distance));
    let end = after.find(|at| *at >= last || is_boundary(at))?.min(last);
    (address < end).then_some(start..end)
}

/// What is known of the first function's frame at an instruction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Frame {
    Unknown,
    /// It is set up, unless the last call never returned and another function began behind it. That
    /// one would have to grow the stack before it could call anything or use the frame pointer.
    InDoubt,
    SetUp,
}

/// Whether the address is in the function that starts `code`, at `start`, and under [`FRAMED`].
/// One pass forwards tells that for most instructions, at a small part of the cost of inference.
pub fn is_framed(code: &[u8], start: u64, address: u64) -> bool {
    let Some(body) = after_prologue(code) else {
        return false;
    };
    let body_start = start + (code.len() - body.len()) as u64;
    let mut decoder = Decoder::with_ip(64, body, body_start, DecoderOptions::NONE);
    let mut jumped_to: FxHashMap<u64, Frame> = FxHashMap::default();
    let (mut frame, mut instruction) = (Frame::SetUp, Instruction::default());
    while decoder.can_decode() && body_start <= address {
        decoder.decode_out(&mut instruction);
        let mnemonic = instruction.mnemonic();
        if instruction.is_invalid() {
            return false;
        }
        let is_call = mnemonic == Mnemonic::Call;
        let needs_frame = is_call
            || (instruction.memory_base() == Register::RBP && mnemonic != Mnemonic::Nop)
            || (mnemonic == Mnemonic::Pop && instruction.op0_register() == Register::RBP);
        if frame == Frame::InDoubt && needs_frame {
            frame = Frame::SetUp;
        }
        let by_jump = jumped_to.remove(&instruction.ip());
        // Past the address, only the way on from it counts, until that settles the doubt.
        if instruction.ip() <= address || frame == Frame::InDoubt {
            frame = frame.max(by_jump.unwrap_or(Frame::Unknown));
        }
        if address < instruction.next_ip() && frame != Frame::InDoubt {
            return frame == Frame::SetUp;
        }
        if is_call {
            frame = frame.min(Frame::InDoubt);
        }
        let grows_stack = mnemonic == Mnemonic::Push
            || (instruction.op0_register() == Register::RSP && mnemonic != Mnemonic::Add);
        if changes_fp(&instruction) || (grows_stack && frame != Frame::SetUp) {
            frame = Frame::Unknown;
        }
        let flow = instruction.flow_control();
        if let FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch = flow {
            let known = jumped_to.entry(instruction.near_branch_target());
            known
                .and_modify(|known| *known = frame.max(*known))
                .or_insert(frame);
        }
        let goes_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
        if !(is_call || goes_on) || mnemonic == Mnemonic::Hlt {
            frame = Frame::Unknown;
        }
    }
    false
}

fn changes_fp(instruction: &Instruction) -> bool {
    let is_fp = |register: Register| register.full_register() == Register::RBP;
    match instruction.mnemonic() {
        Mnemonic::Leave | Mnemonic::Enter => true,
        Mnemonic::Xchg | Mnemonic::Xadd | Mnemonic::Mulx => {
            is_fp(instruction.op0_register()) || is_fp(instruction.op1_register())
        }
        // Even a `push`, which is likelier to be the start of another function.
        _ => is_fp(instruction.op0_register()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    fn framed_at(code: &[u8]) -> Vec<u64> {
        let addresses = 0..code.len() as u64;
        addresses.filter(|&at| is_framed(code, 0, at)).collect()
    }

    #[test]
    fn a_frame_ends_at_the_epilogue_and_goes_on_where_a_jump_leads() {
        // Prologue; jz 8; pop rbp; ret; 8: call rax; pop rbp; ret; another function: call rax.
        let code = b"\x55\x48\x89\xe5\x74\x02\x5d\xc3\xff\xd0\x5d\xc3\xff\xd0";
        assert_eq!(framed_at(code), [4, 5, 6, 8, 9, 10]);
    }

    #[test]
    fn a_function_behind_a_call_that_never_returns_is_not_taken_for_the_first() {
        // Prologue; call rax; nops; 16: inc eax; push rax; call rax.
        let code = [PROLOGUE, b"\xff\xd0", &[0x90; 10], b"\xff\xc0\x50\xff\xd0"].concat();
        assert_eq!(framed_at(&code), [4, 5]);
        // Prologue; call rax; inc eax; and then ret, or pop rbp.
        let ending_in = |last: u8| framed_at(&[PROLOGUE, b"\xff\xd0\xff\xc0", &[last]].concat());
        assert_eq!(ending_in(0xc3), [4, 5]);
        assert_eq!(ending_in(0x5d), [4, 5, 6, 7, 8]);
    }

    proptest! {
        #![proptest_config(testing::seeded(256))]
        #[test]
        fn no_bytes_put_the_prologue_in_its_own_frame(rest in prop::collection::vec(any::<u8>(), 0..60)) {
            let framed = framed_at(&[PROLOGUE, &rest].concat());
            prop_assert!(framed.iter().all(|&at| at >= 4));
        }
    }
}
