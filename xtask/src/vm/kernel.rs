//! A guest's kernel, and what goes with it, from Debian's archive.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    apt::Archive,
    arch::Arch,
    shell::{Run, cached, command, remove_dir, step},
};

pub struct Kernel {
    pub image: PathBuf,
    /// The RAM disk driver: a module that needs no other, for a test of modules' names.
    pub module: PathBuf,
    pub busybox: PathBuf,
}

impl Kernel {
    /// The newest of a series such as `6.1`, when it was first asked for.
    pub fn fetch(arch: Arch, series: &str) -> Result<Self> {
        let folder = cached(&format!("linux-{series}-{}", arch.debian()), |folder| {
            let tree = folder.join("tree");
            let archive = Archive::open(&tree, arch)?;
            let package = newest(&archive, arch, series)?;
            step(format!("Fetching {package}"));
            archive.unpack(&[&package, "busybox-static"])?;

            let kernel = Self::in_folder(folder);
            fs::rename(find(&tree, "vmlinuz-*")?, &kernel.image)?;
            fs::rename(find(&tree, "busybox")?, &kernel.busybox)?;
            if let Ok(packed) = find(&tree, "brd.ko.xz") {
                command("xz").arg("--decompress").arg(packed).run()?;
            }
            fs::rename(find(&tree, "brd.ko")?, &kernel.module)?;
            remove_dir(&tree)
        })?;
        Ok(Self::in_folder(&folder))
    }

    fn in_folder(folder: &Path) -> Self {
        Self {
            image: folder.join("vmlinuz"),
            module: folder.join("brd.ko"),
            busybox: folder.join("busybox"),
        }
    }
}

fn newest(archive: &Archive, arch: Arch, series: &str) -> Result<String> {
    let flavour = format!("-cloud-{}-unsigned", arch.debian());
    let numbers = |name: &String| -> Vec<u32> {
        name.split(|character: char| !character.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok())
            .collect()
    };
    let names = archive.names(&format!("linux-image-{series}."))?;
    let names = names.into_iter().filter(|name| name.ends_with(&flavour));
    names.max_by_key(numbers).with_context(|| {
        format!(
            "apt's sources have no linux-image-{series}.*{flavour}; \
             those of Debian 12, with its security updates, do"
        )
    })
}

/// The largest file of this name: a package may hold a script or a note of the same name too.
fn find(tree: &Path, pattern: &str) -> Result<PathBuf> {
    let found = command("find")
        .arg(tree)
        .args(["-type", "f", "-name", pattern])
        .read()?;
    let size = |path: &&str| fs::metadata(path).map_or(0, |file| file.len());
    let path = found.lines().max_by_key(size).map(PathBuf::from);
    path.with_context(|| format!("the packages hold no {pattern}"))
}
