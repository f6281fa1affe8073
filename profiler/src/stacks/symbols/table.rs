//! A binary's symbol tables as one index by address.
//!
//! blazesym's own lookup picks any one of a function's aliases, and lets a symbol with no size
//! reach over the stripped functions after it.

use std::{ops::Range, sync::Arc};

use object::elf;
use profiler_common::address::ElfAddress;
use rustc_hash::FxHashMap;

use super::demangle::{demangle, without_version};
use crate::stacks::{
    binary::{Binary, Symbol, SymbolTable},
    unwind::next_function,
};

/// How far back a lookup goes, past functions that lie inside the one that it wants.
const MAX_NESTED: usize = 64;
/// Identical functions that a linker has folded can have thousands of names.
const MAX_ALIASES: usize = 64;
const MAX_SYMBOLS: usize = 8 << 20;

#[derive(Default)]
pub struct Table {
    /// Sorted by address.
    entries: Vec<Entry>,
    /// The file with the `.symtab`, unless that is the binary itself.
    other_file: Option<Arc<Binary>>,
    has_symtab: bool,
    /// The demangled names found so far, by the index of their entry.
    names: FxHashMap<usize, Option<Arc<str>>>,
    name_bytes: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    /// The symbol's index in its table, with [`EXPORTED`] set for `.dynsym`.
    index: u32,
}

const EXPORTED: u32 = 1 << 31;

impl Table {
    pub fn new(binary: &Binary, debug_file: Option<&Arc<Binary>>) -> Self {
        let has_table = |file: &Binary| file.symbol_table(false).is_some();
        let mut other_file = debug_file.filter(|file| has_table(file)).cloned();
        let has_symtab = other_file.is_some() || has_table(binary);
        if !has_symtab {
            other_file = binary.mini_debug_info().map(Arc::new);
        }
        let mut table = Self {
            other_file,
            has_symtab,
            ..Self::default()
        };
        let mut entries = Vec::new();
        for flag in [0, EXPORTED] {
            let Some(symbols) = table.symbols(binary, flag) else {
                continue;
            };
            let code = symbols.iter().take(MAX_SYMBOLS).filter(|(_, symbol)| {
                // Without the full table, nothing says what lies after a symbol with no size.
                is_code(binary, symbol)
                    && (symbol.size > 0 || flag == 0 && is_label(&symbols, symbol))
            });
            entries.extend(code.map(|(index, symbol)| Entry {
                start: symbol.address,
                size: symbol.size.try_into().unwrap_or(0),
                index: index | flag,
            }));
        }
        if binary.is_vdso() {
            add_jump_targets(binary, &mut entries);
        }
        entries.sort_unstable_by_key(|entry| entry.start);
        entries.shrink_to_fit();
        table.entries = entries;
        table
    }

    /// Whether it has the local functions too, and not just the exported ones.
    pub fn has_symtab(&self) -> bool {
        self.has_symtab
    }

    /// The memory that the table takes, in bytes.
    pub fn size(&self) -> usize {
        let unpacked = self.other_file.as_ref().filter(|_| !self.has_symtab);
        let unpacked = unpacked.and_then(|file| file.data()).map_or(0, <[u8]>::len);
        size_of_val(&*self.entries) + self.name_bytes + unpacked
    }

    pub fn name_at(&mut self, binary: &Binary, address: ElfAddress) -> Option<Arc<str>> {
        let after = self
            .entries
            .partition_point(|entry| entry.start <= address.0);
        let covers = |entry: &Entry| address.0 - entry.start < u64::from(entry.size);
        let mut before = (after.saturating_sub(MAX_NESTED)..after).rev();
        let found = before
            .find(|&index| covers(&self.entries[index]))
            .or_else(|| {
                let last = after.checked_sub(1)?;
                let start = self.entries[last].start;
                let has_no_size = self.aliases(last).all(|alias| alias.size == 0);
                (has_no_size && reach(binary, start)?.contains(&address.0)).then_some(last)
            })?;
        if let Some(name) = self.names.get(&found) {
            return name.clone();
        }
        let name = self
            .best_name(binary, found)
            .map(|name| demangle(name).into());
        self.name_bytes += name.as_deref().map_or(0, str::len) + 64;
        self.names.entry(found).or_insert(name).clone()
    }

    /// The entries up to this one that start where it does.
    fn aliases(&self, last: usize) -> impl Iterator<Item = &Entry> {
        let start = self.entries[last].start;
        let before = self.entries[..=last].iter().rev().take(MAX_ALIASES);
        before.take_while(move |entry| entry.start == start)
    }

    /// The name that programmers know: `malloc`, not `__GI___libc_malloc`. An exported name
    /// comes first, so that installing debug files renames nothing.
    fn best_name<'a>(&'a self, binary: &'a Binary, last: usize) -> Option<&'a [u8]> {
        let tables = [0, EXPORTED].map(|flag| self.symbols(binary, flag));
        let size = self.entries[last].size;
        let ranked = self.aliases(last).filter_map(|entry| {
            let is_exported = entry.index & EXPORTED != 0;
            let symbols = tables[usize::from(is_exported)]?;
            let symbol = symbols.get(entry.index & !EXPORTED)?;
            let name = without_version(symbols.name(&symbol)?);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            // The vDSO's plain names are those of their callers in libc.
            let plainness = if binary.is_vdso() {
                usize::from(underscores == 0)
            } else {
                underscores
            };
            let kind = (
                entry.size < size,
                symbol.kind == elf::STT_NOTYPE,
                !is_exported,
            );
            let is_weak = symbol.binding == elf::STB_WEAK;
            Some((kind, plainness, is_weak, name.len(), name))
        });
        ranked.min().map(|(_, _, _, _, name)| name)
    }

    fn symbols<'a>(&'a self, binary: &'a Binary, flag: u32) -> Option<SymbolTable<'a>> {
        match flag {
            EXPORTED => binary.symbol_table(true),
            _ => self
                .other_file
                .as_deref()
                .unwrap_or(binary)
                .symbol_table(false),
        }
    }
}

fn is_code(binary: &Binary, symbol: &Symbol) -> bool {
    let mut segments = binary
        .segments()
        .iter()
        .filter(|segment| segment.executable);
    symbol.is_defined
        && matches!(
            symbol.kind,
            elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE
        )
        && segments
            .any(|segment| symbol.address.wrapping_sub(segment.address.0) < segment.memory_size)
}

/// Whether a symbol with no size names code, unlike arm64's `$x` or a linker's `__start_foo`.
fn is_label(symbols: &SymbolTable, symbol: &Symbol) -> bool {
    const MARKERS: [&[u8]; 7] = [
        b"$",
        b".",
        b"__start_",
        b"__stop_",
        b"etext",
        b"_etext",
        b"__etext",
    ];
    let is_marker = |name: &[u8]| MARKERS.iter().any(|marker| name.starts_with(marker));
    symbol.kind != elf::STT_NOTYPE || symbols.name(symbol).is_some_and(|name| !is_marker(name))
}

/// The code that surely belongs to a function with no size: to the end of its section, or to
/// the next function that has unwind data.
fn reach(binary: &Binary, start: u64) -> Option<Range<u64>> {
    let end = binary.code_section_at(ElfAddress(start))?.end;
    Some(start..next_function(binary, start).map_or(end, |next| next.min(end)))
}

/// Several functions of the vDSO are a jump to their body, which has no symbol.
fn add_jump_targets(binary: &Binary, entries: &mut Vec<Entry>) {
    let bodies = entries.iter().filter_map(|entry| {
        let start = super::plt::tail_jump(binary, entry.start, entry.size as usize)?;
        let is_named = entries
            .iter()
            .any(|known| start.wrapping_sub(known.start) < known.size.into());
        let end = next_function(binary, start).or(reach(binary, start).map(|range| range.end))?;
        let size = end.checked_sub(start)?.try_into().ok()?;
        (!is_named).then_some(Entry {
            start,
            size,
            ..*entry
        })
    });
    let bodies: Vec<_> = bodies.collect();
    entries.extend(bodies);
}
