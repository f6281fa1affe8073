//! Reading CRuby's objects. Each one's type is checked first, so that a torn pointer never has
//! other memory copied as a name.

use super::Offsets;
use crate::script::{Fields, Heap, Part, ScriptEnd};

const TYPE: u64 = 0x1f;
const CLASS: u64 = 0x02;
const MODULE: u64 = 0x03;
const STRING: u64 = 0x05;
const ARRAY: u64 = 0x07;
/// One of the interpreter's own objects, whose kind is in further bits.
const IMEMO: u64 = 0x1a;
/// A string with this flag points to its text. An array with it holds its elements.
const STORAGE: u64 = 1 << 13;
/// The least that an object takes.
const SLOT: u64 = 40;
const ID_SCOPE_BITS: u32 = 4;
const MAX_TEXT: u64 = 4096;
/// The names of symbols are in arrays of this many pairs, each a string and its symbol.
const NAMES_PER_ARRAY: u64 = 512;
/// An entry of a hash table is a hash, a key and a value.
const ENTRY_KEY: u64 = 8;
const ENTRY_VALUE: u64 = 16;

#[derive(Clone, Copy)]
pub enum Property {
    /// The full name of a class or a module, as a string.
    Name,
    /// The one object of a singleton class.
    Attached,
}

pub struct Objects<'a, H> {
    at: &'a Offsets,
    heap: &'a mut H,
    /// The object that was read last.
    fields: &'a mut Fields,
}

impl<'a, H: Heap> Objects<'a, H> {
    #[inline(always)]
    pub fn new(at: &'a Offsets, heap: &'a mut H, fields: &'a mut Fields) -> Self {
        Self { at, heap, fields }
    }

    /// Returns its flags.
    #[inline(always)]
    fn read(&mut self, object: u64) -> Result<u64, ScriptEnd> {
        self.heap.read(object, SLOT, self.fields)?;
        Ok(self.fields.word(0))
    }

    #[inline(always)]
    fn was_imemo(&self, kind: u32) -> bool {
        self.fields.word(0) & (0xf000 | TYPE) == u64::from(kind) << 12 | IMEMO
    }

    #[inline(always)]
    pub fn body(&mut self, iseq: u64) -> Result<u64, ScriptEnd> {
        self.read(iseq)?;
        check(self.was_imemo(self.at.imemo_iseq))?;
        Ok(self.fields.word(self.at.iseq_body))
    }

    /// Reads a method's entry. A method that uses `$~` or `$_` has it inside a record of those.
    #[inline(always)]
    pub fn read_method(&mut self, entry: u64) -> Result<(), ScriptEnd> {
        self.read(entry)?;
        if self.was_imemo(self.at.imemo_svar) {
            self.read(self.fields.word(self.at.svar_method))?;
        }
        check(self.was_imemo(self.at.imemo_method))
    }

    #[inline(always)]
    pub fn string(&mut self, string: u64) -> Result<Part, ScriptEnd> {
        let (at, flags) = (self.at, self.read(string)?);
        let mut text = Part {
            address: self.fields.word(at.string_pointer),
            len: self.fields.word(at.string_len),
        };
        if flags & STORAGE == 0 {
            text.address = string.wrapping_add(at.string_embedded.into());
            // In 3.1 the text takes the length's place, which is then in the flags.
            if at.string_embedded == at.string_len {
                text.len = flags >> 14 & 0x1f;
            }
        }
        check(flags & TYPE == STRING && text.len <= MAX_TEXT)?;
        Ok(text)
    }

    #[inline(always)]
    fn element(&mut self, array: u64, index: u64) -> Result<u64, ScriptEnd> {
        let (at, flags) = (self.at, self.read(array)?);
        let (elements, len) = if flags & STORAGE == 0 {
            let fields = &self.fields;
            (fields.word(at.array_pointer), fields.word(at.array_len))
        } else {
            let elements = array.wrapping_add(at.array_embedded.into());
            (elements, flags >> 15 & 0x7f)
        };
        check(flags & TYPE == ARRAY && index < len)?;
        self.heap.word(elements.wrapping_add(index.wrapping_mul(8)))
    }

    /// A path is a string, or a pair of the path as it was given and the real one, which is nil
    /// for code with no file.
    #[inline(always)]
    pub fn path(&mut self, mut path: u64) -> Result<Part, ScriptEnd> {
        const LAST_SPECIAL: u64 = 0xff;
        if self.read(path)? & TYPE == ARRAY {
            path = match self.element(path, 1)? {
                0..=LAST_SPECIAL => self.element(path, 0)?,
                real => real,
            };
        }
        self.string(path)
    }

    /// The string that a symbol's id stands for.
    #[inline(always)]
    pub fn name_of(&mut self, id: u64, symbol_names: u64) -> Result<u64, ScriptEnd> {
        let is_operator = id <= self.at.last_operator.into();
        let serial = if is_operator { id } else { id >> ID_SCOPE_BITS };
        let arrays = self.heap.word(symbol_names)?;
        let pairs = self.element(arrays, serial / NAMES_PER_ARRAY)?;
        let pair = serial % NAMES_PER_ARRAY * 2;
        // No header describes this table, so it must prove itself: the symbol is an object, or
        // the id with a tag.
        let symbol = self.element(pairs, pair + 1)?;
        check(symbol % 8 == 0 || symbol == id << 8 | 0xc)?;
        self.element(pairs, pair)
    }

    #[inline(always)]
    pub fn is_singleton(&mut self, class: u64) -> Result<bool, ScriptEnd> {
        let flags = self.read(class)?;
        Ok(flags & TYPE == CLASS && flags & u64::from(self.at.singleton_flag) != 0)
    }

    /// Zero if the object has none, as all but classes and modules do.
    #[inline(always)]
    pub fn property(
        &mut self,
        object: u64,
        property: Property,
        symbol_names: u64,
    ) -> Result<u64, ScriptEnd> {
        let at = self.at;
        if object == 0 || !matches!(self.read(object)? & TYPE, CLASS | MODULE) {
            return Ok(0);
        }
        let (field, variable) = match property {
            Property::Name => (at.class_path, b"__classpath__".as_slice()),
            Property::Attached => (at.class_attached, b"__attached__".as_slice()),
        };
        if field != 0 {
            return self.heap.word(object.wrapping_add(field.into()));
        }
        if at.class_extension == 0 {
            return Ok(0);
        }
        // It is set as the class is made, so it is the first variable, if it is there at all.
        let extension = self.fields.word(at.class_extension);
        let table = (self.heap).word(extension.wrapping_add(at.extension_variables.into()))?;
        if table == 0 {
            return Ok(0);
        }
        let entry = self
            .heap
            .word(table.wrapping_add(at.table_entries.into()))?;
        let id = self.heap.word(entry.wrapping_add(ENTRY_KEY))?;
        let Ok(name) = self.name_of(id, symbol_names) else {
            return Ok(0);
        };
        let name = self.string(name)?;
        let expected = variable.last_chunk().map(|end| u64::from_le_bytes(*end));
        if name.len != variable.len() as u64 || Some(tail(name, self.heap)) != expected {
            return Ok(0);
        }
        self.heap.word(entry.wrapping_add(ENTRY_VALUE))
    }
}

#[inline(always)]
fn check(holds: bool) -> Result<(), ScriptEnd> {
    holds.then_some(()).ok_or(ScriptEnd::TORN)
}

/// The last eight bytes of a text, where generated names differ. Zero if they cannot be read, as
/// those of a literal often cannot after a fork.
#[inline(always)]
pub fn tail(text: Part, heap: &mut impl Heap) -> u64 {
    let start = text.address.wrapping_add(text.len.saturating_sub(8));
    let unused_bits = 8 * 8u64.saturating_sub(text.len) as u32;
    heap.word(start).unwrap_or(0).wrapping_shl(unused_bits)
}
