//! Debian's smallest Python, for a guest's file system.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    apt::Archive,
    arch::Arch,
    shell::{Run, cached, command, copy, step, workspace},
};

const PACKAGES: [&str; 4] = [
    "python3.11-minimal",
    "libpython3.11-minimal",
    "libexpat1",
    "zlib1g",
];

fn unpacked(arch: Arch) -> Result<PathBuf> {
    cached(&format!("python-{}", arch.debian()), |folder| {
        step(format!("Fetching Python for {}", arch.debian()));
        let archive = Archive::open(folder, arch)?;
        for package in PACKAGES {
            archive.download(package)?;
        }
        archive.unpack_downloads()
    })
}

pub fn add(arch: Arch, root: &Path) -> Result<()> {
    let from = unpacked(arch)?;
    for name in ["libexpat.so.1", "libz.so.1"] {
        let library = from.join(format!("lib/{}-linux-gnu/{name}", arch.name()));
        copy(&library, &root.join("lib").join(name))?;
    }
    copy(&from.join("usr/bin/python3.11"), &root.join("bin/python3"))?;
    let workload = workspace().join("tests/workloads/python_stacks.py");
    copy(&workload, &root.join("lib/python_stacks.py"))?;
    command("cp")
        .arg("-R")
        .args([from.join("usr/lib/python3.11"), root.join("lib")])
        .run()
}
