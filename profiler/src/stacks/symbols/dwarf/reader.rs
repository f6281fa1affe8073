//! One file's source lines and inlined calls, through addr2line. It runs in the DWARF child alone.

use std::{cell::OnceCell, io, ops::Range, sync::Arc};

use addr2line::{Frame, SplitDwarfLoad};
use gimli::{Dwarf, DwarfFileType, DwarfPackage, UnitOffset, UnitRef};

use super::{
    protocol::{Answer, Channel, Line, Missing, Query, Rows, Wanted},
    sections::{Bytes, Sections},
    statements::Statements,
    units::{Part, Units},
};
use crate::stacks::symbols::{
    cache::{Memo, Strings},
    demangle::demangle,
    worker_thread::catch,
};

const MAX_INLINED: usize = 256;
const MAX_SYMBOL_BYTES: usize = 16 << 10;
const MAX_PATH_BYTES: usize = 4096;

type Package = OnceCell<Option<DwarfPackage<Bytes>>>;

pub struct Reader {
    units: Units,
    lacks_supplement: bool,
    /// It is asked for when the first unit turns out to be split.
    package: Package,
    statements: Statements,
}

/// Demangles each symbol once.
#[derive(Default)]
pub struct Demangler {
    strings: Strings,
    names: Memo<Arc<str>, Arc<str>>,
}

fn ask_for(channel: &Channel, wanted: Wanted) -> io::Result<Option<Sections>> {
    channel.ask_for(wanted)?.map(Sections::new).transpose()
}

impl Reader {
    pub fn open(channel: &Channel) -> io::Result<Self> {
        let main = ask_for(channel, Wanted::Main)?.ok_or(io::ErrorKind::NotFound)?;
        let mut dwarf = Dwarf::load(|id| main.get(id))?;
        let has_link = main.binary.supplement_link().is_some();
        if has_link && let Some(supplement) = ask_for(channel, Wanted::Supplement)? {
            dwarf.load_sup(|id| supplement.get(id))?;
        }
        Ok(Self {
            lacks_supplement: has_link && dwarf.sup().is_none(),
            units: Units::new(dwarf),
            package: OnceCell::new(),
            statements: Statements::default(),
        })
    }

    pub fn answer(&mut self, query: Query, channel: &Channel, demangler: &mut Demangler) -> Answer {
        let answer = catch(|| {
            let part = self.units.at(query.address)?;
            for (load, take) in part.context.preload_units(query.address) {
                take(Self::split_unit(&self.package, &load, channel).map(Arc::new)).ok()?;
            }
            Self::find(part, self.lacks_supplement, query, demangler)
        });
        answer.flatten().unwrap_or_default()
    }

    pub fn rows(&mut self, ranges: &[Range<u64>]) -> Rows {
        let mut rows = Rows::default();
        for range in ranges {
            let part = self.units.at(range.start);
            if let Some(unit) = part.and_then(|part| {
                part.context
                    .find_dwarf_and_unit(range.start)
                    .skip_all_loads()
            }) {
                self.statements.add(unit, range, &mut rows);
            }
        }
        rows
    }

    /// The unit that `-gsplit-dwarf` moved out: from the program's package, or else its own file.
    fn split_unit(
        package: &Package,
        load: &SplitDwarfLoad<Bytes>,
        channel: &Channel,
    ) -> Option<Dwarf<Bytes>> {
        let package = package.get_or_init(|| {
            let file = ask_for(channel, Wanted::Package).ok()??;
            DwarfPackage::load(
                |id| file.get_split(id).map_err(anyhow::Error::from),
                file.empty(),
            )
            .ok()
        });
        let packaged = package
            .as_ref()
            .and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        packaged.or_else(|| {
            let folder = load.comp_dir.as_deref().unwrap_or_default();
            let name = load.path.as_deref()?;
            (folder.len() + name.len() < MAX_PATH_BYTES).then_some(())?;
            let mut files = (0..).map_while(|rejected| {
                let (folder, name) = (folder.into(), name.into());
                ask_for(
                    channel,
                    Wanted::Unit {
                        folder,
                        name,
                        rejected,
                    },
                )
                .ok()?
            });
            // One from another build has another id.
            files.find_map(|file| {
                let mut dwarf = Dwarf::load(|id| file.get_split(id)).ok()?;
                dwarf.make_dwo(&load.parent);
                let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
                (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
            })
        })
    }

    fn find(
        part: &mut Part,
        lacks_supplement: bool,
        query: Query,
        demangler: &mut Demangler,
    ) -> Option<Answer> {
        let Query { address, has_name } = query;
        let unit = part.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut found = part.context.find_frames(address).skip_all_loads().ok()?;
        let frames = std::iter::from_fn(|| found.next().transpose()).take(MAX_INLINED + 2);
        let mut frames: Vec<Frame<Bytes>> = frames.collect::<Result<_, _>>().ok()?;
        let outer = frames.pop()?;
        let is_discarded = |entry| is_discarded(unit, entry, address);
        if frames.len() > MAX_INLINED || outer.dw_die_offset.is_some_and(is_discarded) {
            return None;
        }
        let mut name = |frame: &Frame<Bytes>| {
            let function = frame.function.as_ref()?;
            let scoped = part.scopes.name(unit, frame.dw_die_offset?, function);
            demangler
                .name(&scoped.unwrap_or_else(|| String::from_utf8_lossy(&function.name).into()))
        };
        let function = if has_name {
            String::new()
        } else {
            name(&outer)?
        };
        let inlined = frames
            .iter()
            .rev()
            .filter_map(|frame| Some(line(name(frame)?, frame)));
        let is_skeleton = unit.dwo_id.is_some() && unit.dwarf.file_type == DwarfFileType::Main;
        Some(Answer {
            lines: [line(function, &outer)]
                .into_iter()
                .chain(inlined)
                .collect(),
            missing: match is_skeleton {
                true => Some(Missing::SplitUnit),
                false => lacks_supplement.then_some(Missing::Supplement),
            },
        })
    }
}

/// A linker leaves the functions that it discards at address zero, where they overlap real code.
fn is_discarded(unit: UnitRef<Bytes>, function: UnitOffset, address: u64) -> bool {
    let ranges = unit
        .entry(function)
        .and_then(|entry| unit.die_ranges(&entry));
    ranges.is_ok_and(|mut ranges| {
        std::iter::from_fn(|| ranges.next().ok()?)
            .any(|range| range.begin == 0 && address < range.end)
    })
}

impl Demangler {
    fn name(&mut self, symbol: &str) -> Option<String> {
        if !(1..MAX_SYMBOL_BYTES).contains(&symbol.len()) {
            return None;
        }
        if self.strings.is_full() {
            *self = Self::default();
        }
        let key = self.strings.get(symbol);
        let make = || self.strings.get(&demangle(symbol.as_bytes()));
        Some(self.names.get_or(key, make).to_string())
    }
}

fn line(function: String, frame: &Frame<Bytes>) -> Line {
    let place = frame.location.as_ref();
    let file = place.and_then(|place| place.file);
    Line {
        function,
        file: file
            .filter(|path| (1..MAX_PATH_BYTES).contains(&path.len()))
            .map(str::to_owned),
        line: place.and_then(|place| place.line).unwrap_or(0),
    }
}
