//! From the call sites that the kernel saw to the functions that hold them.

use std::{collections::BTreeMap, sync::Arc};

use profiler_common::calls::{Site, Sums};

use super::{
    code::{Code, direct_callee},
    files::Files,
    functions::Function,
    kernel::Kernel,
    symbols::{Symbol, Symbols},
};
use crate::{
    capture::targets::libraries::is_native,
    stacks::{binary::Binary, symbols::DebugFiles},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub file: String,
    /// Where the function starts.
    pub address: u64,
    pub name: String,
}

impl Caller {
    fn of(function: &Function) -> Self {
        Self {
            file: function.binary.path().to_owned(),
            address: function.address,
            name: function.name.clone(),
        }
    }
}

/// One function's calls, by their callers where those are known.
pub type ByCaller = BTreeMap<Caller, Sums>;

/// The functions that were probed, and the sites from which they were called.
pub struct Sites<'a> {
    functions: &'a [Function],
    /// Slots have been turned into indices of `functions`.
    all: Vec<(Site, Sums)>,
    by_start: BTreeMap<(&'a str, u64), &'a Function>,
}

/// An address in one of the `Files`.
#[derive(Clone, Copy)]
struct Found {
    file: usize,
    address: u64,
}

impl<'a> Sites<'a> {
    pub fn new(mut all: Vec<(Site, Sums)>, functions: &'a [Function], first_slot: u32) -> Self {
        for (site, _) in &mut all {
            site.function -= first_slot;
            site.jumped_from = site.jumped_from.saturating_sub(first_slot);
        }
        all.retain(|(site, _)| (site.function as usize) < functions.len());
        let start = |function: &'a Function| ((function.binary.path(), function.address), function);
        Self {
            functions,
            all,
            by_start: functions.iter().map(start).collect(),
        }
    }

    pub fn in_kernel(&self, kernel: &Kernel) -> Vec<ByCaller> {
        self.add_up(|_, site| {
            let symbol = kernel.around(site.address + 1).filter(|symbol| {
                ["kretprobe_trampoline", "rethook_trampoline"]
                    .iter()
                    .any(|name| symbol.raw.ends_with(name))
            });
            // That is where a probed function returns to, and so whatever it jumps to.
            if symbol.is_some() {
                return self.jumper(site).map(Caller::of);
            }
            let symbol = kernel.around(site.address)?;
            let name = symbol.raw.split(".cold").next()?;
            Some(self.caller(
                &self.functions[0].binary,
                symbol.addresses.start,
                name.to_owned(),
            ))
        })
    }

    pub fn in_files(&self, files: &Files, debug_files: &DebugFiles) -> Vec<ByCaller> {
        let places = self.find(files);
        let mut read: BTreeMap<usize, Symbols> = BTreeMap::new();
        self.add_up(|index, site| {
            let callee = &self.functions[site.function as usize];
            if let Some(jumper) = self.jumper(site).filter(|jumper| can_jump(jumper, callee)) {
                return Some(Caller::of(jumper));
            }
            let mut callers = places[index].iter().map(|&Found { file, address }| {
                let symbols = read.entry(file);
                let symbols =
                    symbols.or_insert_with(|| Symbols::of(&files.all[file].binary, debug_files));
                self.caller_at(symbols, address, callee)
            });
            let first = callers.next()??;
            callers
                .all(|other| other.as_ref() == Some(&first))
                .then_some(first)
        })
    }

    fn add_up(&self, mut caller_of: impl FnMut(usize, &Site) -> Option<Caller>) -> Vec<ByCaller> {
        let mut all = vec![ByCaller::new(); self.functions.len()];
        for (index, (site, sums)) in self.all.iter().enumerate() {
            if let Some(caller) = caller_of(index, site) {
                all[site.function as usize]
                    .entry(caller)
                    .or_default()
                    .add(sums);
            }
        }
        all
    }

    fn jumper(&self, site: &Site) -> Option<&Function> {
        self.functions
            .get(site.jumped_from.checked_sub(1)? as usize)
    }

    /// A function that is probed keeps the name that it has as a callee.
    fn caller(&self, binary: &Binary, address: u64, name: String) -> Caller {
        let file = binary.path().to_owned();
        match self.by_start.get(&(binary.path(), address)) {
            Some(function) => Caller::of(function),
            None => Caller {
                file,
                address,
                name,
            },
        }
    }

    /// For each site, the places in the files that have its code at its offset in a page.
    fn find(&self, files: &Files) -> Vec<Vec<Found>> {
        let mut places = vec![Vec::new(); self.all.len()];
        for (file, binary) in files.all.iter().map(|file| &file.binary).enumerate() {
            let segments = binary.segments().iter();
            for segment in segments.filter(|segment| segment.executable && is_native(binary)) {
                // Whole pages are mapped, whatever the segment's ends.
                let lead = segment.address.0 % Site::PAGE;
                let data = binary.data().unwrap_or_default();
                let pages = data.get(segment.offset.0.wrapping_sub(lead) as usize..);
                let pages = pages.unwrap_or_default().chunks(Site::PAGE as usize);
                let starts =
                    (0..segment.file_size.saturating_add(lead)).step_by(Site::PAGE as usize);
                for (page, start) in pages.zip(starts) {
                    for ((site, _), places) in self.all.iter().zip(&mut places) {
                        if is_in_page(site, page) && places.len() < MAX_PLACES {
                            let address =
                                (segment.address.0 - lead).wrapping_add(start + site.address);
                            places.push(Found { file, address });
                        }
                    }
                }
            }
        }
        places
            .iter_mut()
            .filter(|places| places.len() == MAX_PLACES)
            .for_each(Vec::clear);
        places
    }

    /// `address` is the last byte of a call that led to `callee`.
    fn caller_at(&self, symbols: &Symbols, address: u64, callee: &Function) -> Option<Caller> {
        let is_callee =
            |start| Arc::ptr_eq(&symbols.binary, &callee.binary) && start == callee.address;
        // A call of another function reached the callee by a tail call.
        let called =
            direct_callee(symbols, address.checked_add(1)?).filter(|&start| !is_callee(start));
        let jumper = called.and_then(|start| plainest_at(symbols, start));
        let jumper = jumper.filter(|symbol| symbol.name() != callee.name);
        let around = || {
            Some(whole_of(
                symbols,
                plainest_at(symbols, symbols.bounds(address)?.start)?,
            ))
        };
        let (start, name) = match jumper.or_else(around) {
            Some(symbol) => (symbol.addresses.start, symbol.name()),
            None => {
                let start = symbols.start(address).unwrap_or(address);
                (start, format!("{}+{start:#x}", symbols.binary.name()))
            }
        };
        Some(self.caller(&symbols.binary, start, name))
    }
}

/// A site that fits this many places is in none that can be told.
const MAX_PLACES: usize = 16;

/// The code that the kernel copied may have had probes in it.
fn is_in_page(site: &Site, page: &[u8]) -> bool {
    const PROBE: &[u8] = match cfg!(target_arch = "aarch64") {
        true => &0xd420_00a0_u32.to_le_bytes(),
        false => &[0xcc],
    };
    let code = page
        .get(Site::code_start(site.address) as usize..)
        .unwrap_or_default();
    let mut units = site.code.chunks(PROBE.len()).zip(code.chunks(PROBE.len()));
    !code.is_empty()
        && units.all(|(seen, stored)| seen == stored || seen == PROBE)
        && site.code != [0; Site::CODE]
}

/// A function that can jump to another has all of that one's returns among its own.
fn can_jump(from: &Function, to: &Function) -> bool {
    let (own, others) = (from.returns(), to.returns());
    from.file == to.file
        && others
            .iter()
            .all(|address| own.binary_search(address).is_ok())
}

fn plainest_at(symbols: &Symbols, start: u64) -> Option<&Symbol> {
    let first = symbols
        .all
        .partition_point(|symbol| symbol.addresses.start < start);
    let aliases = symbols.all[first..]
        .iter()
        .take_while(|symbol| symbol.addresses.start == start);
    aliases.min_by_key(|symbol| (symbol.raw.starts_with('_'), symbol.raw.len()))
}

/// The function of which this may be a cold part.
fn whole_of<'a>(symbols: &'a Symbols, part: &'a Symbol) -> &'a Symbol {
    let Some((name, _)) = part.raw.rsplit_once(".cold") else {
        return part;
    };
    let mut namesakes = symbols.all.iter().filter(|symbol| symbol.raw == name);
    match (namesakes.next(), namesakes.next_back()) {
        (Some(first), Some(last)) if first.addresses != last.addresses => part,
        (first, _) => first.unwrap_or(part),
    }
}
