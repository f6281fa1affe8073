//! A process's view of the file system, and opening files there without ever blocking.

use std::{
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags},
    io::Errno,
};

use crate::sys::files::descriptor_path;

/// Finds a file without opening it: opening a FIFO blocks, and opening a device acts on it.
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// Each folder on the way takes a descriptor.
const MAX_DEPTH: usize = 128;

/// A root directory, held open so that it outlives its processes.
pub struct Root(OwnedFd);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RootId {
    mount: u64,
    inode: u64,
}

impl RootId {
    pub fn mount(self) -> u64 {
        self.mount
    }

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
            // Some sandboxes filter the call out, as systemd's does.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => self.walk(path, flags),
            result => result.ok(),
        }
    }

    /// Does what `RESOLVE_IN_ROOT` does, a name at a time. The kernel follows no link and no `..`.
    fn walk(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        let names_of = |path: &[u8]| -> Vec<Vec<u8>> {
            path.rsplit(|&byte| byte == b'/').map(Vec::from).collect()
        };
        let kind = |file: &OwnedFd| Some(FileType::from_raw_mode(fs::fstat(file).ok()?.st_mode));
        let mut names_left = names_of(path.as_os_str().as_bytes());
        let (mut opened, mut links) = (vec![self.0.try_clone().ok()?], 0);
        while let Some(name) = names_left.pop() {
            let folder = opened.last()?;
            if kind(folder)? != FileType::Directory || opened.len() > MAX_DEPTH {
                return None;
            }
            match &name[..] {
                b"" | b"." => continue,
                b".." => {
                    opened.truncate((opened.len() - 1).max(1));
                    continue;
                }
                _ => {}
            }
            let next = fs::openat(folder, name, LOCATE | OFlags::NOFOLLOW, Mode::empty()).ok()?;
            let follows = !names_left.is_empty() || !flags.contains(OFlags::NOFOLLOW);
            if kind(&next)? != FileType::Symlink || !follows {
                opened.push(next);
                continue;
            }
            links += 1;
            let target = fs::readlinkat(&next, "", Vec::new()).ok()?;
            if links > MAX_LINKS {
                return None;
            }
            if target.as_bytes().starts_with(b"/") {
                opened.truncate(1);
            }
            names_left.extend(names_of(target.as_bytes()));
        }
        let wants_folder = flags.contains(OFlags::DIRECTORY);
        opened
            .pop()
            .filter(|last| !wants_folder || kind(last) == Some(FileType::Directory))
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use proptest::{prelude::*, test_runner::TestRunner};

    use super::*;

    /// The kernel's own `RESOLVE_IN_ROOT` is the oracle.
    #[test]
    fn without_openat2_no_path_leaves_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("root");
        std::fs::create_dir_all(inside.join("d/d")).unwrap();
        for file in ["../f", "f", "d/f"] {
            std::fs::write(inside.join(file), file).unwrap();
        }
        let host = outside.path().join("f");
        for folder in [&inside, &inside.join("d")] {
            let links = [("a", "/d"), ("b", "../.."), ("c", "/f"), ("e", "e")];
            for (name, target) in links.into_iter().chain([("h", host.to_str().unwrap())]) {
                symlink(target, folder.join(name)).unwrap();
            }
        }
        let root = Root::at(inside.to_str().unwrap()).unwrap();
        assert!(root.walk(Path::new("/h"), LOCATE).is_none());

        let inode = |file: Option<OwnedFd>| file.map(|file| fs::fstat(file).unwrap().st_ino);
        let flags =
            prop::sample::select(vec![OFlags::empty(), OFlags::NOFOLLOW, OFlags::DIRECTORY]);
        let paths = r"/?((a|b|d|\.|\.\.|f)/){0,4}(a|b|c|d|e|f|h|\.\.)";
        let result =
            TestRunner::new(crate::testing::seeded(512)).run(&(paths, flags), |(path, flags)| {
                let flags = flags | LOCATE;
                let expected = loop {
                    // A rename or a mount anywhere on the machine makes the kernel give up.
                    match fs::openat2(&root, &path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
                        Err(Errno::AGAIN) => {}
                        result => break result.ok(),
                    }
                };
                prop_assert_eq!(inode(root.walk(Path::new(&path), flags)), inode(expected));
                Ok(())
            });
        result.unwrap();
    }
}
