//! The Go runtime's table of functions (`.gopclntab`), which stripping leaves in place.

mod locate;
mod values;

use std::{ops::Range, sync::Arc};

use profiler_common::address::ElfAddress;

use self::values::Values;
use super::{Binary, Segment, bytes::Bytes, elf};
use crate::sys::text::until_nul;

/// Deeper than the compiler inlines. It ends a cycle in a malformed table.
const MAX_INLINED: usize = 128;

/// The layout of the table, by the first release that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GoVersion {
    V1_16,
    V1_18,
    V1_20,
}

pub struct GoTable {
    bytes: Arc<Bytes>,
    segments: Vec<Segment>,
    header: Header,
    /// What function addresses are relative to.
    text: u64,
    /// What the addresses of trees of inlined calls are relative to, if known.
    function_data: Option<u64>,
}

/// The table's header. Its parts are given as positions in the file.
#[derive(Clone, Copy)]
struct Header {
    version: GoVersion,
    /// The size of the smallest instruction.
    quantum: u8,
    word_size: usize,
    count: usize,
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoFunction<'a> {
    pub start: ElfAddress,
    /// Where the next function starts.
    pub end: ElfAddress,
    pub name: &'a str,
    /// `TOPFRAME`: stacks end here. Go 1.16 does not set it.
    pub is_top_frame: bool,
    /// `SPWRITE`: it sets the stack pointer in a way that `frame_sizes` does not describe.
    pub writes_sp: bool,
    /// The position in the file of its record, after the entry address.
    record: usize,
}

/// A function, inlined or not, and a place in its source.
pub struct GoLine<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: u32,
}

/// The 32-bit fields of a function's record that we read.
#[derive(Clone, Copy)]
enum Field {
    Name = 0,
    FrameSizes = 3,
    Files = 4,
    Lines = 5,
    TableCount = 6,
    Unit = 7,
}

impl GoTable {
    pub(super) fn find(binary: &Binary) -> Option<Self> {
        locate::table(binary)
    }

    pub fn version(&self) -> GoVersion {
        self.header.version
    }

    pub fn function_at(&self, address: ElfAddress) -> Option<GoFunction<'_>> {
        let (mut low, mut high) = (0, self.header.count);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            match self.entry(middle)?.0 <= address {
                true => low = middle,
                false => high = middle,
            }
        }
        let function = self.function(low)?;
        (function.start <= address && address < function.end).then_some(function)
    }

    /// From the first function to the end of the last. C code may lie on either side.
    pub fn code(&self) -> Range<u64> {
        let address = |index| self.entry(index).map_or(0, |(start, _)| start.0);
        address(0)..address(self.header.count)
    }

    /// In address order, with no overlaps.
    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        let mut reached = ElfAddress(0);
        let all = (0..self.header.count).filter_map(|index| self.function(index));
        all.filter(move |function| {
            let in_order = function.start >= reached;
            reached = reached.max(function.end);
            in_order
        })
    }

    /// Ranges of ELF addresses, each with how far the stack pointer is below its value at entry.
    pub fn frame_sizes<'a>(
        &'a self,
        function: &GoFunction,
    ) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        self.values(function, self.field(function, Field::FrameSizes))
    }

    /// The function at this address and the calls inlined there, outermost first.
    pub fn lines_at(&self, address: ElfAddress) -> Option<Vec<GoLine<'_>>> {
        let function = self.function_at(address)?;
        // C code that Go's linker placed between two functions is in neither.
        self.value_at(&function, self.field(&function, Field::Lines), address.0)?;
        let mut lines = Vec::new();
        let mut at = address.0;
        while let Some((name, call)) = self.inlined_at(&function, at) {
            lines.push(self.line(&function, name, at));
            at = call;
            if lines.len() > MAX_INLINED {
                return None;
            }
        }
        let mut outermost = self.line(&function, function.name, at);
        if self.inline_index(&function, at).is_some() {
            // The line is that of an inlined function which we could not name.
            (outermost.file, outermost.line) = (None, 0);
        }
        lines.push(outermost);
        lines.reverse();
        Some(lines)
    }

    fn line<'a>(&'a self, function: &GoFunction, name: &'a str, at: u64) -> GoLine<'a> {
        let value = |field| self.value_at(function, self.field(function, field), at);
        let file = value(Field::Files).and_then(|index| {
            let index = self.field(function, Field::Unit)? as usize + index as usize;
            let offset = self.u32_at(self.header.units + 4 * index)?;
            self.string(self.header.files, offset)
        });
        GoLine {
            function: name,
            file,
            line: value(Field::Lines).unwrap_or(0),
        }
    }

    fn inline_index(&self, function: &GoFunction, at: u64) -> Option<u32> {
        const INLINE_INDEX: usize = 2;
        (self.field(function, Field::TableCount)? as usize > INLINE_INDEX).then_some(())?;
        let table = self.u32_at(self.record_end(function.record) + 4 * INLINE_INDEX);
        self.value_at(function, table, at)
    }

    /// The name of the innermost function inlined here, and an address that stands for its call.
    fn inlined_at(&self, function: &GoFunction, at: u64) -> Option<(&str, u64)> {
        const INLINE_TREE: usize = 3;
        let index = self.inline_index(function, at)?;
        let end = self.record_end(function.record);
        (usize::from(*self.bytes.get(end - 1)?) > INLINE_TREE).then_some(())?;
        let pointers = end + 4 * self.field(function, Field::TableCount)? as usize;
        let tree = if self.version() == GoVersion::V1_16 {
            let size = self.header.word_size;
            self.word_at(pointers.next_multiple_of(size) + size * INLINE_TREE, size)?
        } else {
            let offset = self.u32_at(pointers + 4 * INLINE_TREE)?;
            self.function_data?.checked_add(offset.into())?
        };
        let (size, name) = match self.version() {
            GoVersion::V1_20 => (16, 4),
            _ => (20, 12),
        };
        let node = ElfAddress(tree.checked_add(size * u64::from(index) + name)?);
        let node = elf::bytes_at(&self.bytes, &self.segments, node)?;
        let (name, call) = (word(node, 0, 4)?, word(node, 4, 4)?);
        let call = function.start.0.checked_add(call)?;
        let name = self.string(self.header.names, name as u32)?;
        (call < function.end.0 && call != at).then_some((name, call))
    }

    /// The address of a function, and the offset of its record.
    fn entry(&self, index: usize) -> Option<(ElfAddress, u64)> {
        let size = self.header.entry_size();
        let at = self.header.functions + 2 * size * index;
        let address = self.text.checked_add(self.word_at(at, size)?)?;
        Some((ElfAddress(address), self.word_at(at + size, size)?))
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let ((start, offset), (end, _)) = (self.entry(index)?, self.entry(index + 1)?);
        let offset = u32::try_from(offset).ok()? as usize;
        let record = self.header.functions + offset + self.header.entry_size();
        let flags = *self.bytes.get(self.record_end(record) - 3)?;
        let name = self.u32_at(record + 4 * Field::Name as usize)?;
        (start < end).then_some(GoFunction {
            start,
            end,
            name: self.string(self.header.names, name)?,
            is_top_frame: flags & 1 != 0,
            writes_sp: flags & 2 != 0,
            record,
        })
    }

    /// Where the fixed part of a record ends, and the offsets of its further tables start.
    fn record_end(&self, record: usize) -> usize {
        record + 36 + 4 * usize::from(self.version() >= GoVersion::V1_20)
    }

    fn field(&self, function: &GoFunction, field: Field) -> Option<u32> {
        self.u32_at(function.record + 4 * field as usize)
    }

    fn values(&self, function: &GoFunction, table: Option<u32>) -> Values<'_> {
        let start = table.filter(|&offset| offset != 0);
        let bytes = start.and_then(|offset| self.bytes.get(self.header.values + offset as usize..));
        let code = function.start.0..function.end.0;
        Values::new(bytes.unwrap_or_default(), code, self.header.quantum)
    }

    /// A negative value stands for none.
    fn value_at(&self, function: &GoFunction, table: Option<u32>, at: u64) -> Option<u32> {
        let (_, value) = self
            .values(function, table)
            .find(|(range, _)| at < range.end)?;
        value.try_into().ok()
    }

    /// Only an offset at which a string starts gives one.
    fn string(&self, table: usize, offset: u32) -> Option<&str> {
        let (before, rest) = self.bytes.split_at_checked(table + offset as usize)?;
        (offset == 0 || before.last() == Some(&0)).then_some(())?;
        str::from_utf8(until_nul(&rest[..rest.len().min(16 << 10)])?).ok()
    }

    fn u32_at(&self, at: usize) -> Option<u32> {
        self.word_at(at, 4).map(|word| word as u32)
    }

    fn word_at(&self, at: usize, size: usize) -> Option<u64> {
        word(&self.bytes, at, size)
    }
}

impl Header {
    fn entry_size(&self) -> usize {
        match self.version {
            GoVersion::V1_16 => self.word_size,
            _ => 4,
        }
    }
}

/// A little-endian number of up to eight bytes.
fn word(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    let mut buffer = [0; 8];
    buffer[..size].copy_from_slice(bytes.get(at..)?.get(..size)?);
    Some(u64::from_le_bytes(buffer))
}
