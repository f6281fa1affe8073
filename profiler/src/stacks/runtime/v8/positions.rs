//! V8's compact tables, which lead from an offset in code to a place in a script.

/// Numbers of seven bits a byte, the low ones first.
#[derive(Clone)]
pub struct Numbers<'a>(pub &'a [u8]);

impl Numbers<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Some(number);
            }
        }
        None
    }

    fn zigzag(&mut self) -> Option<i64> {
        let number = self.unsigned()?;
        Some((number >> 1) as i64 ^ -((number & 1) as i64))
    }
}

/// A place in the source of a function, or of one that was inlined in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    pub fn in_script(self) -> Option<u32> {
        let is_in_script = self.0 & 1 == 0;
        ((self.0 >> 1) as u32 % (1 << 30))
            .checked_sub(1)
            .filter(|_| is_in_script)
    }

    /// Which of the code's inlined calls it is in, if any.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// The position of the code at this offset. A function's entry is at -1.
pub fn position_at(table: &[u8], offset: i64) -> Position {
    let (mut numbers, mut at, mut position) = (Numbers(table), -1i64, 0u64);
    while let (Some(step), Some(change)) = (numbers.zigzag(), numbers.zigzag()) {
        // The sign says only whether a statement starts there.
        at = at.saturating_add(if step < 0 { !step } else { step });
        if at > offset {
            break;
        }
        position = position.wrapping_add_signed(change);
    }
    Position(position)
}

/// The offset of the bytecode that baseline code is running at `offset`. `table` has the length of
/// the prologue, and then that of each bytecode's instructions.
pub fn bytecode_at(table: &[u8], offset: u64, bytecodes: &[u8], sizes: &[u8]) -> Option<i64> {
    let (mut lengths, kinds) = (Numbers(table), sizes.len() / 3);
    let (mut end, mut current, mut next) = (lengths.unsigned()?, -1, 0);
    while end <= offset {
        end = end.checked_add(lengths.unsigned()?)?;
        current = next as i64;
        // The first two bytecodes are prefixes, which widen the operands of the next.
        let (prefix, width) = match *bytecodes.get(next)? {
            prefix @ (0 | 1) => (1, usize::from(prefix) + 1),
            _ => (0, 0),
        };
        let kind = usize::from(*bytecodes.get(next + prefix)?);
        next += prefix + usize::from(*sizes.get(width * kinds..)?.get(..kinds)?.get(kind)?);
    }
    Some(current)
}
