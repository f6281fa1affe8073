//! Whether a file that we opened is the one that a process mapped, as it was then.

use std::{fs::File, os::unix::fs::MetadataExt};

use rustix::time::{ClockId, clock_gettime};

use super::bytes::inode_generation;
use crate::sys::{files::descriptor_path, procfs::Mapped};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    pub fn of(mapped: &Mapped) -> Self {
        Self {
            device: rustix::fs::makedev(mapped.major, mapped.minor),
            number: mapped.inode,
        }
    }
}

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
    /// Through the process's link to its program, which may be another file than the one mapped.
    Program,
    Path,
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let status = file.metadata().ok()?;
        Some(Self {
            inode: Inode {
                device: status.dev(),
                number: status.ino(),
            },
            size: status.size(),
            modified: nanoseconds(status.mtime(), status.mtime_nsec()),
            changed: nanoseconds(status.ctime(), status.ctime_nsec()),
        })
    }

    pub fn has_size_and_date_of(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }

    /// Whether the contents may be newer than a mapping made at this monotonic time.
    pub fn is_newer_than(&self, time: u64, route: Route) -> bool {
        if time == 0 {
            return false;
        }
        let (monotonic, now) = (
            i128::from(crate::sys::clock::now()),
            clock_gettime(ClockId::Realtime),
        );
        let now = nanoseconds(now.tv_sec, now.tv_nsec);
        // A date in the future comes from another machine's clock, and says nothing.
        let since = now - (monotonic - i128::from(time))..=now;
        since.contains(&self.changed) && (route == Route::Path || since.contains(&self.modified))
    }

    /// Whether `file`, of which this is the stamp, is the mapped inode.
    pub fn is_inode_of(&self, mapped: &Mapped, file: &File, route: Route) -> bool {
        if self.inode != Inode::of(mapped) && !self.is_layered_inode_of(mapped, file, route) {
            return false;
        }
        // Some network file systems answer with numbers of their own.
        route != Route::Path
            || mapped.generation == 0
            || inode_generation(file)
                .is_none_or(|generation| generation == 0 || generation == mapped.generation as u32)
    }

    /// On overlayfs, btrfs and the like, `stat` reports a made-up device, and mappings another.
    fn is_layered_inode_of(&self, mapped: &Mapped, file: &File, route: Route) -> bool {
        const OVERLAY: u32 = 0x794c_7630;
        const BTRFS: u32 = 0x9123_683e;
        const BCACHEFS: u32 = 0xca45_1a4e;
        /// Overlayfs may put the number of the layer in the bits above these.
        const INODE_BITS: u64 = (1 << 48) - 1;

        let same_number = (self.inode.number ^ mapped.inode) & INODE_BITS == 0;
        let has_path = || has_path(file, &mapped.path);
        // Numbers repeat between subvolumes and between layers, so a library may have its program's.
        if route == Route::Program && !has_path() {
            return false;
        }
        match rustix::fs::fstatfs(file).map(|status| status.f_type as u32) {
            Ok(BTRFS | BCACHEFS) => same_number,
            // A file that was copied up keeps its old number in `stat` alone.
            Ok(OVERLAY) => same_number || route != Route::Path && has_path(),
            _ => false,
        }
    }
}

fn has_path(file: &File, path: &[u8]) -> bool {
    let real = std::fs::read_link(descriptor_path(file));
    real.is_ok_and(|real| undeleted(real.as_os_str().as_encoded_bytes()).ends_with(undeleted(path)))
}

/// A path from the kernel, without the remark that it adds for a file that has been deleted.
pub fn undeleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

fn nanoseconds(seconds: i64, fraction: i64) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(fraction)
}
