//! The entries and exits of the interpreter on x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use memchr::memmem;
use profiler_common::{
    arch::x86_64::Registers,
    hotspot::{
        Zone,
        x86_64::{R13, RAX},
    },
};

use super::Zones;

/// `pop rax; lea r14, [rsp + ...]`: the return address makes way for the locals.
const TAKES_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74";
/// `push rax; push rbp; mov rbp, rsp`.
const BUILDS_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";
const LEAVE: u8 = 0xc9;
/// The most instructions from a `leave` to the jump that follows it.
const LONGEST_EXIT: usize = 48;

impl Zones {
    pub fn add_x86_64(&mut self, offset: usize, is_entry: bool, code: &[u8]) {
        if !is_entry {
            self.plain(offset, Zone::FRAMED);
        } else if let Some(builds) = memmem::find(code, BUILDS_FRAME) {
            match memmem::rfind(&code[..builds], TAKES_RETURN_ADDRESS) {
                Some(takes) => {
                    self.caller_sp = Some(R13);
                    self.begin(offset, Zone::ENTERING, Zone::ON_STACK, R13);
                    self.begin(offset + takes + 1, Zone::ENTERING, RAX, R13);
                }
                None => self.plain(offset, Zone::UNKNOWN),
            }
            self.plain(offset + builds + BUILDS_FRAME.len(), Zone::FRAMED);
        } else {
            return self.begin(offset, Zone::FRAMELESS, Zone::ON_STACK, R13);
        }
        for leave in memchr::memchr_iter(LEAVE, code) {
            self.add_exit(offset + leave + 1, &code[leave + 1..]);
        }
    }

    /// `code` follows a byte that may be a `leave`. It is one if the return address is then popped,
    /// and the caller's stack pointer restored.
    fn add_exit(&mut self, offset: usize, code: &[u8]) -> Option<()> {
        let decoder = Decoder::with_ip(64, code, offset as u64, DecoderOptions::NONE);
        let instructions: Vec<Instruction> = decoder.into_iter().take(LONGEST_EXIT).collect();
        let is_pop = |instruction: &Instruction| instruction.mnemonic() == Mnemonic::Pop;
        let popped = instructions.iter().take(2).position(is_pop)?;
        // The byte was the end of another instruction, and the real one follows.
        if instructions[0].mnemonic() == Mnemonic::Leave {
            return None;
        }
        let [pop, restore, rest @ ..] = &instructions[popped..] else {
            return None;
        };
        if restore.mnemonic() != Mnemonic::Mov || restore.op0_register() != Register::RSP {
            return None;
        }
        let (caller, sp) = (word(pop.op0_register())?, word(restore.op1_register())?);
        let is_jump = |next: &&Instruction| next.flow_control() == FlowControl::IndirectBranch;
        let jump = rest.iter().find(is_jump);
        let is_return = jump.is_some_and(|jump| {
            let mut between = rest.iter().take_while(|next| next.ip() < jump.ip());
            jump.op0_kind() == OpKind::Register
                && jump.op0_register() == pop.op0_register()
                && between.all(|next| next.stack_pointer_increment() == 0)
        });
        if is_return {
            self.has_return = true;
            self.begin(offset, Zone::FRAMELESS, Zone::ON_STACK, sp);
            self.begin(pop.next_ip() as usize, Zone::FRAMELESS, caller, sp);
        } else {
            // It goes on to find an exception's handler, or to compiled code.
            self.plain(offset, Zone::UNKNOWN);
        }
        self.plain(jump?.next_ip() as usize, Zone::FRAMED);
        Some(())
    }
}

/// Which word of `Registers` holds a register.
fn word(register: Register) -> Option<u8> {
    use Register::*;
    const BY_DWARF_NUMBER: [Register; 16] = [
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ];
    let number = BY_DWARF_NUMBER.iter().position(|known| *known == register);
    let word = Registers::BY_DWARF_NUMBER[number?];
    (word < 16).then_some(word as u8)
}
