//! ELF headers, sections and symbols, of either word size, read with every bound checked.

use std::{
    borrow::Cow,
    io::{self, Read, Write},
    ops::Range,
};

use object::{
    LittleEndian as LE, elf,
    read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader, Sym},
};
use profiler_common::address::{ElfAddress, FileOffset};

use super::{Binary, dynamic::loaded_symbols};
use crate::sys::text::until_nul;

type Elf32 = elf::FileHeader32<LE>;
type Elf64 = elf::FileHeader64<LE>;

/// Real files have a dozen program headers, and a few dozen sections.
const MAX_SEGMENTS: usize = 256;
const MAX_SECTIONS: usize = 1 << 14;
/// The most that a section is decompressed to in memory.
const MAX_DECOMPRESSED: u64 = 256 << 20;
/// Real sections shrink by up to about twenty times.
const MAX_COMPRESSION: u64 = 200;

/// A `PT_LOAD` program header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub offset: FileOffset,
    pub address: ElfAddress,
    pub file_size: u64,
    /// A debug file keeps this, and none of the segment's bytes.
    pub memory_size: u64,
    pub executable: bool,
    pub writable: bool,
}

pub struct Section<'a> {
    pub address: ElfAddress,
    pub data: Cow<'a, [u8]>,
}

/// Where a program header says that something lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub address: ElfAddress,
    pub size: u64,
}

/// What is read when a file is opened.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    pub is_64_bit: bool,
    pub machine: u16,
    pub entry: ElfAddress,
    pub segments: Vec<Segment>,
    pub build_id: Vec<u8>,
    pub has_go_note: bool,
    pub eh_frame_hdr: Option<Extent>,
    pub dynamic: Option<Extent>,
}

impl Headers {
    pub fn parse(data: &[u8]) -> Option<Self> {
        Self::parse_as::<Elf64>(data).or_else(|| Self::parse_as::<Elf32>(data))
    }

    fn parse_as<Elf: FileHeader<Endian = LE>>(data: &[u8]) -> Option<Self> {
        let header = Elf::parse(data)
            .ok()
            .filter(|header| header.is_little_endian())?;
        let mut headers = Self {
            is_64_bit: header.is_type_64(),
            machine: header.e_machine(LE),
            entry: ElfAddress(header.e_entry(LE).into()),
            ..Self::default()
        };
        let segments = header.program_headers(LE, data).ok()?;
        for segment in segments.iter().take(MAX_SEGMENTS) {
            let address = ElfAddress(segment.p_vaddr(LE).into());
            let (offset, file_size) = segment.file_range(LE);
            match segment.p_type(LE) {
                elf::PT_LOAD => headers.segments.push(Segment {
                    offset: FileOffset(offset),
                    address,
                    file_size,
                    memory_size: segment.p_memsz(LE).into(),
                    executable: segment.p_flags(LE) & elf::PF_X != 0,
                    writable: segment.p_flags(LE) & elf::PF_W != 0,
                }),
                elf::PT_GNU_EH_FRAME => {
                    headers.eh_frame_hdr = Some(Extent {
                        address,
                        size: file_size,
                    })
                }
                elf::PT_DYNAMIC => {
                    headers.dynamic = Some(Extent {
                        address,
                        size: file_size,
                    })
                }
                _ => headers.read_notes(segment.notes(LE, data).ok().flatten()),
            }
        }
        // Go's linker, and tools that write debug files, leave notes outside any segment.
        if headers.build_id.is_empty() {
            let sections = header.section_headers(LE, data).unwrap_or_default();
            for section in sections.iter().take(MAX_SEGMENTS) {
                headers.read_notes(section.notes(LE, data).ok().flatten());
            }
        }
        Some(headers)
    }

    fn read_notes<Elf: FileHeader<Endian = LE>>(
        &mut self,
        notes: Option<object::read::elf::NoteIterator<Elf>>,
    ) {
        for note in notes.into_iter().flatten().map_while(Result::ok).take(32) {
            let is_build_id = (note.name(), note.n_type(LE)) == (b"GNU", elf::NT_GNU_BUILD_ID);
            if is_build_id && (2..=64).contains(&note.desc().len()) {
                self.build_id = note.desc().to_vec();
            }
            self.has_go_note |= note.name() == b"Go";
        }
    }
}

pub fn bytes_at<'a>(data: &'a [u8], segments: &[Segment], at: ElfAddress) -> Option<&'a [u8]> {
    segments.iter().find_map(|segment| {
        let into = at.0.checked_sub(segment.address.0)?;
        let rest = data.get(usize::try_from(segment.offset.0).ok()?..)?;
        let size = segment.file_size.min(rest.len() as u64);
        (into < size).then(|| &rest[into as usize..size as usize])
    })
}

/// A section as it is stored.
#[derive(Clone, Copy)]
pub struct RawSection<'a> {
    pub address: ElfAddress,
    /// Its size once decompressed.
    pub size: u64,
    stored: &'a [u8],
    /// One of `ELFCOMPRESS_*`.
    compression: Option<u32>,
}

impl<'a> RawSection<'a> {
    fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    pub fn uncompressed(self) -> Option<&'a [u8]> {
        (!self.is_compressed()).then_some(self.stored)
    }

    pub fn decompress(self) -> Option<Section<'a>> {
        let mut data = Cow::Borrowed(self.stored);
        if self.is_compressed() {
            let mut bytes = Vec::new();
            (self.size <= MAX_DECOMPRESSED).then_some(())?;
            self.write_to(&mut bytes).ok()?;
            data = bytes.into();
        }
        Some(Section {
            address: self.address,
            data,
        })
    }

    /// Writes exactly `size` bytes, decompressed, or fails.
    pub fn write_to(&self, output: &mut impl Write) -> io::Result<()> {
        let reader: Box<dyn Read> = match self.compression {
            None => return output.write_all(self.stored),
            Some(elf::ELFCOMPRESS_ZLIB) => Box::new(flate2::bufread::ZlibDecoder::new(self.stored)),
            Some(elf::ELFCOMPRESS_ZSTD) => Box::new(zstd::Decoder::with_buffer(self.stored)?),
            Some(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        let mut reader = io::BufReader::with_capacity(128 << 10, reader.take(self.size));
        if io::copy(&mut reader, output)? != self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}

pub fn section<'a>(data: &'a [u8], is_64_bit: bool, name: &str) -> Option<RawSection<'a>> {
    let find = match is_64_bit {
        true => section_as::<Elf64>,
        false => section_as::<Elf32>,
    };
    find(data, name)
        .or_else(|| {
            // The older way to compress, which Go used until 1.19.
            let section = find(data, &format!(".zdebug_{}", name.strip_prefix(".debug_")?))?;
            let (size, stored) = section.stored.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            Some(RawSection {
                size: u64::from_be_bytes(*size),
                stored,
                compression: Some(elf::ELFCOMPRESS_ZLIB),
                ..section
            })
        })
        .filter(|section| section.size / MAX_COMPRESSION <= section.stored.len() as u64 + 4096)
}

fn section_as<'a, Elf: FileHeader<Endian = LE>>(
    data: &'a [u8],
    name: &str,
) -> Option<RawSection<'a>> {
    let header = Elf::parse(data).ok()?;
    let sections = header.section_headers(LE, data).ok();
    let sections = sections.filter(|sections| sections.len() <= MAX_SECTIONS)?;
    let names = sections.get(header.shstrndx(LE, data).ok()? as usize)?;
    let names = names.data(LE, data).ok()?;
    let section = sections.iter().skip(1).find(|section| {
        let rest = names.get(section.sh_name(LE) as usize..);
        let rest = rest.and_then(|names| names.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    })?;
    let stored = section
        .data(LE, data)
        .ok()
        .filter(|stored| !stored.is_empty())?;
    let mut raw = RawSection {
        address: ElfAddress(section.sh_addr(LE).into()),
        size: stored.len() as u64,
        stored,
        compression: None,
    };
    if let Some((compression, _, _)) = section.compression(LE, data).ok()? {
        raw.size = compression.ch_size(LE).into();
        raw.stored = stored.get(size_of::<Elf::CompressionHeader>()..)?;
        raw.compression = Some(compression.ch_type(LE));
    }
    Some(raw)
}

/// What a section's header says of the section.
pub struct Outline {
    pub addresses: Range<u64>,
    pub is_code: bool,
}

pub fn outlines(data: &[u8], is_64_bit: bool) -> Vec<Outline> {
    fn outlines_as<Elf: FileHeader<Endian = LE>>(data: &[u8]) -> Vec<Outline> {
        let sections = Elf::parse(data).and_then(|header| header.section_headers(LE, data));
        let outline = |section: &Elf::SectionHeader| {
            let start: u64 = section.sh_addr(LE).into();
            let has = |flag: u32| section.sh_flags(LE).into() & u64::from(flag) != 0;
            Outline {
                addresses: start..start.saturating_add(section.sh_size(LE).into()),
                is_code: has(elf::SHF_EXECINSTR),
            }
        };
        let sections = sections.unwrap_or_default().iter().take(MAX_SECTIONS);
        sections.map(outline).collect()
    }
    match is_64_bit {
        true => outlines_as::<Elf64>(data),
        false => outlines_as::<Elf32>(data),
    }
}

/// `.symtab` or `.dynsym`, with its strings.
#[derive(Clone, Copy)]
pub struct SymbolTable<'a> {
    entries: &'a [u8],
    strings: &'a [u8],
    is_64_bit: bool,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// One of `STT_*`.
    pub kind: u8,
    /// One of `STB_*`.
    pub binding: u8,
    pub is_defined: bool,
    name: u32,
}

impl Symbol {
    pub fn extent(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

impl<'a> SymbolTable<'a> {
    pub(super) fn find(binary: &'a Binary, dynamic: bool) -> Option<Self> {
        let stored = |name| binary.raw_section(name).map(|section| section.stored);
        let (entries, strings) = match dynamic {
            true => {
                (stored(".dynsym").zip(stored(".dynstr"))).or_else(|| loaded_symbols(binary))?
            }
            false => (stored(".symtab")?, stored(".strtab")?),
        };
        Some(Self {
            entries,
            strings,
            is_64_bit: binary.is_64_bit(),
        })
    }

    pub fn get(&self, index: u32) -> Option<Symbol> {
        match self.is_64_bit {
            true => self.get_as::<elf::Sym64<LE>>(index),
            false => self.get_as::<elf::Sym32<LE>>(index),
        }
    }

    fn get_as<Entry: Sym<Endian = LE>>(&self, index: u32) -> Option<Symbol> {
        let rest = self.entries.get(index as usize * size_of::<Entry>()..)?;
        let (entry, _) = object::from_bytes::<Entry>(rest).ok()?;
        Some(Symbol {
            address: entry.st_value(LE).into(),
            size: entry.st_size(LE).into(),
            kind: entry.st_type(),
            binding: entry.st_bind(),
            is_defined: !matches!(entry.st_shndx(LE), elf::SHN_UNDEF | elf::SHN_ABS),
            name: entry.st_name(LE),
        })
    }

    /// Each symbol, with its index.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Symbol)> {
        (0..u32::MAX).map_while(|index| Some((index, self.get(index)?)))
    }

    pub fn name(&self, symbol: &Symbol) -> Option<&'a [u8]> {
        const LONGEST: usize = 64 << 10;
        let rest = self.strings.get(symbol.name as usize..)?;
        until_nul(&rest[..rest.len().min(LONGEST)]).filter(|name| !name.is_empty())
    }
}
