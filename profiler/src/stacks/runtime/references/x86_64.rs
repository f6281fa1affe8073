//! References in x86-64 code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::Reference;

pub fn references(code: &[u8], start: u64) -> Vec<Reference> {
    let decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    decoder.into_iter().filter_map(reference).collect()
}

fn reference(instruction: Instruction) -> Option<Reference> {
    let target = instruction.near_branch_target();
    let is_relative = instruction.is_ip_rel_memory_operand();
    let address = instruction.memory_displacement64();
    Some(match instruction.flow_control() {
        FlowControl::Call => Reference::Call(target),
        FlowControl::UnconditionalBranch => Reference::Jump(target),
        FlowControl::ConditionalBranch => Reference::Branch(target),
        FlowControl::IndirectBranch if !is_relative => Reference::Dispatch(instruction.ip()),
        _ if is_relative && instruction.mnemonic() == Mnemonic::Lea => Reference::Address(address),
        _ if is_relative => Reference::Load {
            address,
            size: instruction.memory_size().size(),
        },
        _ => Reference::ThreadOffset(thread_offset(&instruction).filter(|offset| *offset < 0)?),
    })
}

/// A linker leaves the offset where the compiler had meant to load it, or to call for it.
fn thread_offset(instruction: &Instruction) -> Option<i64> {
    let is_on_stack = matches!(instruction.memory_base(), Register::RSP | Register::RBP);
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Mov, OpKind::Immediate32to64) => Some(instruction.immediate32to64()),
        (Mnemonic::Mov | Mnemonic::Lea, OpKind::Memory) if !is_on_stack => {
            Some(instruction.memory_displacement64() as i64)
        }
        _ => None,
    }
}
