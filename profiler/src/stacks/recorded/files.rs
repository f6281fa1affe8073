//! Finding the very files that a recording's processes had mapped.
//!
//! A mapping may give its own build id. Otherwise the table at the end of the recording may give one
//! for its path, which perf read from whatever was at that path when it finished. With neither, only
//! the same inode of the same machine will do, unchanged since.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use linux_perf_data::PerfFile;
use rustc_hash::FxHashMap;

use super::machine::Machine;
use crate::{
    formats::input::limits::Budget,
    stacks::{
        binary::{Binary, LocalFile},
        process::RecordedCode,
    },
    sys::{procfs::Mapped, text::hex},
};

/// How many files keep their descriptors. The others are opened again when they are needed.
const MAX_DESCRIPTORS: usize = 128;

pub struct RecordedMapping {
    /// `None` for the kernel's.
    pub pid: Option<u32>,
    pub mapped: Mapped,
    /// Empty unless it was recorded with `--buildid-mmap`.
    pub build_id: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Inode {
    number: u64,
    /// Zero if it is not known.
    generation: u64,
}

impl Inode {
    fn of(mapped: &Mapped) -> Self {
        Self {
            number: mapped.inode,
            generation: mapped.generation,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    path: Vec<u8>,
    inode: Inode,
    build_id: Vec<u8>,
}

pub struct Files {
    /// The recording's table of build ids, by path.
    listed: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The one file that was mapped from each path, or `None` if there were several.
    inodes: FxHashMap<Vec<u8>, Option<Inode>>,
    open: FxHashMap<FileKey, Arc<Binary>>,
    debug_dirs: Vec<PathBuf>,
    /// Why a file was not found and what to do, by its name.
    pub causes: FxHashMap<String, String>,
}

impl Files {
    pub fn new(description: &PerfFile, debug_dirs: Vec<PathBuf>) -> Self {
        let listed = description.build_ids().unwrap_or_default().into_values();
        Self {
            listed: listed.map(|file| (file.path, file.build_id)).collect(),
            inodes: FxHashMap::default(),
            open: FxHashMap::default(),
            debug_dirs,
            causes: FxHashMap::default(),
        }
    }

    /// To be called for every mapping, before any is opened.
    pub fn preview(&mut self, mapping: &RecordedMapping, budget: &mut Budget) -> Result<()> {
        let (path, new) = (&mapping.mapped.path, Inode::of(&mapping.mapped));
        if new.number == 0 || !self.listed.contains_key(path) {
            return Ok(());
        }
        let Some(only) = self.inodes.get_mut(path) else {
            self.inodes.insert(path.clone(), Some(new));
            return budget.entry(path.len());
        };
        *only = only.and_then(|old| match (old.generation, new.generation) {
            _ if old.number != new.number => None,
            (0, _) => Some(new),
            (_, generation) => [0, old.generation].contains(&generation).then_some(old),
        });
        Ok(())
    }

    /// `time` is when it was mapped, or zero.
    pub fn open(
        &mut self,
        mapping: &RecordedMapping,
        time: u64,
        machine: &Machine,
        budget: &mut Budget,
    ) -> Result<RecordedCode> {
        let RecordedMapping { mapped, .. } = mapping;
        let memory = ["//anon", "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"];
        let is_memory = (memory.iter()).any(|prefix| mapped.path.starts_with(prefix.as_bytes()));
        match &mapped.path[..] {
            // A 32-bit process has another vDSO than the one that perf lists.
            b"[vdso]" if mapped.start >> 32 != 0 => {}
            b"[vdso]" | b"[vsyscall]" | b"[uprobes]" => return Ok(RecordedCode::Unknown),
            [b'/', ..] if !is_memory || !mapping.build_id.is_empty() => {}
            _ => return Ok(RecordedCode::Generated),
        }
        let key = FileKey {
            path: mapped.path.clone(),
            inode: Inode::of(mapped),
            build_id: mapping.build_id.clone(),
        };
        if let Some(binary) = self.open.get(&key) {
            return Ok(RecordedCode::File(Arc::clone(binary)));
        }
        budget.entry(2048 + 4 * key.path.len())?;
        let binary = self.find(mapping, time, machine).unwrap_or_else(|cause| {
            // With a build id, a debug file would later take its offsets for addresses.
            let absent = Binary::absent(&String::from_utf8_lossy(&mapped.path), Vec::new());
            self.causes.insert(absent.name().to_owned(), cause);
            absent
        });
        if self.open.len() >= MAX_DESCRIPTORS {
            binary.close_descriptor();
        }
        let binary = Arc::new(binary);
        self.open.insert(key, Arc::clone(&binary));
        Ok(RecordedCode::File(binary))
    }

    fn find(
        &self,
        mapping: &RecordedMapping,
        time: u64,
        machine: &Machine,
    ) -> Result<Binary, String> {
        let (mapped, path) = (&mapping.mapped, &mapping.mapped.path[..]);
        let of_build = |id: &[u8]| {
            let vdso = (path == b"[vdso]").then(Binary::own_vdso);
            let found = vdso.filter(|vdso| vdso.is_build(id));
            let found = found.or_else(|| Binary::of_build(path, id, &self.debug_dirs));
            found.ok_or_else(|| {
                format!(
                    "No file with its build id, {}, is at its path or in ~/.debug. Put it in a \
                     folder for --debug-dir, or unpack the result of `perf archive` in ~/.debug.",
                    hex(id)
                )
            })
        };
        if !mapping.build_id.is_empty() {
            return of_build(&mapping.build_id);
        }
        let listed = self.listed.get(path).filter(|id| !id.is_empty());
        if path == b"[vdso]" && listed.is_none() && machine.is_this_boot {
            return Ok(Binary::own_vdso());
        }
        let local = machine.is_this_host.then(|| LocalFile::at(mapped));
        let local = local.flatten();
        if let Some(local) = &local
            && local.is_mapped_inode
            && local.modified <= machine.latest_date_of(time)
            && let location = Path::new(OsStr::from_bytes(path))
            && let Some(binary) = Binary::recorded_as(path, location, &self.debug_dirs)
            && listed.is_none_or(|id| binary.is_build(id))
        {
            return Ok(binary);
        }
        let was_replaced = local.is_some_and(|local| {
            local.is_on_mapped_device && !local.is_mapped_inode && local.created < machine.written
        });
        match listed {
            None => Err(
                "perf recorded no build id for it, and it is not here as it was then. \
                 Record with `perf record --buildid-mmap`."
                    .into(),
            ),
            Some(_) if was_replaced || self.inodes.get(path) == Some(&None) => Err(
                "More than one file had its path while perf recorded, so its build id may be \
                 another's. Record with `perf record --buildid-mmap`."
                    .into(),
            ),
            Some(id) => of_build(id),
        }
    }
}
