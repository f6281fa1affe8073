//! Reading V8's objects: their types, arrays and strings. Any of them may move or die meanwhile.

use std::sync::Arc;

use bytemuck::Pod;
use profiler_common::v8::{field, is_object, offset};

use super::offsets::Offsets;
use crate::stacks::runtime::jit::Source;

/// Where any array has its first element, and a flat string its first character.
const ELEMENTS: u64 = 16;
/// The largest table that is read.
const MAX_BYTES: u64 = 4 << 20;
/// A string that is made of more pieces than this is not read.
const MAX_PIECES: usize = 4096;

/// The bits of a string's type, which is below `NOT_STRING`.
mod string {
    pub const NOT_STRING: u16 = 128;
    pub const SHAPE: u16 = 7;
    pub const FLAT: u16 = 0;
    pub const JOINED: u16 = 1;
    pub const EXTERNAL: u16 = 2;
    pub const SLICED: u16 = 3;
    pub const FORWARDED: u16 = 5;
    pub const LATIN_1: u16 = 8;
    /// An external string that does not say where its characters are.
    pub const UNCACHED: u16 = 16;
}

/// Some of a string's characters.
struct Piece {
    string: u64,
    start: u64,
    len: u64,
}

/// Objects are given by their tagged addresses.
pub struct Heap<S> {
    pub memory: S,
    pub offsets: Arc<Offsets>,
}

impl<S: Source> Heap<S> {
    pub fn get<T: Pod>(&self, object: u64, offset: u64) -> Option<T> {
        is_object(object).then_some(())?;
        self.memory.get(field(object, offset))
    }

    pub fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.get(object, offset)
    }

    /// A field that holds a small integer, which lies in the upper half.
    pub fn integer(&self, object: u64, offset: u64) -> Option<i32> {
        let word = self.word(object, offset)?;
        (word as u32 == 0).then_some((word >> 32) as i32)
    }

    fn count(&self, object: u64, offset: u64) -> Option<u64> {
        self.integer(object, offset)?.try_into().ok()
    }

    /// An object that has just moved leaves its fields behind, and its new address for its map.
    pub fn type_of(&self, object: u64) -> Option<u16> {
        let mut map = self.word(object, 0)?;
        if !is_object(map) {
            map = self.memory.get(map)?;
        }
        self.get(map, offset::TYPE)
    }

    /// The object, if it has this type.
    pub fn typed(&self, object: u64, kind: u16) -> Option<u64> {
        (self.type_of(object)? == kind).then_some(object)
    }

    /// A reference that is weak is given as a strong one.
    pub fn element(&self, array: u64, index: u64) -> Option<u64> {
        (index < self.count(array, offset::LENGTH)?).then_some(())?;
        let word = self.word(array, ELEMENTS + 8 * index)?;
        Some(if is_object(word) { word & !2 } else { word })
    }

    /// The contents of an array of bytes.
    pub fn bytes(&self, array: u64) -> Option<Vec<u8>> {
        let is_bytes = self.offsets.types.bytes.contains(&self.type_of(array)?);
        is_bytes.then(|| self.bytes_from(array, ELEMENTS))?
    }

    pub fn bytes_from(&self, array: u64, offset: u64) -> Option<Vec<u8>> {
        let len = self.count(array, offset::LENGTH)?;
        (len <= MAX_BYTES).then(|| self.memory.bytes(field(array, offset), len as usize))?
    }

    pub fn is_string(&self, object: u64) -> bool {
        (self.type_of(object)).is_some_and(|kind| kind < string::NOT_STRING)
    }

    pub fn length(&self, string: u64) -> Option<u64> {
        self.is_string(string).then_some(())?;
        self.get::<u32>(string, 12).map(u64::from)
    }

    /// The start of a string.
    pub fn text(&self, string: u64, max_len: u64) -> Option<String> {
        let mut text = Vec::new();
        let len = self.length(string)?.min(max_len);
        self.read_string(string, len, &mut |units| text.extend_from_slice(units))?;
        Some(String::from_utf16_lossy(&text))
    }

    /// Gives the first `len` UTF-16 units of a string to `take`, a few at a time.
    pub fn read_string(&self, string: u64, len: u64, take: &mut dyn FnMut(&[u16])) -> Option<()> {
        let start = 0;
        let mut pieces = vec![Piece { string, start, len }];
        for _ in 0..MAX_PIECES {
            let Some(Piece { string, start, len }) = pieces.pop() else {
                return Some(());
            };
            (start + len <= self.length(string)?).then_some(())?;
            let kind = self.type_of(string)?;
            let [first, second] = [16, 24].map(|offset| move || self.word(string, offset));
            let mut push = |string: u64, start: u64, len: u64| {
                pieces.extend((len > 0).then_some(Piece { string, start, len }));
            };
            match kind & string::SHAPE {
                string::FLAT => self.read_units(field(string, ELEMENTS), kind, start, len, take)?,
                string::EXTERNAL if kind & string::UNCACHED == 0 => {
                    self.read_units(second()?, kind, start, len, take)?;
                }
                string::JOINED => {
                    let middle = self.length(first()?)?;
                    let in_first = middle.saturating_sub(start).min(len);
                    push(second()?, start.saturating_sub(middle), len - in_first);
                    push(first()?, start, in_first);
                }
                string::SLICED => push(first()?, start + self.count(string, 24)?, len),
                string::FORWARDED => push(first()?, start, len),
                _ => return None,
            }
        }
        None
    }

    fn read_units(
        &self,
        characters: u64,
        kind: u16,
        start: u64,
        len: u64,
        take: &mut dyn FnMut(&[u16]),
    ) -> Option<()> {
        const BLOCK: u64 = 32 << 10;
        let width = if kind & string::LATIN_1 == 0 { 2 } else { 1 };
        for done in (0..len).step_by(BLOCK as usize) {
            let address = characters.wrapping_add((start + done) * width);
            let size = (len - done).min(BLOCK) * width;
            let bytes = self.memory.bytes(address, size as usize)?;
            let units: Vec<u16> = match width {
                1 => bytes.into_iter().map(u16::from).collect(),
                _ => (bytes.as_chunks().0.iter())
                    .map(|&pair| u16::from_le_bytes(pair))
                    .collect(),
            };
            take(&units);
        }
        Some(())
    }
}
