//! Decoding loads and stores.

use super::effect::{bits, signed};

/// A load or a store, of one register or a pair.
pub struct Transfer {
    pub is_load: bool,
    /// The registers that are loaded or stored, if they are general ones.
    pub registers: [Option<u32>; 2],
    /// Whether all 64 bits of each register are moved.
    pub is_whole: bool,
    pub base: u32,
    /// The offset from the base register. None if another register gives it.
    pub offset: Option<i32>,
    /// What is added to the base.
    pub write_back: i32,
}

impl Transfer {
    /// Whether it is a load or a store of any kind, though `of` may not know that kind.
    pub fn is(word: u32) -> bool {
        word & 0x0a00_0000 == 0x0800_0000
    }

    pub fn of(word: u32) -> Option<Self> {
        const AFTER: u32 = 1;
        const BEFORE: u32 = 3;
        let (size, is_vector) = (bits(word, 30, 2), bits(word, 26, 1) == 1);
        let is_pair = bits(word, 27, 3) == 0b101;
        let (amount, indexing) = match bits(word, 27, 3) {
            0b101 => {
                let scale = 2 + if is_vector { size } else { size / 2 };
                (Some(signed(word, 15, 7) << scale), bits(word, 23, 2))
            }
            0b111 if bits(word, 24, 1) == 1 => (Some((bits(word, 10, 12) << size) as i32), 0),
            0b111 if bits(word, 21, 1) == 0 => (Some(signed(word, 12, 9)), bits(word, 10, 2)),
            0b111 => (None, 0),
            _ => return None,
        };
        let general = |low| (!is_vector).then(|| bits(word, low, 5));
        Some(Self {
            is_load: bits(word, 22, if is_pair { 1 } else { 2 }) != 0,
            registers: [general(0), if is_pair { general(10) } else { None }],
            is_whole: size == if is_pair { 2 } else { 3 },
            base: bits(word, 5, 5),
            offset: if indexing == AFTER { Some(0) } else { amount },
            write_back: match indexing {
                AFTER | BEFORE => amount.unwrap_or(0),
                _ => 0,
            },
        })
    }
}
