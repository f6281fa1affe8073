//! Disassembling x86 and arm64, on any machine.

use std::ops::Range;

use anyhow::{Result, bail};
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use object::elf::{EM_386, EM_AARCH64, EM_X86_64};
use profiler_common::address::ElfAddress;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::stacks::binary::Binary;

/// The most bytes in one x86 instruction.
const LONGEST: u64 = 15;

pub struct Instruction {
    pub addresses: Range<u64>,
    pub text: String,
    /// Where a direct call or jump goes.
    pub target: Option<u64>,
}

/// The instructions that start in the range.
pub fn decode(binary: &Binary, range: Range<u64>) -> Result<Vec<Instruction>> {
    let bytes = binary.bytes_at(ElfAddress(range.start)).unwrap_or_default();
    let bytes = &bytes[..bytes
        .len()
        .min((range.end - range.start + LONGEST) as usize)];
    let mut instructions = match binary.machine() {
        EM_X86_64 => x86(64, bytes, range.start),
        EM_386 => x86(32, bytes, range.start),
        EM_AARCH64 => arm64(bytes, range.start),
        _ => bail!(
            "{} is for neither x86 nor arm64, and --asm reads only those",
            binary.path()
        ),
    };
    instructions.retain(|instruction| instruction.addresses.start < range.end);
    Ok(instructions)
}

/// Decodes x86 code, in the syntax that objdump and perf use.
fn x86(bits: u32, bytes: &[u8], start: u64) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_first_operand_char_index(7);
    options.set_rip_relative_addresses(true);
    let describe = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        Instruction {
            addresses: decoded.ip()..decoded.next_ip(),
            text,
            target: Some(decoded.near_branch_target()).filter(|&target| target != 0),
        }
    };
    Decoder::with_ip(bits, bytes, start, DecoderOptions::NONE)
        .into_iter()
        .map(describe)
        .collect()
}

fn arm64(bytes: &[u8], start: u64) -> Vec<Instruction> {
    let describe = |(word, address): (&[u8; 4], u64)| {
        let mut instruction = Instruction {
            addresses: address..address + 4,
            text: format!(".inst  {:#010x}", u32::from_le_bytes(*word)),
            target: None,
        };
        let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
            return instruction;
        };
        let text = decoded.to_string();
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((&text, ""));
        instruction.text = format!("{mnemonic:<6} {operands}").trim_end().to_owned();
        // The decoder writes a target as `$+0x10`, and people look for an address.
        for operand in decoded.operands {
            if let Operand::PCOffset(offset) = operand {
                let is_page = decoded.opcode == Opcode::ADRP;
                let target =
                    (if is_page { address & !0xfff } else { address }).wrapping_add_signed(offset);
                instruction.text = instruction
                    .text
                    .replace(&operand.to_string(), &format!("{target:#x}"));
                instruction.target = (!is_page).then_some(target);
            }
        }
        instruction
    };
    bytes
        .as_chunks()
        .0
        .iter()
        .zip((start..).step_by(4))
        .map(describe)
        .collect()
}
