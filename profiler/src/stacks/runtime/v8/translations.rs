//! The frames that optimised code stands for at a call. V8 keeps them so that it can deoptimise
//! there, and makes an `Error`'s stack from them.

use super::positions::Numbers;

/// No real translation has this many operations.
const MAX_OPERATIONS: usize = 1 << 16;

/// One version's numbering of the operations that a translation is made of.
pub struct Opcodes {
    /// How many operands each has, as digits. The last repeats some of an earlier translation.
    pub operands: &'static [u8],
    /// This and the next start a translation.
    pub begin: u8,
    /// This and the next start a function's frame.
    pub function: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Which of the code's literals the function is.
    pub literal: u64,
    pub bytecode_offset: i64,
}

#[derive(Clone, Copy)]
enum Operation {
    /// A translation starts, whose repeats are of the one this many bytes before it.
    Begin {
        distance: u64,
        frames: u64,
    },
    Function(Call),
    Repeat(u64),
    Other,
}

impl Opcodes {
    fn next(&self, numbers: &mut Numbers) -> Option<Operation> {
        let (opcode, count) = (numbers.byte()?, self.operands.len() as u8);
        if opcode >= count {
            return Some(Operation::Repeat((opcode - count).into()));
        }
        let mut operands = [0; 10];
        for operand in &mut operands[..usize::from(self.operands[usize::from(opcode)] - b'0')] {
            *operand = numbers.unsigned()?;
        }
        // The lowest bit of a signed operand is its sign.
        let [first, second, ..] = operands;
        Some(if opcode == count - 1 {
            Operation::Repeat(first)
        } else if opcode.wrapping_sub(self.begin) < 2 {
            Operation::Begin {
                distance: first,
                frames: second >> 1,
            }
        } else if opcode.wrapping_sub(self.function) < 2 {
            Operation::Function(Call {
                literal: second >> 1,
                bytecode_offset: (first >> 1) as i64 * if first & 1 == 0 { 1 } else { -1 },
            })
        } else {
            Operation::Other
        })
    }

    /// The calls of the translation at `start`, outermost first.
    pub fn calls(&self, translations: &[u8], start: usize) -> Option<Vec<Call>> {
        let mut own = Numbers(translations.get(start..)?);
        let Operation::Begin { distance, frames } = self.next(&mut own)? else {
            return None;
        };
        // The two run side by side, an operation at a time.
        let mut earlier = Numbers(&translations[start.checked_sub(distance as usize)?..]);
        let (mut calls, mut behind, mut repeats) = (Vec::new(), 1, 0);
        for _ in 0..MAX_OPERATIONS {
            let operation = if repeats > 0 {
                for _ in 0..std::mem::take(&mut behind) {
                    self.next(&mut earlier)?;
                }
                repeats -= 1;
                self.next(&mut earlier)?
            } else if own.0.is_empty() {
                Operation::Begin { distance, frames }
            } else {
                let operation = self.next(&mut own)?;
                behind += usize::from(!matches!(operation, Operation::Repeat(_)));
                operation
            };
            match operation {
                Operation::Begin { .. } => return (calls.len() as u64 <= frames).then_some(calls),
                Operation::Function(call) => calls.push(call),
                Operation::Repeat(count) => repeats = count,
                Operation::Other => {}
            }
        }
        None
    }
}

/// What a table of safepoints is like.
pub struct Safepoints {
    /// Where it has its count of entries, which their fields' widths follow.
    pub count_at: usize,
    pub is_maglevs: bool,
}

/// How a table's header says that its entries are laid out.
pub struct Entries {
    pub start: usize,
    pub len: usize,
    entry: usize,
    pc: usize,
    index: usize,
}

impl Safepoints {
    pub const HEADER: usize = 16;

    /// Nothing, if no entry has a translation.
    pub fn entries(&self, header: &[u8; Self::HEADER]) -> Option<Entries> {
        let word = |at: usize| Some(u32::from_le_bytes(*header.get(at..)?.first_chunk()?) as usize);
        let (count, widths) = (word(self.count_at)?, word(self.count_at + 4)?);
        let [registers, pc, index] = [1, 4, 7].map(|shift| widths >> shift & 7);
        let entry = 2 * pc + index + registers + usize::from(self.is_maglevs);
        (widths & 1 != 0 && pc != 0).then_some(Entries {
            start: if self.is_maglevs {
                Self::HEADER
            } else {
                self.count_at + 8
            },
            len: count * entry,
            entry,
            pc,
            index,
        })
    }
}

impl Entries {
    /// The number of the deoptimisation point whose call returns to this offset. In code that has
    /// been given up, it returns to an exit of its own.
    pub fn point_at(&self, table: &[u8], offset: u64) -> Option<u64> {
        let number = |bytes: &[u8]| {
            let bytes = bytes.iter().rev();
            bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        table.chunks_exact(self.entry).find_map(|entry| {
            let (pc, rest) = entry.split_at(self.pc);
            let (index, exit) = (&rest[..self.index], &rest[self.index..][..self.pc]);
            // Both are stored plus one.
            let is_there = number(pc) == offset || number(exit) == offset + 1;
            is_there.then(|| number(index).checked_sub(1))?
        })
    }
}
