//! One place to write to: checked before the work starts, and never left half written.

use std::{
    fmt,
    fs::{self, File, Permissions},
    io::{self, BufWriter, ErrorKind, Seek, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use rustix::fs::{Access, AtFlags, CWD, accessat, linkat};

use crate::sys::{
    files::descriptor_path,
    stream::{self, Stream},
    text::cause,
    users::{SudoUser, as_user},
};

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
            as_user(|| probe(path)).map_err(|error| this.explain(&error))?;
        }
        Ok(this)
    }

    pub(super) fn unchecked(path: &Path) -> Self {
        match STDOUT_NAMES.iter().any(|name| path.as_os_str() == *name) {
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
            (ErrorKind::FileTooLarge, _) => ". Raise `ulimit -f`",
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
    let mut writer = BufWriter::with_capacity(1 << 17, Stream::new(file.as_fd()));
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
        let link = fs::read_link(path).map(|target| path.with_file_name("").join(target));
        let (_, name) = create_beside(link.as_deref().unwrap_or(path))?;
        name.map(fs::remove_file).transpose()?;
    }
    Ok(())
}

/// Where the file system allows, it has no name, so nothing is left if we are killed.
fn create_beside(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let mut options = File::options();
    options.read(true).write(true);
    let mut unnamed = options.clone();
    match unnamed.custom_flags(libc::O_TMPFILE).open(folder_of(path)) {
        // Naming it later needs /proc.
        Ok(file) if descriptor_path(&file).exists() => Ok((file, None)),
        _ => name_beside(path, |name| options.create_new(true).open(name))
            .map(|(file, name)| (file, Some(name))),
    }
}

/// Has `make` put a file at an unused name.
fn name_beside<T>(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    let made = builder.prefix(".profiler-").make_in(folder_of(path), make);
    // Kept, since the value's own clean-up would run on a thread that has root's rights.
    Ok(made?.keep()?)
}

fn folder_of(path: &Path) -> &Path {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    folder.unwrap_or(Path::new("."))
}

fn to_stream(
    stream: impl AsFd,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    buffered(&File::from(stream.as_fd().try_clone_to_owned()?), fill)
}

/// An open file and, unless it is in its place already, its name for now and that place.
struct Draft {
    file: File,
    rename: Option<(Option<PathBuf>, PathBuf)>,
}

fn open(path: &Path) -> io::Result<Draft> {
    let found = existing(path)?;
    let in_place = |file| Draft { file, rename: None };
    let is_descriptor = ["/dev/fd", "/proc"].map(|folder| path.starts_with(folder));
    if found.as_ref().is_some_and(|file| !file.is_file()) || is_descriptor.contains(&true) {
        let append = found.is_some_and(|file| file.is_file());
        return stream::open(path, append).map(in_place);
    }
    let mut target = path.to_owned();
    if path.is_symlink() {
        // The kernel follows the link, so that its rules on links in shared folders hold.
        let file = File::options().append(true).create(true).open(path)?;
        target = fs::read_link(descriptor_path(&file))?;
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
        let link = |name: &Path| {
            let open = descriptor_path(&file);
            Ok(linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let draft = match draft {
            Some(name) => name,
            None if filled.is_err() => return filled,
            None => name_beside(&target, link)?.1,
        };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_never_ends_leaves_the_folder_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("flame.svg");
        let files = || fs::read_dir(&folder).unwrap().count();
        fs::write(&path, "old").unwrap();
        let written = Destination::check(&path).unwrap().write(|to| {
            to.write_all(b"new")?;
            to.flush()?;
            assert_eq!((files(), &*fs::read_to_string(&path)?), (1, "old"));
            Ok(())
        });
        written.unwrap();
        assert_eq!((files(), &*fs::read_to_string(&path).unwrap()), (1, "new"));
    }
}
