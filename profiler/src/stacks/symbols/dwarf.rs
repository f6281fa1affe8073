//! Source lines and inlined calls, from DWARF, through blazesym.

use std::{path::PathBuf, sync::Arc, time::Duration};

use blazesym::{
    helper::ElfResolver,
    symbolize::{CodeInfo, FindSymOpts, Symbolize},
};
use profiler_common::address::ElfAddress;
use rustix::process::{Resource, getrlimit};

use super::{
    NamedLine, Symbolized,
    batch::Ticket,
    cache::{Frames, Memo, PerBinary, Strings},
    demangle::demangle,
    dwarf_copy,
    dwarf_copy::Input,
    dwz::Dwz,
    watchdog,
    watchdog::watch,
    worker_thread::{Worker, catch},
};
use crate::{
    stacks::binary::{Binary, ForeignMapping},
    sys::files::descriptor_path,
};

/// In bytes of DWARF. What blazesym has parsed of a file is freed only with the whole.
const BUDGET: usize = 512 << 20;
const FRAMES_PER_RELEASE: usize = 32;
const MAX_INLINED: usize = 256;

pub struct Job {
    pub file: Arc<Binary>,
    pub supplement: Option<Arc<Binary>>,
    pub frames: Vec<Request>,
}

/// An address, and the name that the symbol table gave it.
type Request = (ElfAddress, Option<Arc<str>>, Ticket);

#[derive(Default)]
pub struct Dwarf {
    readers: PerBinary<Option<Reader>>,
    frames: Frames,
    words: Words,
}

#[derive(Default)]
struct Words {
    strings: Strings,
    demangled: Memo<Arc<str>, Arc<str>>,
}

struct Reader {
    /// Declared before the resolver, which owns the mapping, so that it is dropped first.
    mapping: Option<ForeignMapping>,
    resolver: ElfResolver,
    dwz: Option<Dwz>,
    input: Input,
}

impl Worker for Dwarf {
    type Job = Job;
    const BATCH_DELAY: Duration = Duration::ZERO;

    /// blazesym recurses into nested inlined calls. Only the pages that it touches cost memory.
    fn stack_size() -> usize {
        3 * watchdog::most_growth()
    }

    fn run(&mut self, jobs: Vec<Job>, progress: &dyn Fn()) {
        for job in jobs {
            self.refine(job, progress);
            self.trim();
        }
        self.trim();
    }
}

impl Dwarf {
    fn refine(
        &mut self,
        Job {
            file,
            supplement,
            frames,
        }: Job,
        progress: &dyn Fn(),
    ) {
        let known = self.frames.get_or(&file, Memo::default);
        let mut unknown = Vec::new();
        for frame in frames {
            match known.get(&frame.0) {
                Some(known) => frame.2.refine(known.clone()),
                None => unknown.push(frame),
            }
        }
        for chunk in unknown.chunks(FRAMES_PER_RELEASE) {
            progress();
            if self.words.strings.is_full() {
                self.words = Words::default();
            }
            let open = || catch(|| Reader::open(&file, supplement.as_deref())).flatten();
            let reader = self.readers.get_or(&file, open);
            let names = reader
                .as_ref()
                .and_then(|reader| reader.name_all(chunk, &mut self.words));
            let Some(names) = names.filter(|_| file.is_intact()) else {
                *reader = None;
                chunk.iter().for_each(|job| job.2.refine(None));
                continue;
            };
            for ((address, _, ticket), named) in chunk.iter().zip(names) {
                ticket.refine(named.clone());
                known.get_or(*address, || named);
            }
        }
    }

    fn trim(&mut self) {
        self.frames.forget_old();
        // Each reader holds up to six descriptors, however small its file.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let least = BUDGET / (descriptors / 32).clamp(4, 256) as usize;
        let cost = |reader: &Reader| (reader.input.size as usize).clamp(least, BUDGET / 4);
        self.readers
            .trim(BUDGET, |reader| reader.as_ref().map_or(4096, cost));
    }
}

impl Reader {
    fn open(file: &Binary, supplement: Option<&Binary>) -> Option<Self> {
        let input = Input::new(file, supplement);
        let input = input
            .inspect_err(|error| log::debug!("DWARF of {file:?}: {error}"))
            .ok()?;
        let path = descriptor_path(&input.file);
        let open = || ElfResolver::open_with_debug_dirs(&path, [] as [PathBuf; 0]);
        let open = || watch(|| input.truncate_copy(), open);
        let (resolver, mapping) = match input.is_large() {
            true => ForeignMapping::made_by(&input.file, open),
            false => (open(), None),
        };
        let resolver = resolver?.inspect_err(|error| log::debug!("DWARF of {file:?}: {error}"));
        let dwz = input.supplement.as_ref().map(|supplement| {
            Dwz::new(
                Binary::from_path(&path),
                Binary::from_path(descriptor_path(supplement)),
            )
        });
        Some(Self {
            mapping,
            resolver: resolver.ok()?,
            dwz,
            input,
        })
    }

    /// Nothing if the file proved malformed, and then this reader is of no more use.
    fn name_all(&self, frames: &[Request], words: &mut Words) -> Option<Vec<Option<Symbolized>>> {
        let Self { input, mapping, .. } = self;
        let starve = || {
            input.truncate_copy();
            mapping.iter().for_each(ForeignMapping::blank);
        };
        let name = |(address, function, _): &Request| {
            catch(|| self.name(*address, function.clone(), words))?
        };
        let names = watch(starve, || frames.iter().map(name).collect());
        mapping.iter().for_each(ForeignMapping::release_pages);
        self.dwz.iter().for_each(Dwz::release_pages);
        names
    }

    fn name(
        &self,
        at: ElfAddress,
        function: Option<Arc<str>>,
        words: &mut Words,
    ) -> Option<Symbolized> {
        let found = self
            .resolver
            .find_sym(at.0, &FindSymOpts::CodeInfoAndInlined);
        let found = found.ok()?.ok()?;
        let is_placeholder = found.name == dwarf_copy::PLACEHOLDER;
        // A linker leaves the functions that it discards at address zero.
        let is_discarded = found.addr == 0 && found.size.is_some() && !is_placeholder;
        if is_discarded || found.inlined.len() > MAX_INLINED {
            return None;
        }
        // blazesym's fallback to the symbol table has no size where it is a guess.
        let covers = found
            .size
            .is_some_and(|size| at.0.wrapping_sub(found.addr) < size as u64);
        let is_sure = !is_placeholder && (covers || found.addr == 0);
        let function = function.or_else(|| words.function(found.name).filter(|_| is_sure))?;
        let mut lines = vec![words.line(function, found.code_info.as_deref())];
        let has_gaps = found.inlined.iter().any(|call| call.name.is_empty());
        let moved = self
            .dwz
            .as_ref()
            .filter(|_| has_gaps)
            .and_then(|dwz| dwz.inlined_at(at.0));
        let moved = moved.filter(|names| names.len() == found.inlined.len());
        for (depth, inlined) in found.inlined.iter().enumerate() {
            let symbol = moved.as_ref().map_or(&*inlined.name, |names| &names[depth]);
            if let Some(function) = words.function(symbol) {
                lines.push(words.line(function, inlined.code_info.as_ref()));
            }
        }
        Some(Symbolized::lines(lines))
    }
}

impl Words {
    fn function(&mut self, symbol: &str) -> Option<Arc<str>> {
        const LONGEST: usize = 16 << 10;
        let symbol = Some(symbol).filter(|symbol| (1..LONGEST).contains(&symbol.len()))?;

        let key = self.strings.get(symbol);
        let make = || self.strings.get(&demangle(symbol.as_bytes()));
        Some(self.demangled.get_or(key, make))
    }

    fn line(&mut self, function: Arc<str>, place: Option<&CodeInfo>) -> NamedLine {
        let path = place.map(CodeInfo::to_path);
        let path = path.filter(|path| (1..4096).contains(&path.as_os_str().len()));
        NamedLine {
            function,
            file: path.map(|path| self.strings.get(&path.to_string_lossy())),
            line: place.and_then(|place| place.line).unwrap_or(0),
        }
    }
}
