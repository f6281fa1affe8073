//! Mapped files by identity, held open; their segments, sections and debug files.

mod binaries;
mod bytes;
mod debug_file;
mod dynamic;
mod elf;
mod exports;
mod go;
mod identity;
mod listing;
mod recorded;
mod release;
mod root;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    ffi::OsStr,
    fmt,
    fs::File,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

pub use binaries::Binaries;
pub use bytes::die_on_truncation;
pub use elf::{RawSection, Section, Segment, Symbol, SymbolTable};
pub use go::{GoFunction, GoTable, GoVersion};
use profiler_common::address::{ElfAddress, FileOffset};
pub use recorded::{LocalFile, cached_build, perf_cache};
pub use root::{Root, open_regular};

use self::{bytes::Bytes, elf::Headers, identity::Stamp};

const VDSO: &str = "[vdso]";

/// Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinaryId(pub u32);

/// Where a file came from, and so where its debug files may be.
#[derive(Clone, Default)]
struct Origin {
    path: PathBuf,
    /// The root of the process that mapped it, unless that is ours.
    root: Option<Arc<Root>>,
    debug_dirs: Arc<[PathBuf]>,
}

/// What we had run out of when a file could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Descriptors,
    Mappings,
}

/// One version of one file. It has no contents if it could not be opened, or is not ELF.
pub struct Binary {
    id: BinaryId,
    path: String,
    origin: Origin,
    bytes: Option<Arc<Bytes>>,
    headers: Headers,
    /// The mapping keeps the contents, so this may be closed when descriptors run short.
    file: Mutex<Option<Arc<File>>>,
    stamp: Option<Stamp>,
    shortage: Option<Shortage>,
    changed: AtomicBool,
    go: OnceLock<Option<GoTable>>,
    debug_file: OnceLock<Option<Arc<Binary>>>,
    released: OnceLock<Arc<Binary>>,
    has_released_root: bool,
}

impl Binary {
    fn new(origin: Origin, bytes: Option<Bytes>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let headers = bytes.as_deref().and_then(Headers::parse);
        Self {
            id: BinaryId(NEXT.fetch_add(1, Relaxed)),
            path: origin.path.to_string_lossy().into_owned(),
            origin,
            bytes: bytes.filter(|_| headers.is_some()).map(Arc::new),
            headers: headers.unwrap_or_default(),
            file: Mutex::new(None),
            stamp: None,
            shortage: None,
            changed: AtomicBool::new(false),
            go: OnceLock::new(),
            debug_file: OnceLock::new(),
            released: OnceLock::new(),
            has_released_root: false,
        }
    }

    fn from_file(origin: Origin, file: File) -> Self {
        // Stamped first, so that a write from here on is noticed.
        let stamp = Stamp::of(&file);
        let mut binary = Self::new(origin, stamp.and_then(|_| Bytes::map(&file)));
        if binary.bytes.is_some() {
            binary.stamp = stamp;
            binary.file = Mutex::new(Some(Arc::new(file)));
        }
        binary
    }

    /// A file whose path is not known.
    pub fn from_open_file(file: File) -> Self {
        Self::from_file(Origin::default(), file)
    }

    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Self {
        let origin = Origin {
            path: name.into(),
            ..Origin::default()
        };
        Self::new(origin, Some(Bytes::Owned(bytes)))
    }

    /// A file that a saved profile names. It has no contents, but its debug files can be looked for.
    pub fn absent(path: &str, build_id: Vec<u8>) -> Self {
        let mut binary = Self::from_bytes(path, Vec::new());
        binary.headers.build_id = build_id;
        binary
    }

    /// A file in our own view of the file system.
    pub fn from_path(path: impl AsRef<Path>) -> Self {
        let origin = Origin {
            path: path.as_ref().into(),
            ..Origin::default()
        };
        match open_regular(path.as_ref()) {
            Some(file) => Self::from_file(origin, file),
            None => Self::new(origin, None),
        }
    }

    pub fn id(&self) -> BinaryId {
        self.id
    }

    /// As the process saw it, without the kernel's ` (deleted)`.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_vdso(&self) -> bool {
        self.path == VDSO
    }

    /// Empty if there is none.
    pub fn build_id(&self) -> &[u8] {
        &self.headers.build_id
    }

    /// The whole file. What is truncated away under us reads as zeros: see [`Self::is_intact`].
    pub fn data(&self) -> Option<&[u8]> {
        self.bytes.as_deref().map(|bytes| &**bytes)
    }

    /// Why it has no contents, where that is no fault of the file's.
    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    /// False once the file has been truncated or overwritten. Ask after reading, not before.
    pub fn is_intact(&self) -> bool {
        if let Some(stamp) = &self.stamp
            && !self.changed.load(Relaxed)
            && let Some(now) = self.file().and_then(|file| Stamp::of(&file))
            && now != *stamp
        {
            // Deleting or renaming a file moves its change time too, and so does `cp -p`.
            let headers = self.data().and_then(Headers::parse);
            if !now.has_size_and_date_of(stamp) || headers.as_ref() != Some(&self.headers) {
                self.changed.store(true, Relaxed);
            }
        }
        !self.changed.load(Relaxed)
    }

    /// The open file, unless its descriptor was given up and its path now leads elsewhere.
    pub fn file(&self) -> Option<Arc<File>> {
        let stamp = self.stamp.as_ref()?;
        let held = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        held.clone().or_else(|| {
            let mut files = self.open_in_each_view(&self.origin.path);
            let same =
                |file: &File| Stamp::of(file).is_some_and(|found| found.inode == stamp.inode);
            files.find(same).map(Arc::new)
        })
    }

    /// Frees the descriptor, since there may be thousands of files. `file` then opens it by path.
    pub fn close_descriptor(&self) {
        *self.file.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The regular files at this path: as the process that mapped us sees it, then as we do.
    fn open_in_each_view(&self, path: &Path) -> impl Iterator<Item = File> {
        let theirs = self.origin.root.as_ref().and_then(|root| root.open(path));
        let ours = std::iter::once_with(|| open_regular(path)).flatten();
        theirs.into_iter().chain(ours)
    }

    /// The root of the process that mapped this file, unless that is ours.
    pub fn root(&self) -> Option<&Root> {
        self.origin.root.as_deref()
    }

    /// Takes the pages read so far out of our resident memory. They come back when read.
    pub fn release_pages(&self) {
        if let Some(bytes) = &self.bytes {
            bytes.release_pages();
        }
    }

    pub fn is_64_bit(&self) -> bool {
        self.headers.is_64_bit
    }

    /// The ELF header's `e_machine`.
    pub fn machine(&self) -> u16 {
        self.headers.machine
    }

    pub fn entry(&self) -> Option<ElfAddress> {
        Some(self.headers.entry).filter(|entry| entry.0 != 0)
    }

    /// The `PT_LOAD` segments.
    pub fn segments(&self) -> &[Segment] {
        &self.headers.segments
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        let within = |segment: &Segment| {
            let into = offset.0.checked_sub(segment.offset.0)?;
            let address = segment.address.0.checked_add(into)?;
            (into < segment.file_size).then_some(ElfAddress(address))
        };
        let mut code = self.segments().iter().filter(|segment| segment.executable);
        code.find_map(within)
            .or_else(|| self.segments().iter().find_map(within))
    }

    /// From this address to the end of its segment.
    pub fn bytes_at(&self, address: ElfAddress) -> Option<&[u8]> {
        elf::bytes_at(self.data()?, self.segments(), address)
    }

    /// A section as it is stored, which may be compressed.
    pub fn raw_section(&self, name: &str) -> Option<RawSection<'_>> {
        elf::section(self.data()?, self.is_64_bit(), name)
    }

    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        self.raw_section(name)?.decompress()
    }

    /// The addresses of the section of code that holds this one.
    pub fn code_section_at(&self, address: ElfAddress) -> Option<Range<u64>> {
        self.code_sections()
            .find(|section| section.contains(&address.0))
    }

    /// An executable segment, less the data that linkers put on either side of its code.
    pub fn code_in(&self, all: &Range<u64>) -> Range<u64> {
        let inside = self
            .code_sections()
            .filter(|code| all.contains(&code.start));
        let code = inside.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        code.map_or(all.clone(), |code| code.start..code.end.min(all.end))
    }

    fn code_sections(&self) -> impl Iterator<Item = Range<u64>> {
        let sections = elf::outlines(self.data().unwrap_or_default(), self.is_64_bit());
        let code = sections.into_iter().filter(|section| section.is_code);
        code.map(|section| section.addresses)
    }

    /// Found through the program headers, which every running file has.
    pub fn eh_frame_hdr(&self) -> Option<Section<'_>> {
        let elf::Extent { address, size } = self.headers.eh_frame_hdr?;
        let data = self.bytes_at(address)?.get(..usize::try_from(size).ok()?)?;
        Some(Section {
            address,
            data: data.into(),
        })
    }

    /// From the file, or else from its local debug file.
    pub fn debug_frame(&self) -> Option<Cow<'_, [u8]>> {
        let section = self.section(".debug_frame").or_else(|| {
            let debug_file = self.debug_file.get_or_init(|| {
                let found = self.find_debug_file(&self.origin.debug_dirs);
                found
                    .filter(|file| file.raw_section(".debug_frame").is_some())
                    .map(Arc::new)
            });
            debug_file.as_ref()?.section(".debug_frame")
        });
        Some(section?.data)
    }

    pub fn symbol_table(&self, dynamic: bool) -> Option<SymbolTable<'_>> {
        SymbolTable::find(self, dynamic)
    }

    /// The Go runtime's table of functions.
    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::find(self)).as_ref()
    }
}

impl fmt::Debug for Binary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} ({})", self.path, self.id.0)
    }
}

fn path_from(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
