//! Whether a file that we opened is the one that a process mapped, as it was then.

use std::{fs::File, os::unix::fs::MetadataExt};

use rustix::time::{ClockId, clock_gettime};

use super::{MappedFile, bytes::inode_generation};
use crate::sys::files::descriptor_path;

/// A device and an inode number on it.
pub type Inode = (u64, u64);

/// What `stat` says of one version of a file. Times are nanoseconds since 1970.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub inode: Inode,
    size: u64,
    modified: i128,
    changed: i128,
}

/// How we came by a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Through the process's own mapping, which keeps the inode from being reused.
    Mapping,
    Path,
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let status = file.metadata().ok()?;
        Some(Self {
            inode: (status.dev(), status.ino()),
            size: status.size(),
            modified: nanoseconds(status.mtime(), status.mtime_nsec()),
            changed: nanoseconds(status.ctime(), status.ctime_nsec()),
        })
    }

    pub fn has_size_and_date_of(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }

    /// Whether the contents may be newer than the mapping.
    pub fn is_newer_than(&self, mapped: &MappedFile, route: Route) -> bool {
        if mapped.time == 0 {
            return false;
        }
        let (monotonic, now) = (
            i128::from(crate::sys::clock::now()),
            clock_gettime(ClockId::Realtime),
        );
        let now = nanoseconds(now.tv_sec, now.tv_nsec);
        // A date in the future comes from another machine's clock, and says nothing.
        let since = now - (monotonic - i128::from(mapped.time))..=now;
        since.contains(&self.changed) && (route == Route::Path || since.contains(&self.modified))
    }
}

fn nanoseconds(seconds: i64, fraction: i64) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(fraction)
}

impl MappedFile<'_> {
    pub(super) fn inode(&self) -> Inode {
        (rustix::fs::makedev(self.major, self.minor), self.inode)
    }

    pub(super) fn is_inode_of(&self, file: &File, stamp: &Stamp, route: Route) -> bool {
        if stamp.inode != self.inode() && !self.is_layered_inode_of(file, stamp, route) {
            return false;
        }
        // Some network file systems answer with numbers of their own.
        route == Route::Mapping
            || self.generation == 0
            || inode_generation(file)
                .is_none_or(|generation| generation == 0 || generation == self.generation as u32)
    }

    /// On overlayfs, btrfs and the like, `stat` reports a made-up device, and mappings another.
    fn is_layered_inode_of(&self, file: &File, stamp: &Stamp, route: Route) -> bool {
        const OVERLAY: u32 = 0x794c_7630;
        const BTRFS: u32 = 0x9123_683e;
        const BCACHEFS: u32 = 0xca45_1a4e;
        /// Overlayfs may put the number of the layer in the bits above these.
        const INODE_BITS: u64 = (1 << 48) - 1;

        let same_number = (stamp.inode.1 ^ self.inode) & INODE_BITS == 0;
        match rustix::fs::fstatfs(file).map(|status| status.f_type as u32) {
            Ok(BTRFS | BCACHEFS) => same_number,
            // A file that was copied up keeps its old number in `stat` alone.
            Ok(OVERLAY) => same_number || route == Route::Mapping && self.is_path_of(file),
            _ => false,
        }
    }

    fn is_path_of(&self, file: &File) -> bool {
        let path = std::fs::read_link(descriptor_path(file));
        path.is_ok_and(|path| path.as_os_str().as_encoded_bytes().ends_with(self.path))
    }
}
