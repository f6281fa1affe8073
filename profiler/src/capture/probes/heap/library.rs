//! The library that launched programs preload: its file, and the environment that names it.
//!
//! The file is kept, as a cache. A program may outlive us, and its loader would complain at each
//! later exec if the file had gone.

use std::{
    env,
    ffi::OsString,
    fs::{self, DirBuilder, Permissions},
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use profiler_common::heap::cookie;
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::{
    capture::probes::{symbols::file_offset, uprobes::Probe},
    stacks::{binary::Binary, pipeline::LIBRARY_PREFIX},
};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap.so"));

/// Every user can read there, and only root can put a file in its place.
const ROOTS_FOLDER: &str = "/var/cache/profiler";

pub struct Library {
    pub file: Binary,
    pub probe: Probe,
}

impl Library {
    /// One that samples once in `distance` bytes.
    pub fn install(distance: u64) -> Result<Self> {
        let bytes = with_distance(distance).context("the embedded library is damaged")?;
        let name = format!(
            "{LIBRARY_PREFIX}{:08x}-{distance}.so",
            crc32fast::hash(LIBRARY)
        );
        let own_cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let own_cache = own_cache.or_else(|| Some(env::home_dir()?.join(".cache")));
        let own_cache = own_cache.map(|cache| cache.join("profiler"));
        let mut failures = Vec::new();
        for folder in [Some(ROOTS_FOLDER.into()), own_cache].into_iter().flatten() {
            match keep(&folder, &name, &bytes) {
                Ok(path) => return Self::at(&path).context("the library has changed"),
                Err(error) => failures.push(format!("{}: {error:#}", folder.display())),
            }
        }
        bail!(
            "there is no place for the library that the command must load ({}). Set \
             XDG_CACHE_HOME to a folder that it can read",
            failures.join("; ")
        )
    }

    fn at(path: &Path) -> Option<Self> {
        let file = Binary::from_path(path);
        let probe = Probe {
            offset: file_offset(&file, file.exported("profiler_heap_report")?.address)?,
            cookie: cookie::REPORT,
        };
        Some(Self { file, probe })
    }

    /// The variables to set for the command. What they held already is kept.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let before_existing = |(name, value): (&'static str, &str)| {
            let mut value = OsString::from(value);
            if let Some(existing) = env::var_os(name).filter(|existing| !existing.is_empty()) {
                value.push(":");
                value.push(existing);
            }
            (name, value)
        };
        let settings = [
            ("LD_PRELOAD", self.file.path()),
            // AddressSanitizer would refuse to start after another library.
            ("ASAN_OPTIONS", "verify_asan_link_order=0"),
        ];
        settings.map(before_existing).into()
    }
}

fn with_distance(distance: u64) -> Option<Vec<u8>> {
    let library = Binary::from_bytes("", LIBRARY.to_vec());
    let address = library.exported("profiler_heap_distance")?.address;
    let segments = library.segments();
    let segment = segments.iter().rfind(|found| found.address.0 <= address)?;
    let offset = (segment.offset.0 + address - segment.address.0) as usize;
    let mut bytes = LIBRARY.to_vec();
    *bytes.get_mut(offset..)?.first_chunk_mut()? = distance.to_ne_bytes();
    Some(bytes)
}

/// A file that is right is left alone, since another recording's probe may be on it.
fn keep(folder: &Path, name: &str, bytes: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    let text = path.as_os_str().as_bytes();
    ensure!(
        path.is_absolute()
            && path.to_str().is_some()
            && !text.iter().any(|byte| b": $".contains(byte)),
        "LD_PRELOAD cannot name it"
    );
    if !folder.exists() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    let can_run = !statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    ensure!(can_run, "it is mounted noexec");
    let is_right = || fs::read(&path).is_ok_and(|found| found == bytes);
    if !is_right() {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        if let Err(taken) = file.persist_noclobber(&path)
            && !is_right()
        {
            taken.file.persist(&path)?;
        }
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{prelude::*, test_runner::TestRunner};

    use super::*;

    #[test]
    fn the_librarys_sampler_gives_each_size_its_chance_in_any_rhythm() {
        const ROUNDS: u64 = 1 << 16;
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("sampler");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/preload/sampler_test.c");
        let mut gcc = Command::new("gcc");
        gcc.args(["-O2", "-Wall", "-Werror", source, "-o"]);
        assert!(gcc.arg(&program).status().unwrap().success());

        let power_of_two = || (0..17).prop_map(|power| 1_u64 << power);
        let size = prop_oneof![0_u64..70_000, power_of_two()];
        let cases = (
            any::<u64>(),
            power_of_two(),
            prop::collection::vec(size, 1..17),
        );
        let checked =
            TestRunner::new(crate::testing::seeded(48)).run(&cases, |(seed, distance, sizes)| {
                let numbers = [seed, distance, ROUNDS].into_iter().chain(sizes.clone());
                let output = Command::new(&program)
                    .args(numbers.map(|number| number.to_string()))
                    .output()?;
                let counts = String::from_utf8(output.stdout)?;
                prop_assert_eq!(counts.lines().count(), sizes.len());
                for (size, count) in sizes.iter().zip(counts.lines()) {
                    let chance = (*size.max(&1) as f64 / distance as f64).min(1.0);
                    let expected = ROUNDS as f64 * chance;
                    let deviation = (expected * (1.0 - chance)).sqrt();
                    let error = (count.parse::<f64>()? - expected).abs();
                    prop_assert!(
                        error <= 5.0 * deviation,
                        "{count} of size {size}, not {expected}"
                    );
                }
                Ok(())
            });
        checked.unwrap();
    }

    #[test]
    fn a_wrong_file_is_replaced_and_a_right_one_is_left_alone() {
        use std::os::unix::fs::MetadataExt;
        let folder = tempfile::tempdir().unwrap();
        let inode = |bytes| {
            let path = keep(folder.path(), "library", bytes).unwrap();
            assert_eq!(fs::read(&path).unwrap(), bytes);
            fs::metadata(path).unwrap().ino()
        };
        let first = inode(b"one");
        assert_eq!(inode(b"one"), first);
        assert_ne!(inode(b"two"), first);
        assert!(keep(&folder.path().join("a b"), "library", b"").is_err());
    }
}
