//! What x86-64 instructions do to the flow of control, and which ones can take a probe.

use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Mnemonic, Register};

use super::{Flow, Instruction};

/// Fails on what no compiler would write, which is then likely to be data.
pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let decoded = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    let mnemonic = decoded.mnemonic();
    let is_privileged = decoded.is_privileged() && mnemonic != Mnemonic::Hlt;
    if decoded.is_invalid() || is_privileged || bytes.starts_with(&[0, 0]) {
        return None;
    }
    let is_system_call = matches!(
        mnemonic,
        Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int
    );
    let flow = match decoded.flow_control() {
        _ if is_system_call => Flow::Next,
        _ if mnemonic == Mnemonic::Hlt => Flow::Trap,
        _ if mnemonic == Mnemonic::Xbegin => Flow::Branch(decoded.near_branch_target()),
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::IndirectBranch => Flow::Indirect,
        FlowControl::Return if mnemonic == Mnemonic::Ret => Flow::Return,
        FlowControl::Return => return None,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    };
    // The kernel refuses these prefixes, and some releases take vector opcodes for jumps.
    let is_refused = decoded.has_lock_prefix()
        || !matches!(
            decoded.segment_prefix(),
            Register::None | Register::FS | Register::GS
        )
        || decoded.encoding() != EncodingKind::Legacy
        || decoded.flow_control() == FlowControl::XbeginXabortXend;
    // The kernel emulates a push, which saves the second trap that a single step takes.
    let is_before_push = mnemonic == Mnemonic::Endbr64
        && matches!(
            bytes[decoded.len()..],
            [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..]
        );
    let moves_stack = decoded.is_stack_instruction() || decoded.op0_register() == Register::RSP;
    Some(Instruction {
        end: decoded.next_ip(),
        flow,
        can_probe: !(is_refused || is_before_push || is_system_call || flow == Flow::Trap),
        can_skip: !(moves_stack || is_system_call),
    })
}

/// `end` is the address after the call.
pub fn direct_callee(bytes: &[u8], end: u64) -> Option<u64> {
    let distance = bytes.strip_prefix(&[0xe8])?.first_chunk()?;
    Some(end.wrapping_add_signed(i32::from_le_bytes(*distance).into()))
}

/// A `nop` of one byte is not padding: it is all the code that some lines have.
pub fn is_padding(bytes: &[u8]) -> bool {
    let decoded = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    decoded.mnemonic() == Mnemonic::Int3 || decoded.mnemonic() == Mnemonic::Nop && decoded.len() > 1
}

/// Whether a probe in the middle of a function runs once and changes nothing. One on a repeated
/// string instruction runs for each round, `pushf` would save the flag that makes the step, and
/// Linux 6.18 turns a probe on a long `nop` into a call, which overwrites the red zone.
pub fn can_step(bytes: &[u8]) -> bool {
    let decoded = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let moves_flags = matches!(
        decoded.mnemonic(),
        Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Popf | Mnemonic::Popfq
    );
    !(moves_flags || decoded.is_string_instruction() || is_padding(bytes))
}
