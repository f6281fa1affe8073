//! A file's functions, by name and by address.

use std::{cell::RefCell, ops::Range, sync::Arc};

use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use profiler_common::address::ElfAddress;

use super::code::Code;
use crate::stacks::{
    binary::Binary,
    symbols::{DebugFiles, demangle, without_version},
    unwind::Unwinder,
};

const MAX_SYMBOLS: usize = 4 << 20;
/// In a malformed file, every symbol may share one long name.
const MAX_NAME_BYTES: usize = 512 << 20;

pub struct Symbol {
    pub addresses: Range<u64>,
    /// The name as the file has it, not demangled.
    pub raw: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Go,
    /// The code that picks, at load time, which function the name stands for.
    Resolver,
    Native,
}

impl Symbol {
    pub fn name(&self) -> String {
        match self.kind {
            Kind::Go => self.raw.clone(),
            _ => demangle(self.raw.as_bytes()),
        }
    }

    /// A piece of a function that the compiler moved away. It is jumped to, not called.
    pub fn is_fragment(&self) -> bool {
        let mut suffixes = self.raw.split('.').skip(1);
        self.kind != Kind::Go
            && suffixes.any(|suffix| matches!(suffix, "cold" | "warm" | "__part" | "eh"))
    }
}

pub struct Symbols {
    pub binary: Arc<Binary>,
    /// The symbols, sorted by address. An address may have several.
    pub all: Vec<Symbol>,
    /// Whether it has local functions too, and not just the exported ones.
    pub is_full: bool,
    unwinder: RefCell<Unwinder>,
}

impl Symbols {
    pub fn of(binary: &Arc<Binary>, debug_files: &DebugFiles) -> Self {
        let has_own = binary.symbol_table(false).is_some();
        let other = (!has_own).then(|| {
            let found = debug_files.find(&[binary]).pop().flatten();
            found.or_else(|| binary.mini_debug_info().map(Arc::new))
        });
        let other = other.flatten();
        let full = other.as_ref().unwrap_or(binary).symbol_table(false);

        let mut name_bytes = 0;
        let mut has_room = |name: &[u8]| {
            name_bytes += name.len();
            name_bytes <= MAX_NAME_BYTES
        };
        let go = binary.go().into_iter().flat_map(|table| table.functions());
        let mut all: Vec<Symbol> = go
            .take_while(|function| has_room(function.name.as_bytes()))
            .map(|function| Symbol {
                addresses: function.start.0..function.end.0,
                raw: function.name.to_owned(),
                kind: Kind::Go,
            })
            .collect();
        let go_functions = all.len();
        for table in [full, binary.symbol_table(true)].into_iter().flatten() {
            for (_, symbol) in table.iter().take(MAX_SYMBOLS) {
                let kind = match symbol.kind {
                    STT_FUNC => Kind::Native,
                    STT_GNU_IFUNC => Kind::Resolver,
                    _ => continue,
                };
                let is_go = all[..go_functions]
                    .binary_search_by_key(&symbol.address, |known| known.addresses.start);
                if let Some(name) = table
                    .name(&symbol)
                    .filter(|name| symbol.is_defined && is_go.is_err() && has_room(name))
                {
                    all.push(Symbol {
                        addresses: symbol.extent(),
                        raw: String::from_utf8_lossy(without_version(name)).into_owned(),
                        kind,
                    });
                }
            }
        }
        all.retain(|symbol| file_offset(binary, symbol.addresses.start).is_some());
        all.sort_by_key(|symbol| (symbol.addresses.start, symbol.addresses.end));
        Self {
            binary: Arc::clone(binary),
            all,
            is_full: full.is_some() || go_functions > 0,
            unwinder: RefCell::default(),
        }
    }

    /// Reads the functions' extents from the unwind data, and no symbols, which is quicker.
    pub fn without_names(binary: &Arc<Binary>) -> Self {
        Self {
            binary: Arc::clone(binary),
            all: Vec::new(),
            is_full: false,
            unwinder: RefCell::default(),
        }
    }
}

/// Where an address in code is in the file.
pub fn file_offset(binary: &Binary, address: u64) -> Option<u64> {
    let mut segments = binary
        .segments()
        .iter()
        .filter(|segment| segment.executable);
    segments.find_map(|segment| {
        let into = address.checked_sub(segment.address.0)?;
        if into >= segment.file_size {
            return None;
        }
        segment.offset.0.checked_add(into)
    })
}

impl Code for Symbols {
    fn machine(&self) -> u16 {
        self.binary.machine()
    }

    fn bytes(&self, address: u64) -> &[u8] {
        let code = file_offset(&self.binary, address)
            .and_then(|_| self.binary.bytes_at(ElfAddress(address)));
        code.unwrap_or_default()
    }

    fn bounds(&self, address: u64) -> Option<Range<u64>> {
        let after = self
            .all
            .partition_point(|symbol| symbol.addresses.start <= address);
        let last = &self.all[after.checked_sub(1)?].addresses;
        last.contains(&address).then(|| last.clone())
    }

    fn start(&self, address: u64) -> Option<u64> {
        let mut unwinder = self.unwinder.borrow_mut();
        Some(
            unwinder
                .function_start(&self.binary, ElfAddress(address))?
                .0,
        )
    }
}
