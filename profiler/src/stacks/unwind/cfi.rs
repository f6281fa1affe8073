//! Finding a file's call frame information: `.eh_frame`, with or without its index, and
//! `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    LittleEndian, Reader, UnwindContext, UnwindExpression, UnwindOffset, UnwindSection,
};
use profiler_common::address::ElfAddress;

use super::arch;
use crate::stacks::binary::Binary;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;
pub type CfiRow = gimli::UnwindTableRow<usize>;

/// Compilers write a few dozen bytes.
const LONGEST_CIE: usize = 256;
/// That of about a million functions.
const LARGEST_DEBUG_FRAME: usize = 64 << 20;

/// How many more bytes of unwind data may be read for the job in hand. A file can be made so that
/// every search runs through all of it.
pub struct Budget(pub usize);

/// The addresses to find FDEs for.
pub struct Search<'a> {
    pub range: &'a Range<u64>,
    pub budget: &'a mut Budget,
}

/// One section of unwind data.
pub struct Frames<'a> {
    bytes: &'a [u8],
    section: Section<'a>,
    bases: BaseAddresses,
}

enum Section<'a> {
    Eh(EhFrame<Bytes<'a>>),
    Debug(DebugFrame<Bytes<'a>>),
}

/// Runs the same code on either kind of section.
macro_rules! either {
    ($frames:expr, $section:ident => $code:expr) => {
        match &$frames.section {
            Section::Eh($section) => $code,
            Section::Debug($section) => $code,
        }
    };
}

/// A function's start, and the offset of its FDE in the section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct IndexEntry {
    start: u64,
    offset: usize,
}

/// A section's functions, in address order.
type Index = Vec<IndexEntry>;

impl<'a> Frames<'a> {
    fn eh(bytes: &'a [u8], address: u64) -> Self {
        let mut section = EhFrame::new(bytes, LittleEndian);
        section.set_vendor(arch::VENDOR);
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self {
            bytes,
            section: Section::Eh(section),
            bases,
        }
    }

    fn debug(bytes: &'a [u8]) -> Self {
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(arch::VENDOR);
        Self {
            bytes,
            section: Section::Debug(section),
            bases: BaseAddresses::default(),
        }
    }

    fn fde(&self, offset: usize) -> Option<Fde<'a>> {
        either!(self, section => section.fde_from_offset(&self.bases, offset.into(), |section, _, at| self.cie(section, at)).ok())
    }

    /// A CIE is parsed again for each of its FDEs, so a long one is refused unread.
    fn cie<S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        at: S::Offset,
    ) -> gimli::Result<CommonInformationEntry<Bytes<'a>>> {
        let mut entry = Bytes::new(self.bytes, LittleEndian);
        entry.skip(UnwindOffset::into(at))?;
        if entry.read_initial_length()?.0 > LONGEST_CIE {
            return Err(gimli::Error::UnknownAugmentation);
        }
        section.cie_from_offset(&self.bases, at)
    }

    pub fn expression(&self, expression: &UnwindExpression<usize>) -> Option<&'a [u8]> {
        Some(
            either!(self, section => expression.get(section))
                .ok()?
                .0
                .slice(),
        )
    }

    /// Gives the FDE's rows until `visit` returns false, or one cannot be read.
    pub fn rows(
        &self,
        fde: &Fde<'a>,
        context: &mut UnwindContext<usize>,
        mut visit: impl FnMut(&CfiRow) -> bool,
    ) {
        if let Ok(mut table) = either!(self, section => fde.rows(section, &self.bases, context)) {
            while table.next_row().ok().flatten().is_some_and(&mut visit) {}
        }
    }

    fn scan(&self) -> Index {
        let mut index = Index::new();
        either!(self, section => {
            let mut entries = section.entries(&self.bases);
            while let Ok(Some(entry)) = entries.next() {
                // Linkers leave the FDEs of discarded functions at address zero.
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(fde) = partial.parse(|section, _, at| self.cie(section, at))
                    && fde.initial_address() != 0
                {
                    index.push(IndexEntry { start: fde.initial_address(), offset: fde.offset() });
                }
            }
        });
        index.sort_unstable();
        index
    }

    /// Visits the FDEs in the range. `entry` looks into an index, and gives `None` past its end.
    fn search(
        &self,
        entry: impl Fn(usize) -> Option<IndexEntry>,
        search: &mut Search,
        visit: &mut dyn FnMut(&Frames<'a>, &Fde<'a>),
    ) {
        let range = search.range;
        let (mut first, mut after) = (0, u32::MAX as usize);
        while after - first > 1 {
            let middle = first.midpoint(after);
            match entry(middle) {
                Some(found) if found.start <= range.start => first = middle,
                _ => after = middle,
            }
        }
        for IndexEntry { offset, .. } in (first..)
            .map_while(entry)
            .take_while(|found| found.start < range.end)
        {
            let fde = self.fde(offset);
            let cost = 16
                + fde
                    .as_ref()
                    .map_or(0, |fde| fde.entry_len() + fde.cie().entry_len());
            let Some(left) = search.budget.0.checked_sub(cost) else {
                return;
            };
            search.budget.0 = left;
            match fde {
                Some(fde) if fde.end_address() > range.start => visit(self, &fde),
                _ => {}
            }
        }
    }

    fn search_index(
        &self,
        index: &Index,
        search: &mut Search,
        visit: &mut dyn FnMut(&Frames<'a>, &Fde<'a>),
    ) {
        self.search(|at| index.get(at).copied(), search, visit);
    }
}

/// What has had to be worked out to search one file.
#[derive(Default)]
pub struct Cfi {
    /// An index of `.eh_frame`, made for a file that has none of its own.
    eh_index: Option<Index>,
    debug: Option<(Vec<u8>, Index)>,
}

/// Takes each FDE that a search finds.
pub type Visit<'v> = &'v mut dyn for<'a> FnMut(&Frames<'a>, &Fde<'a>);

impl Cfi {
    pub fn bytes(&self) -> usize {
        let debug = self
            .debug
            .as_ref()
            .map_or(0, |(bytes, index)| bytes.len() + size_of_val(&index[..]));
        size_of::<Self>() + self.eh_index.as_deref().map_or(0, size_of_val) + debug
    }

    /// Visits the FDEs of `.eh_frame` that reach into the range.
    pub fn search_eh_frame(&mut self, binary: &Binary, search: &mut Search, visit: Visit) {
        if search_by_header(binary, search, visit).is_none()
            && let Some(section) = binary.section(".eh_frame")
        {
            let frames = Frames::eh(&section.data, section.address.0);
            frames.search_index(
                self.eh_index.get_or_insert_with(|| frames.scan()),
                search,
                visit,
            );
        }
    }

    /// The same for `.debug_frame`. Looking for a separate debug file is slow, so it is only done
    /// when that is `worth_a_search`.
    pub fn search_debug_frame(
        &mut self,
        binary: &Binary,
        search: &mut Search,
        worth_a_search: bool,
        visit: Visit,
    ) {
        if self.debug.is_none() && (worth_a_search || binary.raw_section(".debug_frame").is_some())
        {
            let bytes = binary.debug_frame();
            let bytes = bytes.filter(|bytes| bytes.len() <= LARGEST_DEBUG_FRAME);
            let bytes = bytes.unwrap_or_default().into_owned();
            let index = Frames::debug(&bytes).scan();
            self.debug = Some((bytes, index));
        }
        if let Some((bytes, index)) = &self.debug {
            Frames::debug(bytes).search_index(index, search, visit);
        }
    }

    pub fn with_fde_at<T>(
        &mut self,
        binary: &Binary,
        ElfAddress(address): ElfAddress,
        budget: &mut Budget,
        mut read: impl for<'a> FnMut(&Frames<'a>, &Fde<'a>) -> Option<T>,
    ) -> Option<T> {
        let search = &mut Search {
            range: &(address..address.checked_add(1)?),
            budget,
        };
        let mut found = None;
        self.search_eh_frame(binary, search, &mut |frames, fde| found = read(frames, fde));
        if found.is_none() {
            self.search_debug_frame(binary, search, false, &mut |frames, fde| {
                found = read(frames, fde)
            });
        }
        found
    }
}

/// Returns `None` if the file has no usable `.eh_frame_hdr`.
fn search_by_header(binary: &Binary, search: &mut Search, visit: Visit) -> Option<()> {
    with_header_table(binary, |table| {
        let frames = Frames::eh(binary.bytes_at(ElfAddress(table.eh_frame))?, table.eh_frame);
        frames.search(table.entry, search, visit);
        Some(())
    })
}

/// Where the first function after an address starts, among those that `.eh_frame_hdr` lists.
pub fn next_function(binary: &Binary, after: u64) -> Option<u64> {
    with_header_table(binary, |table| {
        let start = |index| (table.entry)(index).map(|entry| entry.start);
        let (mut low, mut high) = (0, table.count);
        while low < high {
            let middle = low.midpoint(high);
            match start(middle) {
                Some(start) if start <= after => low = middle + 1,
                _ => high = middle,
            }
        }
        start(low)
    })
}

/// The table in `.eh_frame_hdr`, which is sorted by address.
struct HeaderTable<'a> {
    /// The address of `.eh_frame`.
    eh_frame: u64,
    count: usize,
    entry: &'a dyn Fn(usize) -> Option<IndexEntry>,
}

fn with_header_table<T>(binary: &Binary, read: impl FnOnce(HeaderTable) -> Option<T>) -> Option<T> {
    let section = binary.eh_frame_hdr()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(section.address.0);
    let header = EhFrameHdr::new(&section.data, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let (table, address) = (header.table()?, header.eh_frame_ptr().direct().ok()?);
    let count = table.iter(&bases).size_hint().0;
    let entry = |at: usize| {
        let (start, fde) = (at < count).then(|| table.iter(&bases).nth(at).ok())???;
        Some(IndexEntry {
            start: start.direct().ok()?,
            offset: fde.direct().ok()?.wrapping_sub(address) as usize,
        })
    };
    entry(0)?;
    read(HeaderTable {
        eh_frame: address,
        count,
        entry: &entry,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `.debug_frame` with a CIE whose augmentation is this long, and one FDE.
    fn section(augmentation: usize) -> Vec<u8> {
        let entry = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
        let augmentation = vec![b'S'; augmentation];
        let cie = [
            b"\xff\xff\xff\xff\x01",
            &augmentation[..],
            b"\0\x01\x78\x10",
        ]
        .concat();
        let fde = [&[0; 4], bytemuck::cast_slice(&[0x1000_u64, 16])].concat();
        [entry(cie), entry(fde)].concat()
    }

    #[test]
    fn a_long_cie_is_not_parsed_for_its_fdes() {
        assert_eq!(
            Frames::debug(&section(1)).scan(),
            [IndexEntry {
                start: 0x1000,
                offset: 14
            }]
        );
        assert_eq!(Frames::debug(&section(1000)).scan(), []);
        assert!(Frames::debug(&section(1000)).fde(1013).is_none());
    }
}
