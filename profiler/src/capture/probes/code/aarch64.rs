//! What arm64 instructions do to the flow of control, and which ones can take a probe.

use super::{Flow, Instruction};

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    if !address.is_multiple_of(4) {
        return None;
    }
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let is = |mask: u32, value: u32| word & mask == value;
    // A signed number of instructions, in `width` bits from bit `lowest`.
    let target = |lowest: u32, width: u32| {
        let distance = (word << (32 - lowest - width)) as i32 >> (32 - width);
        address.wrapping_add_signed(4 * i64::from(distance))
    };
    let flow = match word {
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        // bl, and blr with or without authentication
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xfeff_0000, 0xd63f_0000) => Flow::Call,
        // b.cond, and cbz or cbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        // tbz or tbnz
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        _ if is(0xfeff_0000, 0xd61f_0000) => Flow::Indirect,
        _ if is(0xffff_0000, 0xd65f_0000) => Flow::Return,
        // udf, and brk
        _ if is(0xffff_0000, 0) || is(0xffe0_001f, 0xd420_0000) => Flow::Trap,
        _ => Flow::Next,
    };
    let authenticates = is(0xfe00_0800, 0xd600_0800);
    // Hints, barriers and system registers.
    let is_system = is(0xff00_0000, 0xd500_0000);
    // A trap between an exclusive load and its store makes the store fail for ever.
    let is_exclusive = is(0x3f80_0000, 0x0800_0000);
    let is_exception = is(0xff00_0000, 0xd400_0000);
    Some(Instruction {
        end: address + 4,
        flow,
        can_probe: !(authenticates
            || is_system
            || is_exclusive
            || is_exception
            || flow == Flow::Trap),
        can_skip: is_system,
    })
}

fn word_of(bytes: &[u8]) -> u32 {
    bytes.first_chunk().copied().map_or(0, u32::from_le_bytes)
}

pub fn direct_callee(bytes: &[u8], address: u64) -> Option<u64> {
    let word = word_of(bytes);
    let distance = (word << 6) as i32 >> 4;
    (word & 0xfc00_0000 == 0x9400_0000).then_some(address.wrapping_add_signed(distance.into()))
}

pub fn is_padding(bytes: &[u8]) -> bool {
    matches!(word_of(bytes), 0xd503_201f | 0)
}

/// Follows instructions in order, to know those between an exclusive load and its store.
#[derive(Default)]
pub struct Exclusive {
    /// How many more instructions the store may be away.
    left: u32,
}

impl Exclusive {
    /// Whether a probe on this instruction could make the store fail for ever.
    pub fn holds(&mut self, bytes: &[u8]) -> bool {
        let holds = self.left > 0;
        self.left = match word_of(bytes) & 0x3fc0_0000 {
            0x0840_0000 => 32,
            0x0800_0000 => 0,
            _ => self.left.saturating_sub(1),
        };
        holds
    }
}
