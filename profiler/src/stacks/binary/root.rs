//! A process's view of the file system, and opening files there without ever blocking.

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags},
    io::Errno,
};

use crate::sys::files::descriptor_path;

/// Finds a file without opening it: opening a FIFO blocks, and opening a device acts on it.
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A root directory, held open so that it outlives its processes.
pub struct Root(OwnedFd);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RootId {
    mount: u64,
    inode: u64,
}

impl RootId {
    pub fn of(path: &str) -> Option<Self> {
        let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
        let status = fs::statx(fs::CWD, path, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
        Some(Self {
            mount: status.stx_mnt_id,
            inode: status.stx_ino,
        })
    }
}

impl Root {
    /// The directory at this path, such as `/proc/PID/root`.
    pub fn at(path: &str) -> Option<Self> {
        let flags = LOCATE | OFlags::DIRECTORY;
        fs::open(path, flags, Mode::empty()).ok().map(Self)
    }

    pub fn is_at(&self, path: &str) -> bool {
        let inode = |status: fs::Stat| (status.st_dev, status.st_ino);
        fs::fstat(&self.0).map(inode) == fs::stat(path).map(inode)
    }

    /// Whether anything is at this path.
    pub fn has(&self, path: &Path) -> bool {
        self.locate(path, OFlags::empty()).is_some()
    }

    /// A directory below this one, as a root of its own.
    pub fn directory(&self, path: &Path) -> Option<Self> {
        self.locate(path, OFlags::DIRECTORY).map(Self)
    }

    /// The regular file at this path. Symbolic links cannot lead out of the root.
    pub fn open(&self, path: &Path) -> Option<File> {
        open_located(self.locate(path, OFlags::empty())?)
    }

    /// The regular file at this path, which is not itself a symbolic link.
    pub fn open_no_link(&self, path: &Path) -> Option<File> {
        open_located(self.locate(path, OFlags::NOFOLLOW)?)
    }

    fn locate(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        let (flags, mode) = (flags | LOCATE, Mode::empty());
        match fs::openat2(&self.0, path, flags, mode, ResolveFlags::IN_ROOT) {
            // Some sandboxes filter the call out. Callers check what they get in any case.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {
                fs::openat(&self.0, path.strip_prefix("/").unwrap_or(path), flags, mode).ok()
            }
            result => result.ok(),
        }
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The regular file at this path in our own view.
pub fn open_regular(path: &Path) -> Option<File> {
    open_located(fs::open(path, LOCATE, Mode::empty()).ok()?)
}

fn open_located(located: OwnedFd) -> Option<File> {
    let status = fs::fstat(&located).ok()?;
    // Files such as /proc/kmsg look regular and block, but they have no size.
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile || status.st_size == 0 {
        return None;
    }
    if status.st_blocks == 0 && is_the_kernels(&located) {
        return None;
    }
    // Without NONBLOCK, a lease on the file would hold us up.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let opened = fs::open(descriptor_path(&located), flags, Mode::empty());
    opened.ok().map(File::from)
}

/// Reading such a file can act on a device, and a target's debug link may name any path.
#[allow(
    clippy::unnecessary_cast,
    reason = "the types differ between C libraries"
)]
fn is_the_kernels(located: &OwnedFd) -> bool {
    let kinds = [
        libc::SYSFS_MAGIC,
        libc::PROC_SUPER_MAGIC,
        libc::DEBUGFS_MAGIC,
        libc::TRACEFS_MAGIC,
    ];
    fs::fstatfs(located).is_ok_and(|status| {
        kinds
            .map(|kind| kind as u64)
            .contains(&(status.f_type as u64))
    })
}
