//! The dynamic section of a 64-bit file, found as the dynamic loader finds it.

use object::{LittleEndian as LE, elf};
use profiler_common::address::ElfAddress;

use super::{Binary, elf::Extent};
use crate::sys::text::until_nul;

const MAX_SECTION_BYTES: u64 = 64 << 10;
const MAX_STRING_BYTES: usize = 8192;

/// The dynamic symbols and strings of a 64-bit file that has no section headers.
pub fn loaded_symbols(binary: &Binary) -> Option<(&[u8], &[u8])> {
    let [symbols, strings] = [elf::DT_SYMTAB, elf::DT_STRTAB].map(|tag| binary.dynamic(tag));
    let (symbols, strings) = (symbols?, strings?);
    // Nothing gives the table's size. It ends where the next table starts.
    let others = [elf::DT_VERSYM, elf::DT_GNU_HASH, elf::DT_HASH, elf::DT_RELA];
    let starts = others.into_iter().filter_map(|tag| binary.dynamic(tag));
    let end = starts
        .chain([strings])
        .filter(|&start| start > symbols)
        .min()?;
    let entries = binary.bytes_at(ElfAddress(symbols))?;
    let entries = entries.get(..usize::try_from(end - symbols).ok()?)?;
    Some((entries, binary.bytes_at(ElfAddress(strings))?))
}

impl Binary {
    /// The values of the entries with this tag.
    fn dynamic_values(&self, tag: i64) -> impl Iterator<Item = u64> {
        let entries = match self.headers.dynamic {
            Some(Extent { address, size }) if self.is_64_bit() => {
                self.table_at::<elf::Dyn64<LE>>(address.0, size.min(MAX_SECTION_BYTES))
            }
            _ => None,
        };
        let entries = entries.unwrap_or_default().iter();
        entries
            .take_while(|entry| entry.d_tag.get(LE) != 0)
            .filter(move |entry| entry.d_tag.get(LE) == tag)
            .map(|entry| entry.d_val.get(LE))
    }

    pub(super) fn dynamic(&self, tag: impl Into<i64>) -> Option<u64> {
        self.dynamic_values(tag.into()).next()
    }

    /// The strings that the entries with this tag point to, such as the libraries of `DT_NEEDED`.
    pub fn dynamic_strings(&self, tag: impl Into<i64>) -> Vec<String> {
        let table = self.dynamic(elf::DT_STRTAB);
        let table = table.and_then(|address| self.bytes_at(ElfAddress(address)));
        let string = |offset: u64| {
            let rest = table?.get(usize::try_from(offset).ok()?..)?;
            let bytes = until_nul(&rest[..rest.len().min(MAX_STRING_BYTES)])?;
            Some(String::from_utf8_lossy(bytes).into_owned())
        };
        self.dynamic_values(tag.into()).filter_map(string).collect()
    }

    fn table_at<T: object::Pod>(&self, address: u64, size: u64) -> Option<&[T]> {
        let count = usize::try_from(size).ok()? / size_of::<T>();
        let bytes = self.bytes_at(ElfAddress(address))?;
        Some(object::slice_from_bytes(bytes, count).ok()?.0)
    }

    /// What the dynamic loader would apply to a 64-bit file.
    pub fn relocations(&self) -> impl Iterator<Item = &elf::Rela64<LE>> {
        let table = |address, size| self.table_at(self.dynamic(address)?, self.dynamic(size)?);
        // A static program has no dynamic section, and applies these itself.
        let of_static =
            || object::slice_from_all_bytes(self.raw_section(".rela.plt")?.uncompressed()?).ok();
        let calls = table(elf::DT_JMPREL, elf::DT_PLTRELSZ).or_else(of_static);
        let tables = [calls, table(elf::DT_RELA, elf::DT_RELASZ)];
        tables.into_iter().flatten().flatten()
    }
}
