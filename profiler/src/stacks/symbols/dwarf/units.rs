//! Reading only the compilation units that samples fall in.
//!
//! addr2line parses the head of every unit that it is given, which for the C library alone takes
//! tens of megabytes. So it is given one unit at a time, wherever a unit can stand alone.

use std::{collections::BTreeMap, sync::Arc};

use addr2line::Context;
use gimli::{DebugInfoOffset, Dwarf, Section};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{scopes::Scopes, sections::Bytes};

/// One unit, or all of them, ready for lookups.
pub struct Part {
    pub context: Context<Bytes>,
    pub scopes: Scopes,
}

impl Part {
    fn of(dwarf: Arc<Dwarf<Bytes>>) -> Option<Self> {
        Some(Self {
            context: Context::from_arc_dwarf(dwarf).ok()?,
            scopes: Scopes::default(),
        })
    }
}

struct Listed {
    end: u64,
    unit: DebugInfoOffset,
}

pub struct Units {
    dwarf: Arc<Dwarf<Bytes>>,
    /// The ranges in `.debug_aranges`, by their starts.
    ranges: BTreeMap<u64, Listed>,
    /// Whether `.debug_aranges` lists every unit, so that code outside its ranges has no DWARF.
    lists_all: bool,
    /// `None` for a unit that cannot stand alone.
    single: FxHashMap<DebugInfoOffset, Option<Part>>,
    whole: Option<Option<Part>>,
}

impl Units {
    #[expect(clippy::arc_with_non_send_sync, reason = "addr2line takes an Arc")]
    pub fn new(dwarf: Dwarf<Bytes>) -> Self {
        let (mut ranges, mut listed) = (BTreeMap::new(), FxHashSet::default());
        for header in dwarf.debug_aranges.headers().map_while(Result::ok) {
            let unit = header.debug_info_offset();
            listed.insert(unit);
            // A linker leaves the functions that it discards at address zero.
            let kept = header
                .entries()
                .filter_map(Result::ok)
                .map(|entry| entry.range());
            for range in kept.filter(|range| (1..range.end).contains(&range.begin)) {
                ranges.entry(range.begin).or_insert(Listed {
                    end: range.end,
                    unit,
                });
            }
        }
        let mut offsets = dwarf
            .units()
            .map_while(Result::ok)
            .filter_map(|unit| unit.debug_info_offset());
        Self {
            lists_all: offsets.all(|unit| listed.contains(&unit)),
            dwarf: Arc::new(dwarf),
            ranges,
            single: FxHashMap::default(),
            whole: None,
        }
    }

    pub fn at(&mut self, address: u64) -> Option<&mut Part> {
        let before = self.ranges.range(..=address).next_back();
        match before.filter(|(_, listed)| address < listed.end) {
            Some((_, &Listed { unit, .. })) => {
                let single = self.single.entry(unit);
                if let Some(part) = single.or_insert_with(|| alone(&self.dwarf, unit)) {
                    return Some(part);
                }
            }
            None if self.lists_all => return None,
            None => {}
        }
        self.whole
            .get_or_insert_with(|| Part::of(Arc::clone(&self.dwarf)))
            .as_mut()
    }
}

/// The unit as if it were the file's only one. `None` if it may refer to entries of another.
#[expect(clippy::arc_with_non_send_sync, reason = "addr2line takes an Arc")]
fn alone(dwarf: &Dwarf<Bytes>, offset: DebugInfoOffset) -> Option<Part> {
    let header = dwarf.debug_info.header_from_offset(offset).ok()?;
    let abbreviations = dwarf.abbreviations(&header).ok()?;
    let kinds = (1..).map_while(|code| abbreviations.get(code));
    let mut attributes = kinds.flat_map(|kind| kind.attributes());
    if dwarf.sup().is_some()
        || attributes.any(|attribute| attribute.form() == gimli::DW_FORM_ref_addr)
    {
        return None;
    }
    let bytes = dwarf.debug_info.reader();
    let unit = bytes.range(offset.0..offset.0 + header.length_including_self());
    Part::of(Arc::new(Dwarf {
        debug_abbrev: dwarf.debug_abbrev.clone(),
        debug_addr: dwarf.debug_addr.clone(),
        debug_aranges: bytes.range(0..0).into(),
        debug_info: unit.into(),
        debug_line: dwarf.debug_line.clone(),
        debug_line_str: dwarf.debug_line_str.clone(),
        debug_str: dwarf.debug_str.clone(),
        debug_str_offsets: dwarf.debug_str_offsets.clone(),
        ranges: dwarf.ranges.clone(),
        ..Dwarf::load(|_| Ok::<_, ()>(bytes.range(0..0))).ok()?
    }))
}
