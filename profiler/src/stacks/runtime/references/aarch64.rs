//! References in arm64 code, where an address is a page in a register and an offset from that.

use super::Reference;

pub fn references(code: &[u8], start: u64) -> Vec<Reference> {
    let mut registers = [None; 32];
    let words = code
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word));
    let found = words
        .zip(0..)
        .filter_map(|(word, index)| reference(word, start.wrapping_add(4 * index), &mut registers));
    found.collect()
}

/// `registers` has the address that each was last given.
fn reference(word: u32, pc: u64, registers: &mut [Option<u64>; 32]) -> Option<Reference> {
    let (to, base) = (word as usize % 32, registers[(word >> 5) as usize % 32]);
    let immediate = u64::from(word >> 10 & 0xfff);
    let target = pc.wrapping_add_signed(i64::from((word << 6) as i32 >> 4));
    match word >> 22 {
        // adrp
        _ if word & 0x9f00_0000 == 0x9000_0000 => {
            let pages = i64::from((word << 8) as i32 >> 13) << 2 | i64::from(word >> 29 & 3);
            registers[to] = Some((pc & !0xfff).wrapping_add_signed(pages << 12));
            None
        }
        // add, of 64 bits and an immediate
        0x244 => {
            registers[to] = base.map(|base| base.wrapping_add(immediate));
            registers[to].map(Reference::Address)
        }
        // ldr, of 32 or 64 bits at an unsigned offset
        0x2e5 | 0x3e5 => {
            registers[to] = None;
            let size = 1 << (word >> 30);
            let address = base?.wrapping_add(immediate * size as u64);
            Some(Reference::Load { address, size })
        }
        _ if word >> 26 == 0x05 => Some(Reference::Jump(target)),
        _ if word >> 26 == 0x25 => Some(Reference::Call(target)),
        _ if word & !0x3e0 == 0xd61f_0000 => Some(Reference::Dispatch(pc)),
        _ => None,
    }
}
