//! Decoding the instructions that compute, as far as a frame is concerned.

use super::effect::{SP, bits};

pub enum Operation {
    /// `to = from + amount`
    Add {
        to: u32,
        from: u32,
        amount: i32,
    },
    Constant {
        to: u32,
        value: i32,
    },
    /// `sp += sign * by`, where that is a register.
    MoveSp {
        by: u32,
        sign: i32,
    },
    LoseSp,
    /// Here register 31 is zero, and not the stack pointer.
    Overwrite(u32),
    Other,
}

impl Operation {
    pub fn of(word: u32) -> Self {
        let (to, from) = (bits(word, 0, 5), bits(word, 5, 5));
        let sign = if bits(word, 30, 1) == 0 { 1 } else { -1 };
        match word >> 24 {
            // add and sub, of a constant.
            0x91 | 0xd1 if bits(word, 23, 1) == 0 => {
                let amount = sign * (bits(word, 10, 12) << (12 * bits(word, 22, 1))) as i32;
                Self::Add { to, from, amount }
            }
            // movz, of a 64-bit register, with no shift.
            0xd2 if bits(word, 21, 3) == 0b100 => {
                let value = bits(word, 5, 16) as i32;
                Self::Constant { to, value }
            }
            // add and sub, of a whole register, to the stack pointer.
            0x8b | 0xcb if word & 0x00e0_ffff == 0x0020_63ff => {
                let by = bits(word, 16, 5);
                Self::MoveSp { by, sign }
            }
            // Only these can write to the stack pointer too: `and` with a constant, and `add` and
            // `sub` of a register.
            0x92 if to == SP => Self::LoseSp,
            0x8b | 0xcb if to == SP && bits(word, 21, 1) == 1 => Self::LoseSp,
            // SVE's addvl and addpl.
            0x04 if to == SP && word & 0x00a0_f800 == 0x0020_5000 => Self::LoseSp,
            _ if bits(word, 26, 3) == 0b100 || bits(word, 25, 3) == 0b101 => Self::Overwrite(to),
            _ => Self::Other,
        }
    }
}
