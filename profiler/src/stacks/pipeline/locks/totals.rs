//! The locks that one interval has met, their names, and the waits that could not be classed.

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use object::elf;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    LockKey,
    functions::{Doubt, other_symbols},
};
use crate::{
    profile::{Absorb, Gap, LockRecord, Summary, added_up, waiting},
    stacks::{
        binary::{Binary, BinaryId},
        pipeline::aggregator::text,
        process::{AddressSpace, Backing},
        symbols::demangle,
    },
};

/// A program may have a lock in each of a million objects. Further ones count as one of each kind.
const MAX_LOCKS: usize = 4096;

/// What names a lock.
#[derive(Clone)]
pub struct Identity {
    pub kind: &'static str,
    pub process_name: [u64; 2],
    pub place: Option<Place>,
}

/// An address in a file's data.
#[derive(Clone)]
pub struct Place {
    binary: Arc<Binary>,
    address: u64,
    debug_dirs: Arc<[PathBuf]>,
}

impl Place {
    pub fn of<T>(
        space: &AddressSpace<T>,
        address: u64,
        debug_dirs: &Arc<[PathBuf]>,
    ) -> Option<Self> {
        space.mappings().iter().find_map(|mapping| {
            let Backing::File { binary, bias } = &mapping.backing else {
                return None;
            };
            let address = address.wrapping_sub(*bias);
            let mut segments = binary.segments().iter();
            segments
                .any(|segment| address.wrapping_sub(segment.address.0) < segment.memory_size)
                .then(|| Self {
                    binary: Arc::clone(binary),
                    address,
                    debug_dirs: Arc::clone(debug_dirs),
                })
        })
    }

    fn in_file(&self) -> String {
        format!("{}+{:#x}", self.binary.name(), self.address)
    }
}

pub struct Total {
    identity: Identity,
    pub waits: u64,
    /// In nanoseconds.
    pub longest: u64,
}

#[derive(Default)]
pub struct LockTotals {
    /// The locks past the limit have the address 0.
    locks: IndexMap<(LockKey, &'static str), Total, FxBuildHasher>,
    /// Nanoseconds, by the process's name.
    pub unclassed: FxHashMap<([u64; 2], Doubt), u64>,
}

impl LockTotals {
    /// The lock's number and its figures.
    pub fn entry(&mut self, mut key: LockKey, identity: &Identity) -> (u32, &mut Total) {
        if self.locks.len() >= MAX_LOCKS && !self.locks.contains_key(&(key, identity.kind)) {
            key.address = 0;
        }
        let entry = self.locks.entry((key, identity.kind));
        let number = entry.index() as u32;
        let total = entry.or_insert_with(|| {
            let mut identity = identity.clone();
            identity.place.take_if(|_| key.address == 0);
            Total {
                identity,
                waits: 0,
                longest: 0,
            }
        });
        (number, total)
    }

    /// Adds the figures to the summary, and returns each lock's frame.
    pub fn finish(&self, summary: &mut Summary) -> Vec<String> {
        let gaps = self.unclassed.iter();
        summary.unclassed_waits =
            added_up(gaps.map(|((process, doubt), time)| gap(&text(process), *doubt, *time)));

        let places = self.locks.values().flat_map(|lock| &lock.identity.place);
        let symbols = symbols(places);
        let frame = |((key, kind), total): (&(LockKey, &str), &Total)| {
            let name = match (&total.identity.place, key.address) {
                (Some(place), _) => (symbols.get(&(place.binary.id(), place.address)).cloned())
                    .unwrap_or_else(|| place.in_file()),
                (None, 0) => "others".to_owned(),
                (None, address) => format!("{address:#x}"),
            };
            let frame = waiting::lock_frame(kind, &name);
            let key = LockRecord::key(&text(&total.identity.process_name), &frame);
            summary.locks.entry(key).or_default().absorb(LockRecord {
                waits: total.waits,
                longest: total.longest.saturating_add(500) / 1000,
            });
            frame
        };
        self.locks.iter().map(frame).collect()
    }
}

/// The variables that hold these places. Each file's symbols are read once.
fn symbols<'a>(places: impl Iterator<Item = &'a Place>) -> FxHashMap<(BinaryId, u64), String> {
    let mut places: Vec<&Place> = places.collect();
    places.sort_by_key(|place| (place.binary.id(), place.address));
    places.dedup_by_key(|place| (place.binary.id(), place.address));
    let mut names = FxHashMap::default();
    for places in places.chunk_by(|one, other| one.binary.id() == other.binary.id()) {
        let binary = &*places[0].binary;
        let other = other_symbols(binary, &places[0].debug_dirs);
        let whole = other.as_ref().unwrap_or(binary).symbol_table(false);
        let mut found = vec![None; places.len()];
        for table in [binary.symbol_table(true), whole].into_iter().flatten() {
            let variables = table.iter().map(|(_, symbol)| symbol);
            for symbol in variables.filter(|symbol| symbol.kind == elf::STT_OBJECT) {
                let first = places.partition_point(|place| place.address < symbol.address);
                for (place, found) in places[first..].iter().zip(&mut found[first..]) {
                    let offset = place.address - symbol.address;
                    if !symbol.is_defined || offset >= symbol.size {
                        break;
                    }
                    if found.is_none() {
                        *found = table.name(&symbol).map(|name| match offset {
                            0 => demangle(name),
                            _ => format!("{}+{offset:#x}", demangle(name)),
                        });
                    }
                }
            }
        }
        if binary.is_intact() {
            let named = places.iter().zip(found);
            names.extend(
                named.flat_map(|(place, name)| Some(((binary.id(), place.address), name?))),
            );
        }
    }
    // Two source files may each have a static variable of one name.
    let mut uses: FxHashMap<String, usize> = FxHashMap::default();
    for name in names.values() {
        *uses.entry(name.clone()).or_default() += 1;
    }
    for place in places {
        if let Some(name) = names.get_mut(&(place.binary.id(), place.address))
            && uses[name] > 1
        {
            *name = format!("{name} at {}", place.in_file());
        }
    }
    names
}

fn gap(process: &str, doubt: Doubt, nanoseconds: u64) -> Gap {
    let (reason, remedy) = match doubt {
        Doubt::UnknownFunction => (
            "unknown_function",
            "they are on a futex, in a function that has no name or is not one that we know",
        ),
        Doubt::Semaphore => (
            "semaphore",
            "they are on a semaphore, which may be a lock or a queue",
        ),
        Doubt::Runtime => (
            "runtime",
            "they are on a condition variable, which its language also makes locks of",
        ),
    };
    Gap {
        place: process.into(),
        reason: reason.into(),
        remedy: remedy.into(),
        count: nanoseconds.div_ceil(1000),
    }
}
