//! The files in a `--debug-dir` and their build ids, read once for all the binaries that ask.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use super::Binary;

/// How many of a folder's files are tried whatever their names.
const MAX_LISTED: usize = 256;
/// A file that is overwritten leaves its folder's date as it was, so a listing also expires.
const MAX_AGE: Duration = Duration::from_secs(10);

static LISTINGS: Mutex<BTreeMap<PathBuf, Listing>> = Mutex::new(BTreeMap::new());

struct Listing {
    taken: Instant,
    folder_modified: SystemTime,
    files: Vec<ListedFile>,
}

struct ListedFile {
    path: PathBuf,
    build_id: Vec<u8>,
}

/// The ELF files in the folder that have this build id, or all of them if it is empty.
pub fn files_in(folder: &Path, build_id: &[u8]) -> Vec<PathBuf> {
    let Ok(folder_modified) = fs::metadata(folder).and_then(|status| status.modified()) else {
        return Vec::new();
    };
    let mut listings = LISTINGS.lock().unwrap_or_else(PoisonError::into_inner);
    listings.retain(|path, listing| {
        listing.taken.elapsed() < MAX_AGE
            && (path != folder || listing.folder_modified == folder_modified)
    });
    let listing = listings
        .entry(folder.to_owned())
        .or_insert_with(|| Listing {
            taken: Instant::now(),
            folder_modified,
            files: list(folder),
        });
    let files = listing.files.iter();
    let files = files.filter(|file| build_id.is_empty() || file.build_id == build_id);
    files.map(|file| file.path.clone()).collect()
}

fn list(folder: &Path) -> Vec<ListedFile> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let read = |entry: fs::DirEntry| {
        let binary = Binary::from_path(entry.path());
        binary.data().map(|_| ListedFile {
            path: entry.path(),
            build_id: binary.build_id().to_vec(),
        })
    };
    entries.take(MAX_LISTED).filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_listed_again_only_when_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let date = |seconds| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            fs::File::open(&folder).unwrap().set_modified(time).unwrap();
        };
        let id = Binary::from_path("/bin/ls").build_id().to_vec();
        fs::copy("/bin/cat", folder.path().join("cat")).unwrap();
        date(1);
        let began = Instant::now();
        assert!(files_in(folder.path(), &id).is_empty());
        fs::copy("/bin/ls", folder.path().join("ls")).unwrap();
        date(1);
        assert!(files_in(folder.path(), &id).is_empty() || began.elapsed() >= MAX_AGE);
        date(2);
        assert_eq!(files_in(folder.path(), &id), [folder.path().join("ls")]);
    }
}
