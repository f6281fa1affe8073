//! A file's DWARF sections, mapped for gimli. It runs in the DWARF child alone.
#![expect(
    unsafe_code,
    reason = "mapped files, and gimli's trait for bytes that stay in place"
)]

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    ops::Deref,
    rc::Rc,
};

use gimli::{CloneStableDeref, EndianReader, LittleEndian, SectionId, StableDeref};
use memmap2::Mmap;
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Resource, getrlimit},
};

use super::sandbox;
use crate::stacks::binary::{Binary, RawSection};

/// Those that lines and inlined calls need. Any other is left empty, and so is never unpacked.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Larger sections are unpacked to disk.
const MAX_IN_MEMORY: u64 = 64 << 20;
const MAX_ON_DISK: u64 = 4 << 30;

pub type Bytes = EndianReader<LittleEndian, Mapping>;

#[derive(Clone, Debug)]
pub struct Mapping(Rc<Mmap>);

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: a mapping stays at its address for as long as any clone lives.
unsafe impl StableDeref for Mapping {}
// SAFETY: as above.
unsafe impl CloneStableDeref for Mapping {}

fn map(file: &File) -> io::Result<Bytes> {
    sandbox::allow_mapping(file.metadata()?.len())?;
    // SAFETY: others may write to the file or truncate it. At worst that ends this process, and
    // answers count only if the file is intact afterwards.
    let mapping = unsafe { Mmap::map(file) }?;
    Ok(Bytes::new(Mapping(Rc::new(mapping)), LittleEndian))
}

/// An ELF file that holds DWARF.
pub struct Sections {
    pub binary: Binary,
    whole: Bytes,
}

impl Sections {
    pub fn new(file: File) -> io::Result<Self> {
        sandbox::allow_mapping(file.metadata()?.len())?;
        Ok(Self {
            whole: map(&file)?,
            binary: Binary::from_open_file(file),
        })
    }

    pub fn empty(&self) -> Bytes {
        self.whole.range(0..0)
    }

    pub fn get(&self, id: SectionId) -> io::Result<Bytes> {
        self.named(NEEDED.contains(&id).then_some(id.name()))
    }

    /// As a `.dwo` or `.dwp` file names it. A package's index is checked against every section.
    pub fn get_split(&self, id: SectionId) -> io::Result<Bytes> {
        self.named(id.dwo_name())
    }

    fn named(&self, name: Option<&str>) -> io::Result<Bytes> {
        let Some(section) = name.and_then(|name| self.binary.raw_section(name)) else {
            return Ok(self.empty());
        };
        let Some(stored) = section.uncompressed() else {
            return unpack(section);
        };
        let start = stored.as_ptr().addr() - self.binary.data().unwrap_or(stored).as_ptr().addr();
        // The file may have grown between its two mappings.
        match self.whole.get(start..start + stored.len()) {
            Some(_) => Ok(self.whole.range(start..start + stored.len())),
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Into a file, whose pages need not stay resident.
fn unpack(section: RawSection) -> io::Result<Bytes> {
    let file = scratch_file(section.size)?;
    let mut output = BufWriter::new(&file);
    section.write_to(&mut output)?;
    output.flush()?;
    map(&file)
}

/// In bytes, decompressed.
pub fn dwarf_size(binary: &Binary) -> u64 {
    let names = NEEDED
        .iter()
        .flat_map(|id| [id.name()].into_iter().chain(id.dwo_name()));
    names
        .filter_map(|name| binary.raw_section(name))
        .map(|section| section.size)
        .sum()
}

/// A file with no name, to write this many bytes to.
pub fn scratch_file(size: u64) -> io::Result<File> {
    let limit = getrlimit(Resource::Fsize).current;
    match size {
        size if limit.is_some_and(|limit| size > limit) => {
            Err(io::Error::other("unpacked, it is larger than `ulimit -f`"))
        }
        size if size <= MAX_IN_MEMORY => Ok(memfd_create("dwarf", MemfdFlags::CLOEXEC)?.into()),
        // /tmp is often in memory.
        ..=MAX_ON_DISK => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    }
}
