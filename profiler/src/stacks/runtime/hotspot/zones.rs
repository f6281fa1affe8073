//! Finding the stretches of the interpreter in which the frame pointer is not the running method's.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use memchr::memmem;
use profiler_common::{
    arch::x86_64::Registers,
    hotspot::{
        MAX_ZONES, Zone,
        register::{R13, RAX},
    },
};

/// `pop rax; lea r14, [rsp + ...]`: the return address makes way for the locals.
const TAKES_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74";
/// `push rax; push rbp; mov rbp, rsp`.
const BUILDS_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";
const LEAVE: u8 = 0xc9;
/// The most instructions from a `leave` to the jump that follows it.
const LONGEST_EXIT: usize = 48;

#[derive(Default)]
pub struct Zones {
    all: Vec<Zone>,
    /// Without one of each, this is not an interpreter that we understand.
    has_entry: bool,
    has_return: bool,
}

impl Zones {
    /// Codelets come in address order. `code` is at `offset`, and starts with the codelet's header.
    pub fn add(&mut self, offset: usize, description: &str, code: &[u8]) {
        // These serve debuggers only, and have too many exits to list.
        if description.starts_with("earlyret") {
            return self.plain(offset, Zone::UNKNOWN);
        }
        if !description.contains("method entry point") {
            self.plain(offset, Zone::FRAMED);
        } else if let Some(builds) = memmem::find(code, BUILDS_FRAME) {
            match memmem::rfind(&code[..builds], TAKES_RETURN_ADDRESS) {
                Some(takes) => {
                    self.has_entry = true;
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

    fn plain(&mut self, start: usize, kind: u8) {
        self.begin(start, kind, 0, 0);
    }

    fn begin(&mut self, start: usize, kind: u8, return_address: u8, caller_sp: u8) {
        let at = |start: u64| Zone::new(start as u32, kind, return_address, caller_sp);
        let start = start as u64;
        while self.all.pop_if(|last| last.start() >= start).is_some() {}
        if self.all.last().is_none_or(|last| *last != at(last.start())) {
            self.all.push(at(start));
        }
    }

    pub fn finish(self) -> Option<[Zone; MAX_ZONES]> {
        let mut zones = [Zone::UNUSED; MAX_ZONES];
        zones.get_mut(..self.all.len())?.copy_from_slice(&self.all);
        (self.has_entry && self.has_return).then_some(zones)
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
