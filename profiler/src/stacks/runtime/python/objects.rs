//! A code object's name, file and table of lines, from the copies of them, with every claim checked.

use std::borrow::Cow;

use bytemuck::Zeroable;
use profiler_common::script::{
    Fields,
    python::{FILE, LINES, NAME, Offsets},
};

use crate::{stacks::runtime::Described, sys::memory::RemoteMemory};

/// The most that is read of an object that the kernel could not copy whole.
const LARGEST_OBJECT: u64 = 256 << 10;
/// In characters.
const LONGEST_TEXT: usize = 4096;

pub struct Objects {
    pub pid: u32,
    pub offsets: Offsets,
    pub string_type: u64,
    pub bytes_type: u64,
}

pub struct Code {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    /// The table of lines, or its start, if that gives the right line or none.
    pub lines: Option<Vec<u8>>,
}

fn header(object: &[u8]) -> Fields {
    let mut fields = Fields::zeroed();
    let len = object.len().min(Fields::SIZE as usize);
    bytemuck::bytes_of_mut(&mut fields)[..len].copy_from_slice(&object[..len]);
    fields
}

impl Objects {
    pub fn code(&self, described: &Described) -> Option<Code> {
        let object = |part: usize| {
            let (copy, len) = (
                &described.bytes[part],
                described.description.parts[part].len,
            );
            let is_whole = len != 0 && copy.len() as u64 == len;
            match (!is_whole).then(|| self.read_again(described, part)) {
                Some(Some(object)) => Cow::Owned(object),
                _ => Cow::Borrowed(&**copy),
            }
        };
        Some(Code {
            name: self.string(&object(NAME))?,
            file: self.string(&object(FILE))?,
            first_line: described.description.facts[1] as u32,
            lines: self.table(&object(LINES)).map(<[u8]>::to_vec),
        })
    }

    /// The kernel cannot read a page that the process has yet to touch. We can, but later, so the
    /// code must still be there afterwards, with the same parts.
    fn read_again(&self, described: &Described, part: usize) -> Option<Vec<u8>> {
        let (offsets, description) = (&self.offsets, &described.description);
        let memory = RemoteMemory::of(self.pid)?;
        let read = |address: u64, len: u64| {
            let mut bytes = vec![0; len.min(LARGEST_OBJECT) as usize];
            memory.read(address, &mut bytes).then_some(bytes)
        };
        let address = description.parts[part].address;
        let start = match part {
            LINES => offsets.bytes_text,
            _ => offsets.ascii_text,
        };
        let text = offsets.text(&header(&read(address, start.into())?), part != LINES);
        let object = read(address, text.len.checked_add(text.offset.into())?)?;

        let code = header(&read(description.facts[0], offsets.code_size.into())?);
        let fields = [offsets.code_name, offsets.code_file, offsets.code_lines];
        let copy = described.bytes[part].get(start as usize..);
        let is_same = fields.map(|field| code.word(field))
            == description.parts.map(|part| part.address)
            && code.int(offsets.code_first_line) as u64 == description.facts[1]
            && (object.get(start as usize..)?).starts_with(copy.unwrap_or_default());
        is_same.then_some(object)
    }

    fn table<'a>(&self, object: &'a [u8]) -> Option<&'a [u8]> {
        let header = header(object);
        let is_bytes = header.word(self.offsets.object_type) == self.bytes_type;
        let table = object.get(self.offsets.bytes_text as usize..)?;
        // In 3.9 the last line goes on to the end of the code.
        let is_whole = header.word(self.offsets.object_length) == table.len() as u64;
        (is_bytes && (is_whole || self.offsets.minor > 9)).then_some(table)
    }

    /// Its characters have one, two or four bytes each, and are not UTF-8.
    fn string(&self, object: &[u8]) -> Option<String> {
        let (offsets, header) = (&self.offsets, header(object));
        let text = offsets.text(&header, true);
        let is_compact = header.int(offsets.string_state) >> offsets.string_compact_bit & 1 != 0;
        if header.word(offsets.object_type) != self.string_type
            || !is_compact
            || !matches!(text.width, 1 | 2 | 4)
        {
            return None;
        }
        let bytes = object.get(text.offset as usize..)?;
        let bytes = bytes.get(..usize::try_from(text.len).ok()?)?;
        let characters = bytes.chunks(text.width as usize).map(|character| {
            let bytes = character.iter().rev();
            let number = bytes.fold(0, |number, &byte| number << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.take(LONGEST_TEXT).collect())
    }
}
