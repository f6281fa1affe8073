//! Telling a wait for a lock from other waits on a futex, by the function that makes it.

use std::{ops::Range, path::PathBuf, sync::Arc};

use memchr::memmem;
use object::elf;
use profiler_common::waking::Futex;
use rustc_hash::FxHashMap;

use crate::stacks::{
    binary::{Binary, BinaryId},
    runtime::{Function, Reference},
    symbols::{CodeAddress, without_version},
};

/// The function that says what a wait is for is among this many of the innermost.
const DEEPEST: usize = 5;
/// A long recording meets ever more files. Past this many, they are read afresh.
const MAX_FILES: usize = 1024;
const MAX_SYMBOLS: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Mutex,
    RwLock,
    /// glibc's own, as of a heap's arena or a `FILE`.
    LibcLock,
    RustMutex,
    RustReader,
    RustWriter,
    Condition,
    Semaphore,
    Idle,
}

/// How names start, less their underscores.
const C_FUNCTIONS: [(&str, Purpose); 21] = [
    ("pthread_mutex_lock", Purpose::Mutex),
    ("pthread_mutex_timedlock", Purpose::Mutex),
    ("pthread_mutex_clocklock", Purpose::Mutex),
    ("pthread_mutex_cond_lock", Purpose::Mutex),
    ("pthread_rwlock_rdlock", Purpose::RwLock),
    ("pthread_rwlock_wrlock", Purpose::RwLock),
    ("pthread_rwlock_timed", Purpose::RwLock),
    ("pthread_rwlock_clock", Purpose::RwLock),
    ("lll_lock_wait_private", Purpose::LibcLock),
    ("pthread_cond_wait", Purpose::Condition),
    ("pthread_cond_timedwait", Purpose::Condition),
    ("pthread_cond_clockwait", Purpose::Condition),
    ("sem_wait", Purpose::Semaphore),
    ("sem_timedwait", Purpose::Semaphore),
    ("sem_clockwait", Purpose::Semaphore),
    ("new_sem_wait", Purpose::Semaphore),
    ("pthread_join", Purpose::Idle),
    ("pthread_timedjoin", Purpose::Idle),
    ("pthread_clockjoin", Purpose::Idle),
    ("pthread_barrier_wait", Purpose::Idle),
    ("thrd_join", Purpose::Idle),
];

/// Parts of names in Rust's standard library, which are the same in both of its manglings.
const RUST_FUNCTIONS: [(&str, Purpose); 11] = [
    ("5Mutex14lock_contended", Purpose::RustMutex),
    ("6RwLock14read_contended", Purpose::RustReader),
    ("6RwLock15write_contended", Purpose::RustWriter),
    ("7Condvar4wait", Purpose::Idle),
    ("7Condvar12wait_timeout", Purpose::Idle),
    ("7Condvar21wait_optional_timeout", Purpose::Idle),
    ("6Thread4park", Purpose::Idle),
    ("6thread4park", Purpose::Idle),
    ("9functions4park", Purpose::Idle),
    ("6Parker4park", Purpose::Idle),
    ("12park_timeout", Purpose::Idle),
];

/// A lock, as far as one wait shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// One of `waiting::LOCK_KINDS`.
    pub kind: &'static str,
    pub address: u64,
    /// The futexes that its waiters sleep on, which may be the same one.
    pub words: [u64; 2],
    /// Where it keeps the id of the thread that has it.
    pub owner: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Lock(Shape),
    /// Surely no wait for a lock.
    Other,
    Unclassed(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    UnknownFunction,
    Semaphore,
    Runtime,
}

/// The functions of one file that wait on futexes.
#[derive(Default)]
struct Functions {
    extents: Vec<(Range<u64>, Purpose)>,
    is_glibc: bool,
}

pub struct Classifier {
    files: FxHashMap<BinaryId, Functions>,
    pub debug_dirs: Arc<[PathBuf]>,
}

impl Classifier {
    pub fn new(debug_dirs: &[PathBuf]) -> Self {
        Self {
            files: FxHashMap::default(),
            debug_dirs: debug_dirs.into(),
        }
    }

    /// `frames` are the user frames, leaf first.
    pub fn class<'a>(
        &mut self,
        futex: Futex,
        frames: impl Iterator<Item = Option<&'a CodeAddress>>,
        has_runtime: bool,
    ) -> Class {
        let waits = [
            Futex::WAIT,
            Futex::WAIT_BITSET,
            Futex::LOCK_PI,
            Futex::LOCK_PI2,
        ];
        if futex.address() == 0 || !waits.contains(&futex.operation()) {
            return Class::Other;
        }
        if self.files.len() > MAX_FILES {
            self.files.clear();
        }
        for frame in frames.take(DEEPEST) {
            let Some(CodeAddress::File { binary, address }) = frame else {
                break;
            };
            let functions = (self.files.entry(binary.id()))
                .or_insert_with(|| Functions::of(binary, &self.debug_dirs));
            let mut extents = functions.extents.iter();
            if let Some((_, purpose)) = extents.find(|(extent, _)| extent.contains(&address.0)) {
                return class(*purpose, futex, functions.is_glibc, has_runtime);
            }
        }
        Class::Unclassed(Doubt::UnknownFunction)
    }
}

fn class(purpose: Purpose, futex: Futex, is_glibc: bool, has_runtime: bool) -> Class {
    let word = futex.address();
    let lock = |kind, address, words, owner| {
        Class::Lock(Shape {
            kind,
            address,
            words,
            owner,
        })
    };
    // A wait on a condition ends by taking its mutex again, in a function that is not exported.
    let is_retaking = match futex.operation() {
        Futex::WAIT => futex.expects_two(),
        operation => operation != Futex::WAIT_BITSET,
    };
    let glibc_mutex = lock("mutex", word, [word; 2], Some(word + 8));
    let before = word.saturating_sub(4);
    match purpose {
        Purpose::Mutex if is_glibc => glibc_mutex,
        Purpose::Condition if is_glibc && is_retaking => glibc_mutex,
        // musl's starts with its type.
        Purpose::Mutex => lock("mutex", before, [word; 2], None),
        // The third and fourth words are for its phase, and for further writers.
        Purpose::RwLock if is_glibc => {
            let phase = word & !7;
            lock("rwlock", phase.saturating_sub(8), [phase, phase + 4], None)
        }
        Purpose::RwLock => lock("rwlock", word, [word; 2], None),
        Purpose::LibcLock => lock("libc lock", word, [word; 2], None),
        Purpose::RustMutex => lock("mutex", word, [word; 2], None),
        Purpose::RustReader => lock("rwlock", word, [word, word + 4], None),
        Purpose::RustWriter => lock("rwlock", before, [before, word], None),
        Purpose::Condition if has_runtime => Class::Unclassed(Doubt::Runtime),
        Purpose::Semaphore => Class::Unclassed(Doubt::Semaphore),
        Purpose::Condition | Purpose::Idle => Class::Other,
    }
}

fn purpose_of(name: &[u8]) -> Option<Purpose> {
    let start = &name[..name.len().min(48)];
    let is_std = name.starts_with(b"_ZN3std")
        || name.starts_with(b"_R") && memmem::find(start, b"_3std").is_some();
    if is_std {
        let has = |part: &str| memmem::find(name, part.as_bytes()).is_some();
        let found = RUST_FUNCTIONS.iter().find(|(part, _)| has(part));
        return found.map(|&(_, purpose)| purpose);
    }
    let name = &name[name.iter().position(|&byte| byte != b'_')?..];
    if !matches!(name[0], b'p' | b'l' | b's' | b'n' | b't') {
        return None;
    }
    let found = (C_FUNCTIONS.iter()).find(|(start, _)| name.starts_with(start.as_bytes()));
    found.map(|&(_, purpose)| purpose)
}

/// The file that has the binary's whole symbol table, if the binary does not.
pub fn other_symbols(binary: &Binary, debug_dirs: &[PathBuf]) -> Option<Binary> {
    if binary.symbol_table(false).is_some() {
        return None;
    }
    let debug_file = binary.find_debug_file(debug_dirs);
    debug_file.or_else(|| binary.mini_debug_info())
}

impl Functions {
    fn of(binary: &Arc<Binary>, debug_dirs: &[PathBuf]) -> Self {
        let mut functions = Self::default();
        functions.add(binary, false);
        functions.add(binary, true);
        if binary.symbol_table(false).is_none() {
            // A C library exports enough, and gives the same answers with a debug file as without.
            if binary.exported("pthread_mutex_lock").is_some() {
                functions.add_tail_calls(binary);
            } else if let Some(other) = other_symbols(binary, debug_dirs) {
                functions.add(&other, false);
            }
        }
        binary.release_pages();
        functions
    }

    fn add(&mut self, file: &Binary, exported: bool) {
        /// Real files have a few dozen.
        const MOST: usize = 1024;
        let Some(symbols) = file.symbol_table(exported) else {
            return;
        };
        for (_, symbol) in symbols.iter().take(MAX_SYMBOLS) {
            if symbol.is_defined
                && symbol.kind == elf::STT_FUNC
                && let Some(name) = symbols.name(&symbol)
            {
                let name = without_version(name);
                self.is_glibc |=
                    name == b"__lll_lock_wait_private" || name == b"_pthread_cleanup_push_defer";
                if let Some(purpose) = purpose_of(name)
                    && self.extents.len() < MOST
                    && !self.extents.contains(&(symbol.extent(), purpose))
                {
                    self.extents.push((symbol.extent(), purpose));
                }
            }
        }
    }

    /// Some exported functions jump to the one that waits, and so leave no frame.
    fn add_tail_calls(&mut self, binary: &Arc<Binary>) {
        for (extent, purpose) in self.extents.clone().into_iter().take(64) {
            let references = Function::at(binary, extent.start).map(|found| found.references);
            for reference in references.unwrap_or_default() {
                if let Reference::Jump(target) = reference
                    && !self
                        .extents
                        .iter()
                        .any(|(known, _)| known.contains(&target))
                    && self.extents.len() < 256
                    && let Some(callee) = Function::at(binary, target)
                    && callee.extent.start == target
                {
                    self.extents.push((callee.extent, purpose));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_known_in_each_spelling() {
        let v0 = "_RNvMNtNtNtNtCs1a_3std3sys4sync6rwlock5futexNtB2_6RwLock15write_contended";
        let legacy = "_ZN3std3sys4sync5mutex5futex5Mutex14lock_contended17h0123456789abcdefE";
        for (name, purpose) in [
            ("___pthread_mutex_lock", Some(Purpose::Mutex)),
            ("pthread_mutex_unlock", None),
            ("pthread_rwlock_timedwrlock", Some(Purpose::RwLock)),
            (v0, Some(Purpose::RustWriter)),
            (legacy, Some(Purpose::RustMutex)),
            ("_ZN4mine5Mutex14lock_contended17h0123456789abcdefE", None),
            ("__", None),
        ] {
            assert_eq!(purpose_of(name.as_bytes()), purpose, "{name}");
        }
    }

    #[test]
    fn only_glibc_retakes_a_mutex_inside_a_wait_on_a_condition() {
        let of = |operation, is_glibc| {
            let futex = Futex::new(0x1000, operation, 2);
            class(Purpose::Condition, futex, is_glibc, false)
        };
        assert!(matches!(of(Futex::WAIT, true), Class::Lock(_)));
        assert_eq!(of(Futex::WAIT_BITSET, true), Class::Other);
        assert_eq!(of(Futex::WAIT, false), Class::Other);
    }
}
