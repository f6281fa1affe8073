//! The file that blazesym is given to read DWARF from.
//!
//! blazesym opens files by path, follows their links unchecked, and decompresses every section
//! into memory. So it gets the file itself only if that is large, needs neither, and may be opened
//! by the child's user. Otherwise it gets an ELF file that holds just the sections that it needs.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    sync::Arc,
};

use object::{LittleEndian as LE, U16, U32, U64, bytes_of, elf};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{
    stacks::binary::{Binary, RawSection},
    sys::files::descriptor_path,
};

/// The one symbol of a copy. It covers everything, so that assembly code gets lines too.
pub const PLACEHOLDER: &str = "\u{1}";

const SECTIONS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

const LARGE: u64 = 2 << 20;
/// Larger copies go to disk.
const MAX_IN_MEMORY: u64 = 64 << 20;
const MAX_ON_DISK: u64 = 4 << 30;

pub struct Input {
    pub file: Arc<File>,
    /// The size of its DWARF, in bytes.
    pub size: u64,
    /// What `file` links to.
    pub supplement: Option<File>,
}

impl Input {
    pub fn new(binary: &Binary, supplement: Option<&Binary>) -> io::Result<Self> {
        let mut sections = sections_of(binary, &SECTIONS);
        let size = total_size(&sections);
        if size >= LARGE
            && binary.is_self_contained()
            && let Some(file) = binary.file()
            && File::open(descriptor_path(&file)).is_ok()
        {
            return Ok(Self {
                file,
                size,
                supplement: None,
            });
        }
        let mut link = Vec::new();
        let supplement = supplement
            .map(|file| copy_supplement(file, &mut link))
            .transpose()?;
        if supplement.is_some() {
            sections.push((".gnu_debugaltlink", RawSection::of(&link)));
        }
        let everything = elf::Sym64 {
            st_name: U32::new(LE, 1),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: U16::new(LE, 1),
            st_value: U64::new(LE, 1),
            st_size: U64::new(LE, 1 << 62),
        };
        let strings = format!("\0{PLACEHOLDER}\0");
        sections.push((".symtab", RawSection::of(bytes_of(&everything))));
        sections.push((".strtab", RawSection::of(strings.as_bytes())));
        let file = write_elf(&sections, || binary.release_pages());
        Ok(Self {
            file: Arc::new(file?),
            size,
            supplement,
        })
    }

    /// The address space that a reader takes: blazesym maps each file, and so may `Dwz`.
    pub fn mapped_size(&self) -> io::Result<u64> {
        let size = self.file.metadata()?.len();
        Ok(match &self.supplement {
            Some(supplement) => 2 * (size + supplement.metadata()?.len()),
            None => size,
        })
    }

    pub fn is_large(&self) -> bool {
        self.size >= LARGE
    }
}

/// In bytes, decompressed.
pub fn dwarf_size(binary: &Binary) -> u64 {
    total_size(&sections_of(binary, &SECTIONS))
}

/// A file with no name, to write this many bytes to.
pub fn scratch_file(size: u64) -> io::Result<File> {
    match size {
        size if size <= MAX_IN_MEMORY => Ok(memfd_create("dwarf", MemfdFlags::CLOEXEC)?.into()),
        // /tmp is often in memory.
        ..=MAX_ON_DISK => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    }
}

/// Each section after its name.
type Sections<'a> = Vec<(&'static str, RawSection<'a>)>;

fn sections_of<'a>(binary: &'a Binary, names: &[&'static str]) -> Sections<'a> {
    let section = |&name| Some((name, binary.raw_section(name)?));
    names.iter().filter_map(section).collect()
}

fn total_size(sections: &Sections) -> u64 {
    sections.iter().map(|(_, section)| section.size).sum()
}

/// Copies a supplement, and sets `link` to the `.gnu_debugaltlink` that leads to the copy.
fn copy_supplement(supplement: &Binary, link: &mut Vec<u8>) -> io::Result<File> {
    let id = b"dwz!";
    let words = [4, id.len() as u32, elf::NT_GNU_BUILD_ID].map(u32::to_le_bytes);
    let note = [words.as_flattened(), b"GNU\0", id].concat();
    let mut sections = sections_of(supplement, &SECTIONS);
    sections.push((".note.gnu.build-id", RawSection::of(&note)));
    let file = write_elf(&sections, || supplement.release_pages())?;
    *link = [
        descriptor_path(&file).as_os_str().as_encoded_bytes(),
        b"\0",
        id,
    ]
    .concat();
    Ok(file)
}

fn write_elf(sections: &Sections, after_each: impl Fn()) -> io::Result<File> {
    let file = scratch_file(total_size(sections))?;
    let names: String = sections
        .iter()
        .map(|(name, _)| format!("\0{}", name))
        .collect();
    let names = format!("{names}\0.shstrtab\0");
    let names_section = (".shstrtab", RawSection::of(names.as_bytes()));
    let all = || sections.iter().chain([&names_section]);

    let mut output = BufWriter::new(&file);
    let count = sections.len() + 2;
    output.write_all(bytes_of(&file_header(count as u16)))?;
    output.write_all(&[0; size_of::<elf::SectionHeader64<LE>>()])?;
    let first =
        (size_of::<elf::FileHeader64<LE>>() + count * size_of::<elf::SectionHeader64<LE>>()) as u64;
    let (mut offset, mut name_offset) = (first, 1);
    for (name, section) in all() {
        output.write_all(bytes_of(&section_header(
            name,
            name_offset,
            offset,
            section.size,
        )))?;
        offset += section.size.next_multiple_of(8);
        name_offset += name.len() as u32 + 1;
    }
    for (_, section) in all() {
        section.write_to(&mut output)?;
        let padding = output.stream_position()?.wrapping_neg() % 8;
        output.write_all(&[0; 8][..padding as usize])?;
        after_each();
    }
    output.flush()?;
    drop(output);
    Ok(file)
}

/// The header of a file whose section headers come next, and whose last section holds their names.
fn file_header(sections: u16) -> elf::FileHeader64<LE> {
    let size = size_of::<elf::FileHeader64<LE>>() as u16;
    elf::FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: 0,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_DYN),
        e_machine: U16::default(),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::default(),
        e_shoff: U64::new(LE, size.into()),
        e_flags: U32::default(),
        e_ehsize: U16::new(LE, size),
        e_phentsize: U16::default(),
        e_phnum: U16::default(),
        e_shentsize: U16::new(LE, size_of::<elf::SectionHeader64<LE>>() as u16),
        e_shnum: U16::new(LE, sections),
        e_shstrndx: U16::new(LE, sections - 1),
    }
}

fn section_header(
    name: &str,
    name_offset: u32,
    offset: u64,
    size: u64,
) -> elf::SectionHeader64<LE> {
    let kind = match name {
        ".symtab" => elf::SHT_SYMTAB,
        ".strtab" | ".shstrtab" => elf::SHT_STRTAB,
        ".note.gnu.build-id" => elf::SHT_NOTE,
        _ => elf::SHT_PROGBITS,
    };
    elf::SectionHeader64 {
        sh_name: U32::new(LE, name_offset),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, offset),
        sh_size: U64::new(LE, size),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, 4),
        sh_entsize: U64::default(),
    }
}
