//! Opening the file that was mapped, and no other.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread::sleep,
    time::Duration,
};

use rustix::{
    fs::{major, minor},
    time::{ClockId, clock_gettime},
};
use tempfile::TempDir;

use super::{Binaries, Binary};
use crate::sys::procfs::Mapped;

struct Record {
    mapped: Mapped,
    time: u64,
}

impl Binaries {
    fn open_record(&mut self, record: &Record) -> Arc<Binary> {
        self.open(0, &record.mapped, record.time)
    }
}

/// A record of this file being mapped now, by a process that is gone when we look.
fn mapped(path: &Path) -> Record {
    let status = fs::metadata(path).unwrap();
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
    let mapped = Mapped {
        major: major(status.dev()),
        minor: minor(status.dev()),
        inode: status.ino(),
        path: path.as_os_str().as_encoded_bytes().to_vec(),
        ..Mapped::default()
    };
    Record {
        mapped,
        time: now.as_nanos() as u64,
    }
}

fn copy_of(program: &str) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("program");
    fs::copy(program, &path).unwrap();
    (folder, path)
}

fn is_copy_of(binary: &Binary, program: &str) -> bool {
    binary.data() == Some(&fs::read(program).unwrap()[..])
}

/// File times come from a clock that ticks a hundred times a second or more.
fn let_the_clock_tick() {
    sleep(Duration::from_millis(25));
}

#[test]
fn a_file_is_opened_once_and_outlives_its_name() {
    let (_folder, path) = copy_of("/bin/ls");
    let (mut binaries, record) = (Binaries::new(), mapped(&path));
    let binary = binaries.open_record(&record);
    let_the_clock_tick();
    fs::remove_file(&path).unwrap();
    assert!(Arc::ptr_eq(&binary, &binaries.open_record(&record)));
    assert!(binary.is_intact() && is_copy_of(&binary, "/bin/ls"));
}

#[test]
fn a_file_overwritten_between_two_runs_is_two_binaries() {
    let (_folder, path) = copy_of("/bin/ls");
    let (mut binaries, first) = (Binaries::new(), mapped(&path));
    let old = binaries.open_record(&first);
    let_the_clock_tick();
    fs::copy("/bin/cat", &path).unwrap();
    let new = binaries.open_record(&mapped(&path));
    assert!(new.id() != old.id() && !old.is_intact() && is_copy_of(&new, "/bin/cat"));
    // A record of the first run that arrives late gets neither.
    assert!(binaries.open_record(&first).data().is_none());
}

#[test]
fn a_file_replaced_before_we_look_is_not_taken_for_the_mapped_one() {
    for is_in_place in [true, false] {
        let (_folder, path) = copy_of("/bin/ls");
        let record = mapped(&path);
        let_the_clock_tick();
        if !is_in_place {
            fs::remove_file(&path).unwrap();
        }
        fs::copy("/bin/cat", &path).unwrap();
        let mut binaries = Binaries::new();
        let binary = binaries.open_record(&record);
        assert!(binary.data().is_none());
        assert_eq!(binary.id(), binaries.open_record(&record).id());
    }
}

#[test]
fn a_fifo_is_never_opened() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("fifo");
    assert!(
        Command::new("mkfifo")
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    assert!(Binaries::new().open_record(&mapped(&path)).data().is_none());
}

#[test]
fn a_truncated_file_reads_as_zeros() {
    let (_folder, path) = copy_of("/bin/ls");
    let binary = Binary::from_path(&path);
    fs::write(&path, "").unwrap();
    assert!(binary.data().unwrap().iter().all(|&byte| byte == 0));
    assert!(!binary.is_intact());
}

#[test]
fn a_file_that_nobody_holds_is_closed_in_time() {
    let mut binaries = Binaries::new();
    let held = binaries.open_record(&mapped(Path::new("/bin/ls")));
    let idle = Arc::downgrade(&binaries.open_record(&mapped(Path::new("/bin/cat"))));
    binaries.trim();
    assert!(idle.upgrade().is_some());
    (0..60).for_each(|_| binaries.trim());
    assert!(idle.upgrade().is_none());
    assert_eq!(
        held.id(),
        binaries.open_record(&mapped(Path::new("/bin/ls"))).id()
    );
}

#[test]
fn the_kernels_own_files_are_not_opened() {
    let path = Path::new("/sys/devices/system/cpu/online");
    assert!(fs::metadata(path).unwrap().len() > 0);
    assert!(super::open_regular(path).is_none());
}
