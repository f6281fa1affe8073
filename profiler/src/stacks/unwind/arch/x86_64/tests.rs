//! Rules for assembly, checked at every instruction against a machine that runs it.

use iced_x86::{Instruction, OpKind, Register as Name};
use profiler_common::{
    arch::x86_64::{LAYOUT, step},
    walk::{Memory, WalkEnd},
};
use proptest::prelude::*;
use rustc_hash::FxHashMap;

use super::*;
use crate::testing;

const CALLER: u64 = 0x40_1234;
const CALLERS_FP: u64 = 0x7777_0000;

/// Runs the few instructions that these functions use.
struct Machine {
    /// By their numbers in instructions.
    registers: [u64; 16],
    stack: FxHashMap<u64, u64>,
}

impl Machine {
    fn run(&mut self, instruction: &Instruction) {
        let address = || {
            let base = self.registers[instruction.memory_base().number()];
            base.wrapping_add(instruction.memory_displacement64())
        };
        let value = match instruction.op1_kind() {
            OpKind::Register => self.registers[instruction.op1_register().number()],
            OpKind::Memory if instruction.mnemonic() == Mnemonic::Lea => address(),
            OpKind::Memory => self.stack[&address()],
            _ => instruction.immediate(1),
        };
        let (first, sp) = (instruction.op0_register().number(), Name::RSP.number());
        match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                self.stack.insert(address(), value);
            }
            Mnemonic::Mov | Mnemonic::Lea => self.registers[first] = value,
            Mnemonic::Add => self.registers[first] = self.registers[first].wrapping_add(value),
            Mnemonic::Sub => self.registers[first] = self.registers[first].wrapping_sub(value),
            Mnemonic::And => self.registers[first] &= value,
            Mnemonic::Xor => self.registers[first] ^= value,
            Mnemonic::Push => {
                self.registers[sp] -= 8;
                self.stack.insert(self.registers[sp], self.registers[first]);
            }
            Mnemonic::Pop => {
                self.registers[first] = self.stack[&self.registers[sp]];
                self.registers[sp] += 8;
            }
            _ => {}
        }
    }

    fn as_the_kernel_saves_them(&self) -> Registers {
        let [
            ax,
            cx,
            dx,
            bx,
            sp,
            bp,
            si,
            di,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
        ] = self.registers;
        Registers([
            r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, 0, 1, 0, 0, sp, 0,
        ])
    }
}

impl Memory for Machine {
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.stack.get(&address).copied().ok_or(WalkEnd::UNREADABLE)
    }

    fn register(&mut self, word: usize) -> Result<u64, WalkEnd> {
        Ok(self.as_the_kernel_saves_them().0[word])
    }

    fn code(&mut self, _: u64) -> u64 {
        0
    }
}

/// Runs straight through a function, and steps to its caller from each instruction.
fn assert_caller_is_found_throughout(code: &[u8], sp: u64) {
    let mut rules = FxHashMap::default();
    infer(code, 0, None, &mut |span, rule| {
        rules.insert(span.start, rule);
    });
    let mut machine = Machine {
        registers: [16; 16],
        stack: [(sp, CALLER)].into_iter().collect(),
    };
    (machine.registers[4], machine.registers[5]) = (sp, CALLERS_FP);
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let (rule, mut cursor) = (
            rules[&instruction.ip()],
            machine.as_the_kernel_saves_them().cursor(),
        );
        let stepped = step(&rule, &mut cursor, &mut machine);
        let at = instruction.ip();
        assert_eq!(
            (stepped, cursor.pc, cursor.fp),
            (Ok(()), CALLER, CALLERS_FP),
            "{rule:?} at {at}"
        );
        let base = profiler_common::indirect::register(&LAYOUT, LAYOUT.base, &cursor, &mut machine);
        assert!(
            base == Ok(16) || base == Err(WalkEnd::COMPLEX_RULE),
            "{rule:?} at {at}"
        );
        machine.run(&instruction);
    }
}

/// An instruction on two 64-bit registers.
fn on(opcode: u8, to: u8, from: u8) -> Vec<u8> {
    vec![
        0x48 | to >> 3 | from >> 3 << 2,
        opcode,
        0xc0 | (from & 7) << 3 | to & 7,
    ]
}

/// An instruction on a register and a word near the stack pointer.
fn on_stack(opcode: u8, register: u8, offset: u8) -> Vec<u8> {
    vec![
        0x48 | register >> 3 << 2,
        opcode,
        0x44 | (register & 7) << 3,
        0x24,
        offset,
    ]
}

proptest! {
    #![proptest_config(testing::seeded(256))]

    #[test]
    fn a_parked_stack_pointer_is_followed(
        keeper in prop::sample::select(vec![0u8, 1, 2, 3, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]),
        is_spilled: bool,
        uses_fp: bool,
        locals in 64..100_000u32,
        alignment in 4..13u32,
        entry in 0..512u64,
    ) {
        const STORE: u8 = 0x89;
        const LOAD: u8 = 0x8b;
        const XOR: u8 = 0x31;
        let only_if = |condition: bool, code: Vec<u8>| if condition { code } else { Vec::new() };
        let code = [
            b"\x48\x83\xec\x28".to_vec(), // sub rsp, 40
            on_stack(STORE, keeper, 0),
            on_stack(STORE, 5, 8),
            on(STORE, keeper, 4),
            [&b"\x48\x81\xec"[..], &locals.to_le_bytes()].concat(), // sub rsp, N
            [&b"\x48\x81\xe4"[..], &(-1i32 << alignment).to_le_bytes()].concat(), // and rsp, -N
            only_if(is_spilled, [on_stack(STORE, keeper, 24), on(XOR, keeper, keeper)].concat()),
            only_if(uses_fp, on(XOR, 5, 5)),
            b"\x6a\x00\x48\x83\xc4\x08".to_vec(), // push 0; add rsp, 8
            if is_spilled { on_stack(LOAD, 4, 24) } else { on(STORE, 4, keeper) },
            on_stack(LOAD, keeper, 0),
            on_stack(LOAD, 5, 8),
            b"\x48\x83\xc4\x28\xc3".to_vec(), // add rsp, 40; ret
        ];
        assert_caller_is_found_throughout(&code.concat(), 0x7000_0008 + 16 * entry);
    }
}

#[test]
fn a_return_address_that_is_moved_is_followed() {
    let code: [&[u8]; 5] = [
        b"\x58\x57\x56\x50",         // pop rax; push rdi; push rsi; push rax
        b"\x55\x48\x89\xe5",         // push rbp; mov rbp, rsp
        b"\x48\x83\xe4\xe0\xff\xd2", // and rsp, -32; call rdx
        b"\x48\x89\xec\x5d",         // mov rsp, rbp; pop rbp
        b"\x59\x48\x01\xdc\x51\xc3", // pop rcx; add rsp, rbx; push rcx; ret
    ];
    assert_caller_is_found_throughout(&code.concat(), 0x7000_0008);
}
