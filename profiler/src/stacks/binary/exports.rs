//! Finding one dynamic symbol by name, as the dynamic loader does, which touches only a few pages.

use object::elf;
use profiler_common::address::ElfAddress;

use super::{Binary, Symbol, SymbolTable};

/// Real chains have a few entries.
const LONGEST_CHAIN: u32 = 256;

impl Binary {
    /// The symbol of this name that a 64-bit file defines and exports.
    pub fn exported(&self, name: &str) -> Option<Symbol> {
        let is_it = |symbols: &SymbolTable, symbol: &Symbol| {
            symbol.is_defined && symbols.name(symbol) == Some(name.as_bytes())
        };
        let candidates = match self.dynamic(elf::DT_GNU_HASH) {
            Some(table) => by_gnu_hash(self.bytes_at(ElfAddress(table))?, name)?,
            None => by_hash(
                self.bytes_at(ElfAddress(self.dynamic(elf::DT_HASH)?))?,
                name,
            )?,
        };
        candidates.into_iter().find_map(|index| {
            let symbols = self.symbol_table(true)?;
            symbols.get(index).filter(|symbol| is_it(&symbols, symbol))
        })
    }

    /// An exported symbol, or else one from the whole symbol table, which is slow to search.
    pub fn defined(&self, name: &str) -> Option<Symbol> {
        self.exported(name).or_else(|| {
            let symbols = self.symbol_table(false)?;
            let mut all = symbols.iter().map(|(_, symbol)| symbol);
            all.find(|symbol| symbol.is_defined && symbols.name(symbol) == Some(name.as_bytes()))
        })
    }
}

fn word(table: &[u8], index: u64) -> Option<u32> {
    let rest = table.get(usize::try_from(4 * index).ok()?..)?;
    Some(u32::from_le_bytes(*rest.first_chunk()?))
}

/// The indices of the symbols that may have the name.
fn by_gnu_hash(table: &[u8], name: &str) -> Option<Vec<u32>> {
    let hash = elf::gnu_hash(name.as_bytes());
    let (buckets, first_symbol, filter_words) = (word(table, 0)?, word(table, 1)?, word(table, 2)?);
    let buckets_at = 4 + 2 * u64::from(filter_words);
    let start = word(table, buckets_at + u64::from(hash.checked_rem(buckets)?))?;
    let mut found = Vec::new();
    for index in start..start.checked_add(LONGEST_CHAIN)? {
        let link = u64::from(index.checked_sub(first_symbol)?);
        let other = word(table, buckets_at + u64::from(buckets) + link)?;
        found.extend((other | 1 == hash | 1).then_some(index));
        if other & 1 != 0 {
            break;
        }
    }
    Some(found)
}

fn by_hash(table: &[u8], name: &str) -> Option<Vec<u32>> {
    let buckets = word(table, 0)?;
    let bucket = elf::hash(name.as_bytes()).checked_rem(buckets)?;
    let next = |&index: &u32| word(table, 2 + u64::from(buckets) + u64::from(index));
    let chain = std::iter::successors(word(table, 2 + u64::from(bucket)), next);
    let chain = chain.take_while(|&index| index != 0);
    Some(chain.take(LONGEST_CHAIN as usize).collect())
}
