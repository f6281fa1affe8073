//! The files that processes have mapped: opening each once, and closing it in the end.

use std::{
    collections::VecDeque,
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::{
    Binary, Origin, Root, Shortage,
    bytes::{self, Bytes},
    identity::{Inode, Route, Stamp, undeleted},
    open_regular, path_from,
    root::RootId,
};
use crate::sys::{files::is_out_of_descriptors, procfs::Mapped};

/// How many files that nobody maps stay open, in case they are run again.
const MAX_IDLE: usize = 256;
/// For how many calls of `trim` they stay, unless they are in the way.
const IDLE_TRIMS: u64 = 30;
/// For how many calls of `trim` a dead process's root is kept, for records still on their way.
const EXITED_TRIMS: u64 = 2;
/// How many processes' roots are remembered, in case their exits go unreported.
const MAX_PROCESSES: usize = 1 << 16;

struct Entry {
    binary: Arc<Binary>,
    /// The inode's generation, as mapping records give it. Zero if unknown.
    generation: u64,
    /// The last call of `trim` at which it was in use.
    used: u64,
}

/// The root of a process, where it is not ours.
struct View {
    root: Arc<Root>,
    exited: Option<u64>,
}

pub struct Binaries {
    open: FxHashMap<Inode, Entry>,
    /// Files with no contents, kept so that each has one id however often it is mapped.
    unreadable: FxHashMap<(Inode, PathBuf), Arc<Binary>>,
    /// The binaries that hold a descriptor, oldest first.
    holding: VecDeque<Weak<Binary>>,
    max_descriptors: usize,
    own_root: Option<RootId>,
    roots: FxHashMap<RootId, Weak<Root>>,
    views: FxHashMap<u32, View>,
    debug_dirs: Arc<[PathBuf]>,
    vdso: Option<Arc<Binary>>,
    trims: u64,
}

impl Binaries {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            open: FxHashMap::default(),
            unreadable: FxHashMap::default(),
            holding: VecDeque::new(),
            max_descriptors: (limit / 4).min(4096) as usize,
            own_root: RootId::of("/"),
            roots: FxHashMap::default(),
            views: FxHashMap::default(),
            debug_dirs: Arc::default(),
            vdso: None,
            trims: 0,
        }
    }

    /// More places for [`Binary::debug_frame`] to look.
    pub fn with_debug_dirs(mut self, debug_dirs: &[PathBuf]) -> Self {
        self.debug_dirs = debug_dirs.into();
        self
    }

    /// The file behind a mapping. If it cannot be had, a binary with no contents.
    /// `time` is when it was mapped, on the monotonic clock, or zero if that is not known.
    pub fn open(&mut self, pid: u32, mapped: &Mapped, time: u64) -> Arc<Binary> {
        let root = self.root_of(pid, mapped.tid);
        if let Some(binary) = self.known(Inode::of(mapped), mapped, time) {
            return binary;
        }
        let origin = Origin {
            path: path_from(undeleted(&mapped.path)).into(),
            root,
            debug_dirs: Arc::clone(&self.debug_dirs),
        };
        if let Some((file, stamp)) = find(mapped, time, origin.root.as_deref()) {
            if let Some(binary) = self.known(stamp.inode, mapped, time) {
                return binary;
            }
            let binary = Binary::from_file(origin.clone(), file);
            if binary.stamp == Some(stamp) {
                return self.keep(binary, stamp.inode, mapped.generation);
            }
        }
        let entry = self
            .unreadable
            .entry((Inode::of(mapped), origin.path.clone()));
        Arc::clone(entry.or_insert_with(|| {
            let shortage = if Bytes::is_out_of_mappings() {
                Some(Shortage::Mappings)
            } else {
                is_out_of_descriptors().then_some(Shortage::Descriptors)
            };
            Arc::new(Binary {
                shortage,
                ..Binary::new(origin, None)
            })
        }))
    }

    fn known(&mut self, inode: Inode, mapped: &Mapped, time: u64) -> Option<Arc<Binary>> {
        let entry = self.open.get_mut(&inode)?;
        let generations = [entry.generation, mapped.generation];
        let same = generations.contains(&0) || entry.generation == mapped.generation;
        // A record may arrive after we have opened a later version of its file.
        let too_new = entry.binary.stamp?.is_newer_than(time, Route::Mapping);
        (same && !too_new && entry.binary.is_intact()).then(|| {
            entry.used = self.trims;
            Arc::clone(&entry.binary)
        })
    }

    fn keep(&mut self, binary: Binary, inode: Inode, generation: u64) -> Arc<Binary> {
        let binary = Arc::new(binary);
        binary.release_pages();
        self.holding.push_back(Arc::downgrade(&binary));
        if self.holding.len() > self.max_descriptors
            && let Some(oldest) = self.holding.pop_front().and_then(|weak| weak.upgrade())
        {
            oldest.close_descriptor();
        }
        let entry = Entry {
            binary: Arc::clone(&binary),
            generation,
            used: self.trims,
        };
        self.open.insert(inode, entry);
        binary
    }

    /// The process's root as it is now, or else as we last saw it. `None` is our own.
    fn root_of(&mut self, pid: u32, tid: u32) -> Option<Arc<Root>> {
        let path = format!("/proc/{tid}/root");
        let Some(id) = RootId::of(&path) else {
            return self.views.get(&pid).map(|view| Arc::clone(&view.root));
        };
        if Some(id) == self.own_root {
            self.views.remove(&pid);
            return None;
        }
        let root = match self.roots.get(&id).and_then(Weak::upgrade) {
            Some(root) => root,
            None if self.roots.len() < self.max_descriptors => Arc::new(Root::at(&path)?),
            None => return None,
        };
        self.roots.insert(id, Arc::downgrade(&root));
        self.set_view(pid, Arc::clone(&root));
        Some(root)
    }

    fn set_view(&mut self, pid: u32, root: Arc<Root>) {
        if self.views.len() >= MAX_PROCESSES {
            self.views.clear();
        }
        self.views.insert(pid, View { root, exited: None });
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        if let Some(view) = self.views.get(&parent) {
            self.set_view(child, Arc::clone(&view.root));
        }
    }

    pub fn exited(&mut self, pid: u32) {
        if let Some(view) = self.views.get_mut(&pid) {
            view.exited = Some(self.trims);
        }
    }

    /// The vDSO of 64-bit processes.
    pub fn vdso(&mut self) -> Arc<Binary> {
        let read = || Binary::from_bytes(super::VDSO, bytes::vdso().unwrap_or_default());
        Arc::clone(self.vdso.get_or_insert_with(|| Arc::new(read())))
    }

    /// Closes the files that nobody has held for a while. To be called a few times a second.
    pub fn trim(&mut self) {
        self.trims += 1;
        let now = self.trims;
        let mut idle = Vec::new();
        self.open.retain(|_, entry| {
            Arc::strong_count(&entry.binary) > 1 || !entry.binary.is_in_the_way()
        });
        for (inode, entry) in &mut self.open {
            if Arc::strong_count(&entry.binary) > 1 {
                entry.used = now;
            } else {
                idle.push((now - entry.used, *inode));
            }
        }
        idle.sort_unstable();
        for (rank, (age, inode)) in idle.into_iter().enumerate() {
            if rank >= MAX_IDLE || age > IDLE_TRIMS {
                self.open.remove(&inode);
            }
        }
        self.unreadable
            .retain(|_, binary| Arc::strong_count(binary) > 1);
        self.holding.retain(|weak| weak.strong_count() > 0);
        let is_recent = |exited| now - exited <= EXITED_TRIMS;
        self.views
            .retain(|_, view| view.exited.is_none_or(is_recent));
        self.roots.retain(|_, root| root.strong_count() > 0);
    }
}

/// Tries each way to the mapped file, the surest first.
fn find(mapped: &Mapped, time: u64, root: Option<&Root>) -> Option<(File, Stamp)> {
    let check = |file: Option<File>, route| {
        let file = file?;
        let stamp = Stamp::of(&file)?;
        let right = stamp.is_inode_of(mapped, &file, route) && !stamp.is_newer_than(time, route);
        right.then_some((file, stamp))
    };
    let in_proc = |name: &str| open_regular(Path::new(&format!("/proc/{}/{name}", mapped.tid)));
    let range = format!("map_files/{:x}-{:x}", mapped.start, mapped.end);
    let path = path_from(&mapped.path);
    check(in_proc(&range), Route::Mapping)
        // Unlike `map_files`, this needs no capability, and no exact range.
        .or_else(|| check(in_proc("exe"), Route::Program))
        .or_else(|| check(root?.open(path), Route::Path))
        .or_else(|| check(open_regular(path), Route::Path))
}
