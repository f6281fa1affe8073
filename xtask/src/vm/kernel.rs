//! A guest's kernel, and what goes with it, from Debian's archive.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    apt::Archive,
    arch::Arch,
    shell::{Run, cached, command, remove_dir, step},
};

/// Where Debian keeps a series of kernels.
#[derive(Clone, Copy)]
pub enum Source {
    /// The machine's own sources.
    Machine,
    /// The backports to Debian 13, which package a kernel and its modules apart.
    Backports,
}

/// What comes before and after the version in the name of a kernel's package.
struct Package {
    prefix: &'static str,
    suffix: String,
}

impl Package {
    fn name(&self, version: &str) -> String {
        format!("{}{version}{}", self.prefix, self.suffix)
    }
}

pub struct Kernel {
    pub image: PathBuf,
    /// The RAM disk driver: a module that needs no other, for a test of modules' names.
    pub module: PathBuf,
    pub busybox: PathBuf,
}

impl Kernel {
    /// The newest of a series such as `6.1` or `7`, when it was first asked for.
    pub fn fetch(arch: Arch, series: &str, source: Source) -> Result<Self> {
        let folder = cached(&format!("linux-{series}-{}", arch.debian()), |folder| {
            let tree = folder.join("tree");
            let mut archive = Archive::open(&tree, arch)?;
            archive.download("busybox-static")?;
            let package = |prefix: &'static str, ending: &str| Package {
                prefix,
                suffix: format!("-cloud-{}{ending}", arch.debian()),
            };
            let packages = match source {
                Source::Machine => vec![package("linux-image-", "-unsigned")],
                Source::Backports => {
                    archive.switch_to("trixie-backports")?;
                    let image = package("linux-binary-unsigned-", "");
                    vec![image, package("linux-modules-", "")]
                }
            };
            let version = newest(&archive, series, &packages)?;
            step(format!("Fetching Linux {version}"));
            for package in packages {
                archive.download(&package.name(&version))?;
            }
            archive.unpack_downloads()?;

            let kernel = Self::in_folder(folder);
            fs::rename(find(&tree, "vmlinuz*")?, &kernel.image)?;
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

/// The version, such as `6.1.0-40`, of the newest kernel that has all of these packages.
fn newest(archive: &Archive, series: &str, packages: &[Package]) -> Result<String> {
    let mut versions: Option<BTreeSet<String>> = None;
    for Package { prefix, suffix } in packages {
        let names = archive.names(&format!("{prefix}{series}."))?;
        let version = |name: &String| Some(name.strip_prefix(prefix)?.strip_suffix(suffix)?.into());
        let found: BTreeSet<String> = names.iter().filter_map(version).collect();
        versions = Some(versions.map_or_else(|| found.clone(), |so_far| &so_far & &found));
    }
    let numbers = |version: &String| -> Vec<u32> {
        version
            .split(|character: char| !character.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok())
            .collect()
    };
    let newest = versions.into_iter().flatten().max_by_key(numbers);
    newest.with_context(|| {
        format!(
            "apt's sources have no {}; those of Debian 12, with its security updates, do",
            packages[0].name(&format!("{series}.*"))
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
