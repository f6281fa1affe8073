//! Go's encoding of a value that changes along a function: pairs of variable-length steps.

use std::ops::Range;

pub struct Values<'a> {
    bytes: &'a [u8],
    /// The part of the function not yet covered.
    code: Range<u64>,
    quantum: u8,
    value: i32,
    is_first: bool,
}

impl<'a> Values<'a> {
    pub fn new(bytes: &'a [u8], code: Range<u64>, quantum: u8) -> Self {
        Self {
            bytes,
            code,
            quantum,
            value: -1,
            is_first: true,
        }
    }

    fn number(&mut self) -> Option<u32> {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = *self.bytes.split_off_first()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

impl Iterator for Values<'_> {
    type Item = (Range<u64>, i32);

    fn next(&mut self) -> Option<Self::Item> {
        // The compiler writes an empty range now and then, but never a run of them.
        for _ in 0..16 {
            let zigzag = self
                .number()
                .filter(|&number| number != 0 || self.is_first)?;
            self.is_first = false;
            let change = (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32);
            self.value = self.value.wrapping_add(change);
            let length = u64::from(self.number()?) * u64::from(self.quantum);
            let range = self.code.start..self.code.start.saturating_add(length).min(self.code.end);
            self.code.start = range.end;
            if !range.is_empty() {
                return Some((range, self.value));
            }
        }
        None
    }
}
