//! Interpreters and headers from any Debian release, unpacked into the cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{
    apt::Archive,
    arch::Arch,
    shell::{cached, entries, step, write_script},
};

/// The release that the checks run on, whose interpreters `setup` installs.
pub const OURS: &str = "bookworm";

/// A folder with these packages, which spaces separate, and none of their dependencies.
pub fn unpacked(release: &str, name: &str, packages: &str) -> Result<PathBuf> {
    unpacked_for(Arch::host()?, release, name, packages)
}

pub fn unpacked_for(arch: Arch, release: &str, name: &str, packages: &str) -> Result<PathBuf> {
    cached(&format!("{release}-{name}"), |folder| {
        step(format!("Unpacking {name} from Debian {release}"));
        let mut archive = Archive::open(folder, arch)?;
        if release != OURS {
            archive.switch_to(release)?;
        }
        packages
            .split(' ')
            .try_for_each(|package| archive.download(package))?;
        archive.unpack_downloads()
    })
}

/// A script that runs an unpacked program with the loader and the libraries beside it.
pub fn launcher(root: &Path, program: &str, flags: &str) -> Result<PathBuf> {
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", Arch::host()?.name()));
    let is_loader = |path: &PathBuf| path.to_string_lossy().contains("/ld-linux");
    let loader = entries(&libraries)?.into_iter().find(is_loader);
    let loader = loader.context("libc6 has no loader")?;
    let script = format!(
        "#!/bin/sh\nexec '{}' --library-path '{}' '{}/usr/bin/{program}' {flags} \"$@\"\n",
        loader.display(),
        libraries.display(),
        root.display()
    );
    let path = root.join(program);
    write_script(&path, &script)?;
    Ok(path)
}
