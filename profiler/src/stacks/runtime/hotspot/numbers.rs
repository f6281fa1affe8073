//! HotSpot's compressed numbers, and the tables of lines that are made of them.

pub struct Numbers<'a> {
    pub bytes: &'a [u8],
    /// How many of the lowest byte values the encoding leaves unused.
    pub excluded: u8,
}

impl Numbers<'_> {
    pub const LONGEST: usize = 5;

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Each byte adds six more bits, and one below 192 is the last.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for index in 0..Self::LONGEST {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        let zigzag = self.unsigned()?;
        Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}

/// Where a line's code starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineStart {
    pub bytecode_index: u16,
    pub line: u16,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct LineTable(pub Vec<LineStart>);

impl LineTable {
    pub fn read(mut numbers: Numbers) -> Option<Self> {
        let (mut starts, mut last) = (Vec::new(), LineStart::default());
        loop {
            let (bytecodes, lines) = match numbers.byte()? {
                0 => return Some(Self(starts)),
                0xff => (numbers.signed()?, numbers.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            last.bytecode_index = last.bytecode_index.wrapping_add(bytecodes as u16);
            last.line = last.line.wrapping_add(lines as u16);
            starts.push(last);
        }
    }

    /// The line that a `Throwable` would give, or zero. The table is in no order.
    pub fn line(&self, bytecode_index: u16) -> u32 {
        let starts = || self.0.iter();
        let exact = starts().find(|start| start.bytecode_index == bytecode_index);
        let nearest = || {
            let before = starts().filter(|start| start.bytecode_index < bytecode_index);
            before.max_by_key(|start| start.bytecode_index)
        };
        exact.or_else(nearest).map_or(0, |start| start.line.into())
    }
}
