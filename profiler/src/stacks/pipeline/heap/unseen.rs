//! Telling which programs have heaps that we cannot see, so that no graph suggests that they are empty.

use rustc_hash::FxHashMap;

use crate::{
    profile::{Absorb, Gap},
    stacks::{
        binary::{Binary, BinaryId},
        process::{SidebandEvent, SidebandKind},
    },
};

/// How the name of the preloaded library's file begins.
pub const LIBRARY_PREFIX: &str = "libprofiler-heap-";

/// A program that began less than this long before the end may not have loaded its libraries yet.
const LOADING_NS: u64 = 100_000_000;

fn gap(program: &str, reason: &str, remedy: &str) -> Gap {
    Gap {
        place: program.into(),
        reason: reason.into(),
        remedy: remedy.into(),
        count: 1,
    }
}

/// The heap that a file keeps apart from `malloc`, if it is one that we know.
pub fn own_heap(file: &Binary, is_program: bool) -> Option<Gap> {
    // A library's whole symbol table is too slow to search.
    let has = |name: &str| match is_program {
        true => file.defined(name).is_some(),
        false => file.exported(name).is_some(),
    };
    let (reason, remedy) = if file.go().is_some() {
        let remedy = "Go's own heap does not use malloc. `profiler report` opens the heap profiles \
                      that Go writes.";
        ("go", remedy)
    } else if file.name() == "libjvm.so" {
        let remedy = "Java's objects do not come from malloc, so this is only native memory. Use \
                      Flight Recorder for them.";
        ("jvm", remedy)
    } else if file.exported("_ZN2v87Isolate10GetCurrentEv").is_some() {
        let remedy = "JavaScript's objects do not come from malloc, so this is only native memory. \
                      Use node --heap-prof for them.";
        ("v8", remedy)
    } else if has("_rjem_malloc") || has("je_malloc") || has("mi_malloc_aligned") && !has("malloc")
    {
        let remedy = "it has an allocator built in, under names other than malloc. Build it with \
                      the system's allocator.";
        ("built_in_allocator", remedy)
    } else {
        return None;
    };
    Some(gap(file.name(), reason, remedy))
}

/// A program that has been started, and has not loaded our library yet.
struct Starting {
    since: u64,
    /// That of its first file.
    name: Option<String>,
}

/// Follows what launched programs map. The loader maps preloaded libraries before all others, and
/// takes `malloc` from the first file that has it.
#[derive(Default)]
pub struct Unseen {
    starting: FxHashMap<u32, Starting>,
    own_heaps: FxHashMap<BinaryId, Option<Gap>>,
    gaps: Vec<Gap>,
}

impl Unseen {
    pub fn notice(&mut self, event: &SidebandEvent, file: Option<&Binary>) {
        match (&event.kind, file) {
            (SidebandKind::Executed, _) => {
                self.end(event.pid);
                let (since, name) = (event.time, None);
                self.starting.insert(event.pid, Starting { since, name });
            }
            // A setuid exec is reported with an exit, before the program is mapped.
            (SidebandKind::Exited { tid }, _) if *tid == event.pid && self.is_mapped(event.pid) => {
                self.end(event.pid);
            }
            (SidebandKind::Mapped(_), Some(file)) if !file.is_vdso() => {
                self.mapped(event.pid, file)
            }
            _ => {}
        }
    }

    /// For targets that ran already: a process or a program that is new has no probes. `file` is what
    /// was mapped, or the program that forked.
    pub fn notice_unprobed(&mut self, event: &SidebandEvent, file: Option<&Binary>) {
        let is_new = match event.kind {
            SidebandKind::Executed => return self.notice(event, None),
            SidebandKind::Mapped(_) => self.starting.remove(&event.pid).is_some(),
            SidebandKind::Forked { .. } => true,
            _ => false,
        };
        if is_new {
            let remedy = "a process of it began during the recording, and probes go only into what \
                          runs at the start. Launch it under the profiler, or record again.";
            let program = file.map_or("a target", Binary::name);
            self.gaps
                .absorb(vec![gap(program, "started_later", remedy)]);
        }
    }

    fn is_mapped(&self, pid: u32) -> bool {
        self.starting
            .get(&pid)
            .is_some_and(|known| known.name.is_some())
    }

    fn mapped(&mut self, pid: u32, file: &Binary) {
        let starting = self.starting.get_mut(&pid);
        let is_program = starting.as_ref().is_some_and(|known| known.name.is_none());
        let own = self.own_heaps.entry(file.id());
        let own = own.or_insert_with(|| own_heap(file, is_program));
        let mut found = own.clone();
        if let Some(starting) = starting {
            let program = starting.name.get_or_insert_with(|| file.name().into());
            // The loader of musl is its C library too, and comes last whenever it is mapped.
            let is_loader = || file.exported("_dl_debug_addr").is_some();
            if found.is_none() && file.exported("malloc").is_some() {
                if file.name().starts_with(LIBRARY_PREFIX) {
                    self.starting.remove(&pid);
                } else if is_program {
                    let remedy = "it has a malloc of its own, which no library can replace. Start it \
                                  first, and use -p.";
                    found = Some(gap(program, "own_malloc", remedy));
                } else if !is_loader() {
                    found = Some(not_loaded(program));
                }
            }
            // One reason is enough for a program.
            if found.is_some() {
                self.starting.remove(&pid);
            }
        }
        if let Some(found) = found {
            self.gaps.absorb(vec![found]);
        }
    }

    fn end(&mut self, pid: u32) {
        if let Some(name) = self.starting.remove(&pid).and_then(|ended| ended.name) {
            self.gaps.absorb(vec![not_loaded(&name)]);
        }
    }

    pub fn finish(mut self, now: u64) -> Vec<Gap> {
        self.starting
            .retain(|_, starting| starting.since + LOADING_NS < now);
        for pid in Vec::from_iter(self.starting.keys().copied()) {
            self.end(pid);
        }
        self.gaps
    }
}

fn not_loaded(program: &str) -> Gap {
    let remedy = "it did not load our library first. It is static, setuid or 32-bit, or LD_PRELOAD \
                  was changed on the way to it. Start it first, and use -p.";
    gap(program, "not_preloaded", remedy)
}
