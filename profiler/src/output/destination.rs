//! One place to write to: checked before the work starts, and never left half written.

use std::{
    fmt,
    fs::{self, File, Permissions},
    io::{self, BufWriter, ErrorKind, Seek, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{MetadataExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::sudo::{SudoUser, as_user};
use crate::formats::cause;

const STDOUT_NAMES: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    Stderr,
    Path(PathBuf),
}

impl Destination {
    /// `-` is stdout. Fails if a write would, and leaves nothing behind.
    pub fn check(path: impl AsRef<Path>) -> Result<Self> {
        let this = Self::unchecked(path.as_ref());
        if let Self::Path(path) = &this {
            as_user(|| probe(path)).map_err(|it| this.explain(&it))?;
        }
        Ok(this)
    }

    pub(super) fn unchecked(path: &Path) -> Self {
        match STDOUT_NAMES.iter().any(|it| path.as_os_str() == *it) {
            true => Self::Stdout,
            // Under sudo it may be a pipe that the user could not open again.
            false if path.as_os_str() == "/dev/stderr" => Self::Stderr,
            false => Self::Path(path.to_owned()),
        }
    }

    /// A regular file is replaced at once or not at all. A reader that has gone is not an error.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match self {
            // Not through `Stdout`, which looks for line ends in everything written to it.
            Self::Stdout => to_stream(io::stdout(), fill),
            Self::Stderr => to_stream(io::stderr(), fill),
            Self::Path(path) => write_path(path, fill),
        };
        match written {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(self.explain(&error)),
            _ => Ok(()),
        }
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        let remedy = match (error.kind(), SudoUser::from_env()) {
            (ErrorKind::NotFound, _) => ". Create its folder, or choose another path",
            (ErrorKind::PermissionDenied, Some(_)) => {
                ". Files are written as the user who ran sudo: choose a path that user may write"
            }
            (ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem, _) => {
                ". Choose a path that you may write"
            }
            (ErrorKind::IsADirectory, _) => ". Give the name of a file",
            (ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _) => {
                ". Free some space, or choose another disk"
            }
            _ => "",
        };
        anyhow!("cannot write {self}: {}{remedy}", cause(error))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("to stdout"),
            Self::Stderr => f.write_str("to stderr"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

pub(super) fn buffered(
    file: &File,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 17, file);
    fill(&mut writer)?;
    writer.flush()
}

/// What is at the path now, if anything. It must be writable.
fn existing(path: &Path) -> io::Result<Option<fs::Metadata>> {
    let is_folder = || Err(rustix::io::Errno::ISDIR.into());
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => is_folder(),
        Ok(found) => {
            accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
            Ok(Some(found))
        }
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => is_folder(),
        Err(error) if error.kind() == ErrorKind::NotFound && path.file_name().is_some() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Opens nothing that exists: a FIFO would wait for its reader, and then end that reader's input.
fn probe(path: &Path) -> io::Result<()> {
    if existing(path)?.is_none() {
        let link = fs::read_link(path).map(|it| path.with_file_name("").join(it));
        fs::remove_file(create_beside(link.as_deref().unwrap_or(path))?.1)?;
    }
    Ok(())
}

fn create_beside(path: &Path) -> io::Result<(File, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(".profiler-")
        .permissions(Permissions::from_mode(0o666));
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    // Kept, since the value's own clean-up would run on a thread that has root's rights.
    Ok(builder
        .tempfile_in(folder.unwrap_or(Path::new(".")))?
        .keep()?)
}

fn to_stream(
    stream: impl AsFd,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    buffered(&File::from(stream.as_fd().try_clone_to_owned()?), fill)
}

/// An open file, and the rename that will put it in its place, if it is not there already.
struct Draft {
    file: File,
    rename: Option<(PathBuf, PathBuf)>,
}

fn open(path: &Path) -> io::Result<Draft> {
    let found = existing(path)?;
    let in_place = |file| Draft { file, rename: None };
    let is_descriptor = ["/dev/fd", "/proc"].map(|it| path.starts_with(it));
    if found.as_ref().is_some_and(|it| !it.is_file()) || is_descriptor.contains(&true) {
        let append = found.is_some_and(|it| it.is_file());
        return File::options()
            .write(true)
            .append(append)
            .open(path)
            .map(in_place);
    }
    let mut target = path.to_owned();
    if path.is_symlink() {
        // The kernel follows the link, so that its rules on links in shared folders hold.
        let file = File::options().append(true).create(true).open(path)?;
        target = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    }
    match (create_beside(&target), found) {
        (Ok((file, draft)), found) => {
            if let Some(old) = found {
                // Best effort: only root may give a file away, and some file systems have no modes.
                let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
                let _ = file.set_permissions(Permissions::from_mode(old.mode() & 0o777));
            }
            let rename = Some((draft, target));
            Ok(Draft { file, rename })
        }
        // A file that may be written, in a folder that may not.
        (Err(error), Some(_)) if error.kind() == ErrorKind::PermissionDenied => {
            File::create(path).map(in_place)
        }
        (Err(error), _) => Err(error),
    }
}

fn write_path(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let Draft { mut file, rename } = as_user(|| open(path))?;
    let filled = buffered(&file, fill);
    let Some((draft, target)) = rename else {
        return filled;
    };
    as_user(|| {
        let result = filled.and_then(|()| match fs::rename(&draft, &target) {
            // The file is a mount point, as in a container, or another user's in a sticky folder.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EPERM)) => {
                file.rewind()?;
                io::copy(&mut file, &mut File::create(&target)?)?;
                fs::remove_file(&draft)
            }
            renamed => renamed,
        });
        if result.is_err() {
            let _ = fs::remove_file(&draft);
        }
        result
    })
}
