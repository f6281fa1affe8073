//! What Go's frames and its runtime's assembly look like on x86-64.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, Register};
use profiler_common::rule::{Kind, Rule};

use super::framed;
use crate::stacks::unwind::arch::{Landmark, Role};

/// The rule for Go code that has moved the stack pointer down by `size`.
pub fn go_rule(size: i32) -> Rule {
    let fp = if size > 0 { -16 } else { 0 };
    Rule {
        operand: Rule::BASE_LOST,
        ..framed(Kind::SP, size.saturating_add(8), fp)
    }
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

/// The instructions that matter in a function of the runtime that changes stacks.
pub fn go_landmarks(code: &[u8], start: u64) -> Vec<Landmark> {
    let instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    let landmarks = instructions.filter_map(|instruction| {
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let base = instruction.memory_base();
        let offset = instruction.memory_displacement64() as i16;
        let role = match instruction.mnemonic() {
            Mnemonic::Call => Role::Call,
            Mnemonic::Ret => Role::Return,
            Mnemonic::Mov if to == Register::RSP => Role::SetsSp,
            Mnemonic::Mov if base == Register::RSP && from == Register::RDI => Role::Notes(offset),
            _ if instruction.code() == Code::Mov_r64_rm64 && base == Register::RBX => {
                Role::Loads(offset)
            }
            _ => return None,
        };
        Some(Landmark {
            code: instruction.ip()..instruction.next_ip(),
            role,
        })
    });
    landmarks.collect()
}
