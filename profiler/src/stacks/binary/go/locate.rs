//! Finding Go's table in a file, and the two addresses that only the runtime's own data gives.

use std::sync::Arc;

use memchr::memmem;
use object::LittleEndian as LE;
use profiler_common::address::{ElfAddress, FileOffset};

use super::{GoTable, GoVersion, Header, word};
use crate::stacks::binary::Binary;

/// How many look-alikes of a header or a pointer are examined.
const MAX_CANDIDATES: usize = 64;

pub fn table(binary: &Binary) -> Option<GoTable> {
    let mut sections = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter();
    if let Some(section) = sections.find_map(|name| binary.raw_section(name)) {
        return table_at(binary, section.address);
    }
    // An external linker merges the table into another section.
    if !binary.headers.has_go_note && binary.raw_section(".go.buildinfo").is_none() {
        return None;
    }
    let found = binary.segments().iter().rev().take(8).find_map(|segment| {
        let bytes = binary.bytes_at(segment.address)?;
        let starts =
            memmem::find_iter(bytes, b"\xff\xff\xff\0\0").filter_map(|at| at.checked_sub(1));
        let starts = starts.filter(|&at| header(&bytes[at..], 0).is_some());
        starts.take(MAX_CANDIDATES).find_map(|at| {
            let address = ElfAddress(segment.address.0.checked_add(at as u64)?);
            // A program may embed another Go program. Only ours has the runtime point to it.
            let header = header(&bytes[at..], 0)?;
            module_data(binary, address, &header, header.names)?;
            table_at(binary, address)
        })
    });
    binary.release_pages();
    found
}

fn table_at(binary: &Binary, address: ElfAddress) -> Option<GoTable> {
    let bytes = binary.bytes_at(address)?;
    let position = bytes.as_ptr().addr() - binary.data()?.as_ptr().addr();
    let header = header(bytes, position)?;
    let size = header.word_size;
    let (text, function_data) = if header.version == GoVersion::V1_16 {
        (0, None)
    } else {
        let module = module_data(binary, address, &header, header.names - position);
        let field =
            |index: usize| pointer(binary, module?.checked_add((index * size) as u64)?, size);
        let in_header = || pointer(binary, address.0.checked_add(8 + 2 * size as u64)?, size);
        (field(22).or_else(in_header)?, function_data(&header, field))
    };
    let table = GoTable {
        bytes: Arc::clone(binary.bytes.as_ref()?),
        segments: binary.segments().to_vec(),
        header,
        text,
        function_data,
    };
    binary.bytes_at(table.entry(0)?.0).map(|_| table)
}

/// The field `gofunc` of the runtime's `moduledata`, whose place varies between releases.
fn function_data(header: &Header, field: impl Fn(usize) -> Option<u64>) -> Option<u64> {
    let types = match header.version {
        GoVersion::V1_20 => 37,
        _ => 35,
    };
    // `types` is followed by `etypes`, `rodata` and `gofunc`. Go 1.27 puts three sizes among them.
    let has_sizes = field(types + 1) < Some(field(types)?);
    field(types + if has_sizes { 6 } else { 3 })
}

/// Reads a header that lies at `position` in the file, and checks that its parts are in order.
fn header(bytes: &[u8], position: usize) -> Option<Header> {
    let (version, quantum, word_size) = match *bytes.first_chunk()? {
        [
            magic,
            0xff,
            0xff,
            0xff,
            0,
            0,
            quantum @ (1 | 2 | 4),
            size @ (4 | 8),
        ] => {
            let version = match magic {
                0xfa => GoVersion::V1_16,
                0xf0 => GoVersion::V1_18,
                0xf1 => GoVersion::V1_20,
                _ => return None,
            };
            (version, quantum, usize::from(size))
        }
        _ => return None,
    };
    let field = |index: usize| {
        let value = word(bytes, 8 + index * word_size, word_size)?;
        usize::try_from(value)
            .ok()
            .filter(|&offset| offset < bytes.len())
    };
    let first: usize = if version == GoVersion::V1_16 { 2 } else { 3 };
    let part = |index: usize| Some(position + field(first + index)?);
    let parts = [part(0)?, part(1)?, part(2)?, part(3)?, part(4)?];
    let [names, units, files, values, functions] = parts;
    let count =
        field(0).filter(|&count| count > 0 && functions - position + 8 * count < bytes.len())?;
    parts.is_sorted().then_some(Header {
        version,
        quantum,
        word_size,
        count,
        names,
        units,
        files,
        values,
        functions,
    })
}

/// The runtime's `moduledata` starts with pointers to the table and to its names.
fn module_data(binary: &Binary, table: ElfAddress, header: &Header, names: usize) -> Option<u64> {
    let size = header.word_size;
    let needle = table.0.to_le_bytes();
    let writable = binary
        .segments()
        .iter()
        .rev()
        .filter(|segment| segment.writable);
    let stored = writable.take(4).flat_map(|segment| {
        let bytes = binary.bytes_at(segment.address).unwrap_or_default();
        let offsets = memmem::find_iter(bytes, &needle[..size]);
        offsets.filter_map(|at| binary.address_of(FileOffset(segment.offset.0 + at as u64)))
    });
    let relocations = binary.relocations();
    let relocated = relocations.filter(|relocation| relocation.r_addend.get(LE) as u64 == table.0);
    let candidates = stored.map(|address| address.0).take(MAX_CANDIDATES);
    let mut candidates = candidates.chain(
        relocated
            .map(|relocation| relocation.r_offset.get(LE))
            .take(8),
    );
    let names = table.0.checked_add(names as u64)?;
    candidates.find(|at| pointer(binary, at.wrapping_add(size as u64), size) == Some(names))
}

/// The value of a pointer that is not null. Some linkers leave it to a relocation.
fn pointer(binary: &Binary, at: u64, size: usize) -> Option<u64> {
    let stored = word(binary.bytes_at(ElfAddress(at))?, 0, size)?;
    Some(stored).filter(|&word| word != 0).or_else(|| {
        let relocation = binary
            .relocations()
            .find(|relocation| relocation.r_offset.get(LE) == at)?;
        Some(relocation.r_addend.get(LE) as u64)
    })
}
