//! Names for PLT stubs, which have no symbols: from the slot that each jumps through.

use std::sync::Arc;

use object::{LittleEndian as LE, elf};
use profiler_common::address::ElfAddress;

use super::{demangle::demangle, table::Table};
use crate::stacks::binary::Binary;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

pub fn name_at(binary: &Binary, address: ElfAddress, table: &mut Table) -> Option<Arc<str>> {
    let (section, start, size) = SECTIONS.into_iter().find_map(|name| {
        let section = binary.raw_section(name)?;
        let into = address.0.checked_sub(section.address.0)?;
        (into < section.size).then_some((name, section.address, section.size))
    })?;
    let code = binary.bytes_at(start)?.get(..size as usize)?;
    let at = (address.0 - start.0) as usize;
    let slot = match binary.machine() {
        elf::EM_X86_64 => x86_64_slot(code, start.0, at),
        elf::EM_AARCH64 => arm64_slot(code, start.0, at),
        _ => None,
    };
    // What is left calls the dynamic loader, to bind a function on first use.
    let target = slot.and_then(|slot| target(binary, slot, table));
    Some(target.map_or_else(|| section.into(), |name| format!("{name}@plt").into()))
}

fn target(binary: &Binary, slot: u64, table: &mut Table) -> Option<String> {
    let relocation = binary
        .relocations()
        .find(|relocation| relocation.r_offset.get(LE) == slot)?;
    match relocation.r_sym(LE, false) {
        // An indirect function, named by the resolver that picks its implementation.
        0 => {
            let resolver = ElfAddress(relocation.r_addend.get(LE) as u64);
            table.name_at(binary, resolver).map(|name| name.to_string())
        }
        index => {
            let symbols = binary.symbol_table(true)?;
            Some(demangle(symbols.name(&symbols.get(index)?)?))
        }
    }
}

/// Stubs are 8 or 16 bytes, with a `jmp *slot(%rip)` at or near their start.
fn x86_64_slot(code: &[u8], base: u64, at: usize) -> Option<u64> {
    let slot = |start: usize| {
        let mut rest = code.get(start..)?;
        rest = rest.strip_prefix(ENDBR64).unwrap_or(rest);
        // mold puts the stub's index in %r11d first.
        rest = rest
            .strip_prefix(b"\x41\xbb")
            .and_then(|operand| operand.get(4..))
            .unwrap_or(rest);
        rest = rest.strip_prefix(b"\xf2").unwrap_or(rest);
        let (distance, rest) = rest.strip_prefix(b"\xff\x25")?.split_first_chunk()?;
        let next = base.wrapping_add((code.len() - rest.len()) as u64);
        Some((
            next.wrapping_add_signed(i32::from_le_bytes(*distance).into()),
            rest,
        ))
    };
    let is_padding = |rest: &[u8]| matches!(rest, [0x66, 0x90, ..] | [0x90 | 0xcc, ..]);
    let short = slot(at & !7).filter(|(_, rest)| is_padding(rest));
    short.or_else(|| slot(at & !15)).map(|(address, _)| address)
}

/// Stubs are `adrp x16, page; ldr x17, [x16, offset]; add; br x17`, perhaps after a `bti c`.
fn arm64_slot(code: &[u8], base: u64, at: usize) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    let (words, _) = code.as_chunks();
    let word = |index: usize| words.get(index).copied().map(u32::from_le_bytes);
    let here = at / 4 + usize::from(word(at / 4)? == BTI_C);
    let stub = (here.saturating_sub(4)..=here).rev();
    let mut stub = stub.take_while(|&index| index == here || word(index) != Some(BR_X17));
    let first = stub.find(|&index| {
        word(index).is_some_and(|instruction| instruction & 0x9f00_001f == 0x9000_0010)
    })?;
    let (adrp, load) = (word(first)?, word(first + 1)?);
    let pages = ((adrp << 8) as i32 >> 13 << 2) | (adrp >> 29 & 3) as i32;
    let page = base.wrapping_add(4 * first as u64) & !0xfff;
    let offset = (i64::from(pages) << 12) + i64::from(load >> 10 & 0xfff) * 8;
    (load & 0xffc0_03ff == 0xf940_0211).then_some(page.wrapping_add_signed(offset))
}

/// Where a function goes whose last instruction is a direct jump.
pub fn tail_jump(binary: &Binary, start: u64, size: usize) -> Option<u64> {
    const LONGEST: usize = 32;
    let code = binary
        .bytes_at(ElfAddress(start))?
        .get(..size)
        .filter(|_| size <= LONGEST)?;
    let distance = match (binary.machine(), code) {
        (elf::EM_X86_64, &[.., 0xe9, a, b, c, d]) => i32::from_le_bytes([a, b, c, d]),
        (elf::EM_X86_64, &[.., 0xeb, a]) => (a as i8).into(),
        (elf::EM_AARCH64, &[.., a, b, c, d @ 0x14..=0x17]) => {
            (i32::from_le_bytes([a, b, c, d]) << 6 >> 4) - 4
        }
        _ => return None,
    };
    start
        .checked_add(size as u64)?
        .checked_add_signed(distance.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arm64_stubs_lead_to_their_slots() {
        // adrp x16, 0x20000; ldr x17, [x16, #8 or #16]; add x16, x16, #8 or #16; br x17
        let stubs: [u32; 8] = [
            0x9000_0110,
            0xf940_0611,
            0x9100_2210,
            0xd61f_0220,
            0x9000_0110,
            0xf940_0a11,
            0x9100_4210,
            0xd61f_0220,
        ];
        let code = stubs.map(u32::to_le_bytes).concat();
        for at in 0..32 {
            let slot = if at < 16 { 0x20008 } else { 0x20010 };
            assert_eq!(arm64_slot(&code, 0x600, at), Some(slot));
        }
    }
}
