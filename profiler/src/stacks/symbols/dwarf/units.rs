//! Reading only the compilation units that samples fall in.
//!
//! addr2line parses the head of every unit that it is given, which for the C library alone takes
//! tens of megabytes. So it is given one unit at a time, wherever a unit can stand alone.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use addr2line::Context;
use gimli::{DebugInfoOffset, Dwarf, Section, UnitHeader};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{scopes::Scopes, sections::Bytes};

/// What is parsed of a unit takes about as much memory as the unit has bytes, and half as much
/// again. Beyond this many of those bytes, the units that were used longest ago are dropped.
const BUDGET: usize = 64 << 20;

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

struct Single {
    /// `None` for a unit that cannot stand alone.
    part: Option<Part>,
    bytes: usize,
    /// The number of the last lookup that needed it.
    used: u64,
}

pub struct Units {
    dwarf: Arc<Dwarf<Bytes>>,
    /// The ranges in `.debug_aranges`, by their starts.
    ranges: BTreeMap<u64, Listed>,
    listed: FxHashSet<DebugInfoOffset>,
    /// Whether those are all the units that have code, so that code outside them has no DWARF.
    lists_all: OnceCell<bool>,
    single: FxHashMap<DebugInfoOffset, Single>,
    /// The sum of their bytes.
    held: usize,
    budget: usize,
    lookups: u64,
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
        Self {
            listed,
            lists_all: OnceCell::new(),
            dwarf: Arc::new(dwarf),
            ranges,
            single: FxHashMap::default(),
            held: 0,
            budget: BUDGET,
            lookups: 0,
            whole: None,
        }
    }

    pub fn at(&mut self, address: u64) -> Option<&mut Part> {
        let before = self.ranges.range(..=address).next_back();
        match before.filter(|(_, listed)| address < listed.end) {
            Some((_, &Listed { unit, .. })) => {
                if !self.single.contains_key(&unit) {
                    self.open(unit);
                }
                self.lookups += 1;
                let single = self.single.get_mut(&unit)?;
                single.used = self.lookups;
                if let Some(part) = &mut single.part {
                    return Some(part);
                }
            }
            None if self.lists_all() => return None,
            None => {}
        }
        self.whole
            .get_or_insert_with(|| Part::of(Arc::clone(&self.dwarf)))
            .as_mut()
    }

    fn lists_all(&self) -> bool {
        *self.lists_all.get_or_init(|| {
            let mut headers = self.dwarf.units().map_while(Result::ok);
            !self.listed.is_empty()
                && headers.all(|header| {
                    let offset = header.debug_info_offset();
                    offset.is_none_or(|offset| self.listed.contains(&offset))
                        || has_code(&self.dwarf, &header) == Some(false)
                })
        })
    }

    fn open(&mut self, unit: DebugInfoOffset) {
        let part = alone(&self.dwarf, unit);
        let header = self.dwarf.debug_info.header_from_offset(unit).ok();
        let header = header.filter(|_| part.is_some());
        let bytes = header.map_or(0, |header| header.length_including_self());
        self.held += bytes;
        if self.held > self.budget {
            let mut oldest: Vec<_> = self.single.iter().map(|(&at, it)| (it.used, at)).collect();
            oldest.sort_unstable();
            // A quarter goes at once, so that this is seldom done.
            for (_, unit) in oldest {
                if self.held > self.budget / 4 * 3 {
                    self.held -= self.single.remove(&unit).map_or(0, |single| single.bytes);
                }
            }
        }
        let used = self.lookups;
        self.single.insert(unit, Single { part, bytes, used });
    }
}

/// Whether the unit says where its code is. One that holds only data or types does not.
fn has_code(dwarf: &Dwarf<Bytes>, header: &UnitHeader<Bytes>) -> Option<bool> {
    let abbreviations = dwarf.abbreviations(header).ok()?;
    let root = header.entry(&abbreviations, header.root_offset()).ok()?;
    Some(root.has_attr(gimli::DW_AT_low_pc) || root.has_attr(gimli::DW_AT_ranges))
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

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::stacks::symbols::{dwarf::sections::Sections, tests::Workshop};

    fn units_of(workshop: &Workshop, name: &str) -> Units {
        let file = Sections::new(File::open(workshop.path(name)).unwrap()).unwrap();
        Units::new(Dwarf::load(|id| file.get(id)).unwrap())
    }

    #[test]
    fn every_unit_is_read_only_if_an_unlisted_one_has_code() {
        let workshop = Workshop::with_program("-g");
        for (other, has_code) in [("int other = 1;", false), ("void other(void) {}", true)] {
            workshop.sh(&format!(
                "echo 'void listed(void) {{}}' > listed.c; echo '{other}' > other.c; \
                 gcc -g -c other.c; objcopy -R .debug_aranges other.o; \
                 gcc -g -shared -o both listed.c other.o"
            ));
            let address = workshop.symbol("both", "other").start;
            assert_eq!(units_of(&workshop, "both").at(address).is_some(), has_code);
        }
    }

    #[test]
    fn units_beyond_the_budget_are_dropped_and_read_again() {
        let workshop = Workshop::with_program("-g");
        workshop.sh(
            "for n in $(seq 20); do echo \"void f$n(void) {}\" > $n.c; done; \
             gcc -g -shared -o many $(seq -f %g.c 20)",
        );
        let mut units = units_of(&workshop, "many");
        units.budget = units.dwarf.debug_info.reader().len() / 4;
        for number in (1..=20).chain(1..=20) {
            let address = workshop.symbol("many", &format!("f{number}")).start;
            let place = units.at(address).unwrap().context.find_location(address);
            let file = place.unwrap().unwrap().file.unwrap().to_owned();
            assert!(file.ends_with(&format!("/{number}.c")), "{file}");
            assert!(units.single.len() <= 5);
        }
    }
}
