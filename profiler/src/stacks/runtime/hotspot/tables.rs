//! The tables in which a JVM describes its own structures, for debuggers.

use profiler_common::hotspot::Field;
use rustc_hash::FxHashMap;

use crate::stacks::runtime::jit::Source;

/// A JVM has under a thousand fields, and fewer types.
const MAX_ENTRIES: u64 = 8192;
const MAX_STRIDE: u64 = 128;

/// Reading the names of the other types' fields would take several times as long.
const WANTED: [&str; 25] = [
    "AbstractInterpreter",
    "Abstract_VM_Version",
    "CodeBlob",
    "CodeCache",
    "CodeHeap",
    "CollectedHeap",
    "CompiledMethod",
    "ConstMethod",
    "ConstantPool",
    "GenericGrowableArray",
    "GrowableArray<int>",
    "GrowableArrayBase",
    "HeapBlock",
    "HeapBlock::Header",
    "InstanceKlass",
    "InterpreterCodelet",
    "Klass",
    "Method",
    "PcDesc",
    "StubQueue",
    "StubRoutines",
    "Symbol",
    "Universe",
    "VirtualSpace",
    "nmethod",
];

/// What a JVM's tables lack, or what could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing(pub String);

impl From<&str> for Missing {
    fn from(what: &str) -> Self {
        Self(what.to_owned())
    }
}

#[derive(Debug)]
struct Member {
    /// Its offset, or its address if it is static.
    place: u64,
    type_name: String,
}

#[derive(Debug, Default)]
pub struct Tables {
    /// By `Type::field`.
    members: FxHashMap<String, Member>,
    sizes: FxHashMap<String, u64>,
}

/// Gives `each` the type's name and these columns of every entry that is wanted.
fn entries<const N: usize>(
    memory: &impl Source,
    exported: &impl Fn(&str) -> Option<u64>,
    table: &str,
    columns: [&str; N],
    mut each: impl FnMut(&str, [u64; N]) -> Option<()>,
) -> Option<()> {
    let value = |name: &str| memory.get::<u64>(exported(&format!("gHotSpotVM{table}{name}"))?);
    let column = |name: &str| value(&format!("Entry{name}Offset"));
    let stride = value("EntryArrayStride").filter(|stride| (8..=MAX_STRIDE).contains(stride))?;
    let (start, name_column) = (value("s")?, column("TypeName")?);
    let columns: Vec<u64> = columns.into_iter().map(column).collect::<Option<_>>()?;
    let (mut name_at, mut name) = (0, String::new());
    for index in 0..MAX_ENTRIES {
        let entry = memory.bytes(start.wrapping_add(index * stride), stride as usize)?;
        let word = |offset: u64| {
            let bytes = entry.get(offset as usize..).and_then(<[u8]>::first_chunk);
            bytes.map_or(0, |bytes| u64::from_ne_bytes(*bytes))
        };
        if word(name_column) == 0 {
            return Some(());
        }
        if word(name_column) != name_at {
            name_at = word(name_column);
            name = memory.c_string(name_at).unwrap_or_default();
        }
        if WANTED.contains(&name.as_str()) {
            each(&name, std::array::from_fn(|index| word(columns[index])))?;
        }
    }
    None
}

impl Tables {
    /// `exported` gives the address of one of libjvm's symbols. The tables are filled in when the
    /// library's constructors run, and until then there are none.
    pub fn read(memory: &impl Source, exported: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let mut tables = Self::default();
        let columns = ["FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        entries(memory, &exported, "Struct", columns, |owner, entry| {
            let [name, type_name, is_static, offset, address] = entry;
            let member = Member {
                place: if is_static as u32 != 0 {
                    address
                } else {
                    offset
                },
                type_name: memory.c_string(type_name).unwrap_or_default(),
            };
            let name = format!("{owner}::{}", memory.c_string(name)?);
            tables.members.insert(name, member);
            Some(())
        })?;
        entries(memory, &exported, "Type", ["Size"], |name, [size]| {
            tables.sizes.insert(name.to_owned(), size);
            Some(())
        })?;
        Some(tables)
    }

    /// Versions differ in what they call a field, so `names` has each spelling, with `|` between.
    fn member(&self, names: &str) -> Result<&Member, Missing> {
        let found = names.split('|').find_map(|name| self.members.get(name));
        found.ok_or_else(|| names.split('|').next().unwrap_or(names).into())
    }

    /// The offset of a field, or the address of a static one.
    pub fn place(&self, names: &str) -> Result<u64, Missing> {
        Ok(self.member(names)?.place)
    }

    pub fn field(&self, names: &str) -> Result<Field, Missing> {
        let member = self.member(names)?;
        let mask = match member.type_name.as_str() {
            "u2" | "int16_t" | "uint16_t" | "unsigned short" => u16::MAX.into(),
            "int" | "u4" | "uint32_t" => u32::MAX.into(),
            name if name == "address" || name.ends_with('*') => u64::MAX,
            _ => return Err(Missing(format!("{names} of a known type"))),
        };
        Ok(Field {
            offset: member.place,
            mask,
        })
    }

    /// The value of a field of the object at `object`, or with zero of a static one.
    pub fn value(&self, memory: &impl Source, object: u64, names: &str) -> Result<u64, Missing> {
        let field = self.field(names)?;
        let word: Option<u64> = memory.get(object.wrapping_add(field.offset));
        Ok(word.ok_or(Missing(format!("a readable {names}")))? & field.mask)
    }

    pub fn size(&self, name: &str) -> Result<u64, Missing> {
        self.sizes.get(name).copied().ok_or_else(|| name.into())
    }
}
