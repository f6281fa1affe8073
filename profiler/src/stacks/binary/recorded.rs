//! The files of a recording that was made earlier, and perhaps elsewhere.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    Binary, Origin, bytes,
    identity::{Route, Stamp, undeleted},
    listing, open_regular, path_from,
};
use crate::sys::{procfs::Mapped, text::hex};

/// perf keeps no more of a build id, and older versions pad a shorter one with zeros.
const RECORDED_ID_BYTES: usize = 20;

/// Where `perf record` keeps a copy of each file that it sampled.
pub fn perf_cache() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".debug"))
}

/// The folder for a build in a cache of perf's, from its top.
pub fn cached_build(id: &[u8]) -> PathBuf {
    let (first, rest) = id.split_at(id.len().min(1));
    format!(".build-id/{}/{}", hex(first), hex(rest)).into()
}

/// What is now at the path of a mapping that was recorded on this machine.
pub struct LocalFile {
    /// It is the inode that was mapped.
    pub is_mapped_inode: bool,
    pub is_on_mapped_device: bool,
    pub created: SystemTime,
    /// The time of its last change of any kind would not do: perf links it into its cache.
    pub modified: SystemTime,
}

impl LocalFile {
    pub fn at(mapped: &Mapped) -> Option<Self> {
        let file = open_regular(path_from(&mapped.path))?;
        let status = file.metadata().ok()?;
        let modified = status.modified().ok()?;
        Some(Self {
            is_mapped_inode: Stamp::of(&file)?.is_inode_of(mapped, &file, Route::Path),
            is_on_mapped_device: status.dev() == rustix::fs::makedev(mapped.major, mapped.minor),
            created: status.created().unwrap_or(modified),
            modified,
        })
    }
}

impl Binary {
    /// The file at `location`, under the name that it had when it was recorded.
    pub fn recorded_as(path: &[u8], location: &Path, debug_dirs: &[PathBuf]) -> Option<Self> {
        let origin = Origin {
            path: location.into(),
            debug_dirs: debug_dirs.into(),
            ..Origin::default()
        };
        let mut binary = Self::from_file(origin, open_regular(location)?);
        binary.path = String::from_utf8_lossy(undeleted(path)).into_owned();
        // A debug file has the same build id, but neither the code nor its place in the file.
        let has = |name| (binary.raw_section(name)).is_some_and(|section| section.size > 0);
        let has_code = has(".text") || !has(".symtab") && !has(".debug_info");
        (has_code && binary.data().is_some()).then_some(binary)
    }

    /// The program or library with this build id: where it was, in a cache of perf's, or in a folder.
    pub fn of_build(path: &[u8], id: &[u8], debug_dirs: &[PathBuf]) -> Option<Self> {
        let original = path_from(undeleted(path));
        let below = original.strip_prefix("/").unwrap_or(original);
        let name = Path::new(original.file_name().unwrap_or_default());
        let cached = cached_build(id);
        let names = [
            &cached.join("elf"),
            &cached.join("vdso"),
            &cached,
            &Path::new(&hex(id)).join("executable"),
            below,
            name,
        ];
        let named = debug_dirs
            .iter()
            .flat_map(|dir| names.map(|name| dir.join(name)));
        let listed = debug_dirs.iter().flat_map(|dir| listing::files_in(dir, id));
        let locations = [original.to_owned()].into_iter().chain(named).chain(listed);
        locations
            .filter_map(|location| Self::recorded_as(path, &location, debug_dirs))
            .find(|binary| binary.is_build(id))
    }

    /// The vDSO of the kernel that runs now.
    pub fn own_vdso() -> Self {
        Self::from_bytes(super::VDSO, bytes::vdso().unwrap_or_default())
    }

    pub fn is_build(&self, recorded: &[u8]) -> bool {
        let padded = |id: &[u8]| -> [u8; RECORDED_ID_BYTES] {
            std::array::from_fn(|at| id.get(at).copied().unwrap_or(0))
        };
        !self.build_id().is_empty() && padded(self.build_id()) == padded(recorded)
    }
}
