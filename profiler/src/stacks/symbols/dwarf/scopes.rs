//! Full names for the C++ functions that have no mangled one. GCC gives none to what is local to a
//! file, lambdas included, so `A::run` and `B::run` would both be `run`, and each lambda `operator()`.

use std::{ptr, rc::Rc};

use addr2line::FunctionName;
use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, Dwarf, Unit, UnitOffset, UnitRef, constants::*,
};
use rustc_hash::FxHashMap;

use super::sections::Bytes;
use crate::{profile::file_name, stacks::symbols::demangle::demangle};

/// It bounds the scopes and references that are followed for one name, and so ends a cycle.
const MAX_STEPS: usize = 64;
const CALL_OPERATOR: &str = "operator()";

type Attribute = AttributeValue<Bytes>;

/// One of the files whose DWARF a reader holds, by its address.
type FileKey = *const Dwarf<Bytes>;

#[derive(Default)]
pub struct Scopes {
    /// Where each file's units start.
    starts: FxHashMap<FileKey, Vec<DebugInfoOffset>>,
    outlines: FxHashMap<(FileKey, DebugInfoOffset), Option<Rc<Outline>>>,
}

/// A unit, and the entries in it that lend their names to those inside them.
struct Outline {
    unit: Unit<Bytes>,
    /// In the order of their offsets.
    scopes: Vec<Scope>,
    /// The call operators that are in no class, as when only lines and inlined calls are described.
    loose_operators: Vec<UnitOffset>,
}

struct Scope {
    start: UnitOffset,
    end: UnitOffset,
    /// An index into `Outline::scopes`.
    parent: Option<usize>,
    /// For a class with no name, its place among those of its parent, from 1.
    number: u32,
}

#[derive(Clone)]
struct Entry<'a> {
    dwarf: &'a Dwarf<Bytes>,
    outline: Rc<Outline>,
    offset: UnitOffset,
}

impl Scopes {
    /// `None` where the function's own name is all that there is to say.
    pub fn name(
        &mut self,
        unit: UnitRef<Bytes>,
        offset: UnitOffset,
        function: &FunctionName<Bytes>,
    ) -> Option<String> {
        // A split unit's language is not known here.
        let is_cpp = function.language.is_none_or(|language| {
            language
                .static_string()
                .is_some_and(|name| name.contains("C_plus_plus"))
        });
        if !is_cpp || function.name.starts_with(b"_Z") || function.name.starts_with(b"_R") {
            return None;
        }
        let entry = self.entry_at(unit.dwarf, offset.to_debug_info_offset(&unit.header)?)?;
        self.full_name(entry, &mut { MAX_STEPS }, false)
    }

    fn full_name(
        &mut self,
        mut entry: Entry,
        steps: &mut usize,
        holds_call_operator: bool,
    ) -> Option<String> {
        let mut name = None;
        // The declaration is what stands in the scope.
        loop {
            *steps = steps.checked_sub(1)?;
            if let Some(symbol) = entry.text(DW_AT_linkage_name) {
                // That of a class with no name may be a placeholder.
                if symbol.starts_with("_Z") {
                    return Some(demangle(symbol.as_bytes()));
                }
            }
            name = name.or_else(|| entry.text(DW_AT_name));
            match entry
                .get(DW_AT_abstract_origin)
                .or_else(|| entry.get(DW_AT_specification))
            {
                Some(reference) => entry = self.follow(&entry, reference)?,
                None => break,
            }
        }
        let name = name.unwrap_or_else(|| entry.made_up_name(holds_call_operator));
        let is_call_operator = name.starts_with(CALL_OPERATOR);
        let prefix = match entry.parent() {
            // With no mangled name, a public function in a namespace is `extern "C"`.
            Some(parent)
                if parent.tag() == Some(DW_TAG_namespace)
                    && entry.get(DW_AT_external).is_some() =>
            {
                None
            }
            Some(parent) => self.full_name(parent, steps, is_call_operator),
            None => entry.loose_class(),
        };
        Some(prefix.map_or(name.clone(), |prefix| format!("{prefix}::{name}")))
    }

    fn follow<'a>(&mut self, from: &Entry<'a>, reference: Attribute) -> Option<Entry<'a>> {
        match reference {
            Attribute::UnitRef(offset) => Some(Entry {
                offset,
                ..from.clone()
            }),
            Attribute::DebugInfoRef(offset) => self.entry_at(from.dwarf, offset),
            Attribute::DebugInfoRefSup(offset) => self.entry_at(from.dwarf.sup()?, offset),
            _ => None,
        }
    }

    fn entry_at<'a>(
        &mut self,
        dwarf: &'a Dwarf<Bytes>,
        offset: DebugInfoOffset,
    ) -> Option<Entry<'a>> {
        let file = ptr::from_ref(dwarf);
        let starts = self.starts.entry(file).or_insert_with(|| {
            let headers = dwarf.units().map_while(Result::ok);
            headers
                .filter_map(|header| header.debug_info_offset())
                .collect()
        });
        let start = starts[starts
            .partition_point(|&start| start <= offset)
            .checked_sub(1)?];
        let read = || Outline::read(dwarf, start).ok().map(Rc::new);
        let outline = self
            .outlines
            .entry((file, start))
            .or_insert_with(read)
            .clone()?;
        let offset = offset.to_unit_offset(&outline.unit.header)?;
        Some(Entry {
            dwarf,
            outline,
            offset,
        })
    }
}

impl Outline {
    fn read(dwarf: &Dwarf<Bytes>, start: DebugInfoOffset) -> gimli::Result<Self> {
        /// A scope whose end has not come yet.
        struct Open {
            index: usize,
            depth: isize,
        }

        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(start)?)?;
        let (mut scopes, mut loose_operators) = (Vec::<Scope>::new(), Vec::new());
        let (mut open, mut unnamed) = (Vec::<Open>::new(), FxHashMap::<_, u32>::default());
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let (start, depth) = (entries.next_offset(), entries.next_depth());
            while let Some(closed) = open.pop_if(|scope| scope.depth >= depth) {
                scopes[closed.index].end = start;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            let has = |name| {
                abbreviation
                    .attributes()
                    .iter()
                    .any(|attribute| attribute.name() == name)
            };
            let (tag, parent) = (abbreviation.tag(), open.last().map(|scope| scope.index));
            if tag == DW_TAG_subprogram
                && parent.is_none()
                && !has(DW_AT_linkage_name)
                && text(dwarf, &unit, start, DW_AT_name)
                    .is_some_and(|name| name.starts_with(CALL_OPERATOR))
            {
                loose_operators.push(start);
            }
            let is_class =
                [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type].contains(&tag);
            if abbreviation.has_children()
                && (is_class || tag == DW_TAG_namespace || tag == DW_TAG_subprogram)
            {
                let mut number = 0;
                if is_class && !has(DW_AT_name) {
                    number = *unnamed
                        .entry(parent)
                        .and_modify(|count| *count += 1)
                        .or_insert(1);
                }
                open.push(Open {
                    index: scopes.len(),
                    depth,
                });
                scopes.push(Scope {
                    start,
                    end: UnitOffset(usize::MAX),
                    parent,
                    number,
                });
            }
        }
        Ok(Self {
            unit,
            scopes,
            loose_operators,
        })
    }
}

impl Entry<'_> {
    fn get(&self, name: DwAt) -> Option<Attribute> {
        self.outline.unit.entry(self.offset).ok()?.attr_value(name)
    }

    fn text(&self, name: DwAt) -> Option<String> {
        text(self.dwarf, &self.outline.unit, self.offset, name)
    }

    fn tag(&self) -> Option<DwTag> {
        Some(self.outline.unit.entry(self.offset).ok()?.tag())
    }

    fn parent(&self) -> Option<Self> {
        let scopes = &self.outline.scopes;
        let before = scopes.partition_point(|scope| scope.start < self.offset);
        let mut scope = &scopes[before.checked_sub(1)?];
        while scope.end <= self.offset {
            scope = &scopes[scope.parent?];
        }
        Some(Self {
            offset: scope.start,
            ..self.clone()
        })
    }

    /// The compiler's own numbers for lambdas are not in DWARF. These differ in form from those in
    /// symbols, such as `{lambda(int)#1}`, so that neither is taken for the other.
    fn made_up_name(&self, is_lambda: bool) -> String {
        let scopes = &self.outline.scopes;
        let own = scopes.binary_search_by_key(&self.offset, |scope| scope.start);
        match own.map_or(0, |index| scopes[index].number) {
            0 => "(anonymous namespace)".into(),
            number if is_lambda => format!("{{lambda#{number}}}{}", self.file_if_outermost()),
            number => format!("{{unnamed type#{number}}}{}", self.file_if_outermost()),
        }
    }

    /// Outside any function, numbers start afresh in each source file.
    fn file_if_outermost(&self) -> String {
        match self.parent().and_then(|parent| parent.tag()) {
            None | Some(gimli::DW_TAG_namespace) => format!("[{}]", self.unit_name()),
            Some(_) => String::new(),
        }
    }

    fn loose_class(&self) -> Option<String> {
        let index = self
            .outline
            .loose_operators
            .binary_search(&self.offset)
            .ok()?;
        Some(format!("{{type#{}}}[{}]", index + 1, self.unit_name()))
    }

    fn unit_name(&self) -> String {
        let path = String::from_utf8_lossy(self.outline.unit.name.as_deref().unwrap_or_default());
        file_name(&path).to_owned()
    }
}

fn text(dwarf: &Dwarf<Bytes>, unit: &Unit<Bytes>, entry: UnitOffset, name: DwAt) -> Option<String> {
    let value = unit.entry(entry).ok()?.attr_value(name)?;
    Some(String::from_utf8_lossy(&dwarf.attr_string(unit, value).ok()?).into_owned())
}
