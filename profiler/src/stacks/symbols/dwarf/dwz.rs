//! The names of inlined functions that `dwz` has moved to a supplement, as most distributions do.
//! blazesym finds such calls, but does not follow them there.

use gimli::{AttributeValue, DebugInfoOffset, EndianSlice, LittleEndian, UnitOffset};

use crate::stacks::binary::Binary;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Unit<'a> = gimli::Unit<Slice<'a>>;
type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// A name is reached through a few references: to an abstract instance, and to a declaration.
const MAX_REFERENCES: usize = 8;

pub struct Dwz {
    main: Part,
    supplement: Part,
}

/// A file with uncompressed sections.
struct Part {
    file: Binary,
    units: Vec<DebugInfoOffset>,
}

impl Dwz {
    pub fn new(main: Binary, supplement: Binary) -> Self {
        Self {
            main: Part::new(main),
            supplement: Part::new(supplement),
        }
    }

    /// The symbols of the functions inlined at this address, outermost first.
    pub fn inlined_at(&self, address: u64) -> Option<Vec<String>> {
        let mut dwarf = self.main.dwarf();
        dwarf.set_sup(self.supplement.dwarf());
        let unit = self.main.unit(&dwarf, unit_at(&dwarf, address)?)?;
        let mut symbols = Vec::new();
        let mut entries = unit.entries();
        entries.next_dfs().ok()?;
        entries.next_dfs().ok()?;
        // The depth of the innermost entry found to hold the address.
        let mut inside = 0;
        while let Some(entry) = entries.current().filter(|entry| entry.depth() > inside) {
            let is_call = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            let is_code = is_call || entry.tag() == gimli::DW_TAG_subprogram;
            if is_code && holds(&dwarf, &unit, entry, address) {
                inside = entry.depth();
                if is_call {
                    let symbol = self.symbol(&dwarf, &unit, entry.offset(), MAX_REFERENCES);
                    symbols.push(symbol.unwrap_or_default());
                }
            } else if is_code || entry.tag() == gimli::DW_TAG_structure_type {
                // What follows the last child is the end of its parent.
                if entries.next_sibling().ok()?.is_some() {
                    continue;
                }
            }
            entries.next_dfs().ok()?;
        }
        Some(symbols)
    }

    pub fn release_pages(&self) {
        self.main.file.release_pages();
        self.supplement.file.release_pages();
    }

    fn symbol(
        &self,
        dwarf: &Dwarf,
        unit: &Unit,
        at: UnitOffset,
        references: usize,
    ) -> Option<String> {
        let entry = unit.entry(at).ok()?;
        let any_of = |names: &[gimli::DwAt]| names.iter().find_map(|&name| entry.attr_value(name));
        if let Some(name) = any_of(&[
            gimli::DW_AT_linkage_name,
            gimli::DW_AT_MIPS_linkage_name,
            gimli::DW_AT_name,
        ]) {
            return Some(
                dwarf
                    .attr_string(unit, name)
                    .ok()?
                    .to_string_lossy()
                    .into_owned(),
            );
        }
        let references = references.checked_sub(1)?;
        let (dwarf, at) = match any_of(&[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])?
        {
            AttributeValue::UnitRef(at) => return self.symbol(dwarf, unit, at, references),
            AttributeValue::DebugInfoRef(at) => (dwarf, at),
            AttributeValue::DebugInfoRefSup(at) => (dwarf.sup()?, at),
            _ => return None,
        };
        let part = if dwarf.sup().is_some() {
            &self.main
        } else {
            &self.supplement
        };
        let unit = part.unit(dwarf, at)?;
        self.symbol(dwarf, &unit, at.to_unit_offset(&unit.header)?, references)
    }
}

impl Part {
    fn new(file: Binary) -> Self {
        let mut part = Self {
            file,
            units: Vec::new(),
        };
        let headers = part.dwarf().units().map_while(Result::ok);
        part.units = headers
            .filter_map(|header| header.debug_info_offset())
            .collect();
        part
    }

    fn dwarf(&self) -> Dwarf<'_> {
        let Ok(dwarf) = Dwarf::load(|id| {
            let bytes = self
                .file
                .raw_section(id.name())
                .and_then(|section| section.uncompressed());
            Ok::<_, std::convert::Infallible>(Slice::new(bytes.unwrap_or_default(), LittleEndian))
        });
        dwarf
    }

    /// The unit that holds this offset.
    fn unit<'a>(&self, dwarf: &Dwarf<'a>, at: DebugInfoOffset) -> Option<Unit<'a>> {
        let index = self
            .units
            .partition_point(|&start| start <= at)
            .checked_sub(1)?;
        dwarf
            .unit(
                dwarf
                    .debug_info
                    .header_from_offset(self.units[index])
                    .ok()?,
            )
            .ok()
    }
}

fn unit_at(dwarf: &Dwarf, address: u64) -> Option<DebugInfoOffset> {
    let mut headers = dwarf.debug_aranges.headers().map_while(Result::ok);
    let header = headers.find(|header| {
        let mut ranges = header.entries().map_while(Result::ok);
        ranges.any(|entry| covers(entry.range(), address))
    });
    Some(header?.debug_info_offset())
}

fn holds<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, entry: &Entry<'a>, address: u64) -> bool {
    dwarf.die_ranges(unit, entry).is_ok_and(|mut ranges| {
        std::iter::from_fn(|| ranges.next().ok()?).any(|range| covers(range, address))
    })
}

/// A linker leaves the functions that it discards at address zero.
fn covers(range: gimli::Range, address: u64) -> bool {
    range.begin != 0 && (range.begin..range.end).contains(&address)
}
