//! A guest's file system: busybox, the C library, a runtime, the profiler, the tests and their workloads.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Guest, kernel::Kernel};
use crate::{
    arch::Arch,
    cargo,
    e2e::SCRIPTS,
    shell::{Run, command, copy, step, work_dir, write, write_script},
};

struct Programs {
    profiler: PathBuf,
    tests: PathBuf,
}

impl Programs {
    fn build(arch: Arch, suite: &str) -> Result<Self> {
        if arch == Arch::host()? {
            let mut tests = cargo::incremental("test");
            tests
                .args(cargo::HOST_PACKAGES)
                .args(["--no-run", "--test", suite]);
            return Ok(Self {
                profiler: cargo::profiler_under_test(cargo::release("build"))?,
                tests: cargo::executable(&mut tests)?,
            });
        }
        // One command builds both, so that they share their dependencies and the CPUs.
        let mut both = cargo::cross_build(arch)?;
        both.args(cargo::HOST_PACKAGES)
            .args(["--bin=profiler", "--test", suite]);
        let built = cargo::executables(&mut both)?;
        Ok(Self {
            profiler: cargo::named(&built, "profiler")?,
            tests: cargo::named(&built, suite)?,
        })
    }
}

/// Makes an initramfs whose init runs `script`, and returns its path.
pub fn build(guest: Guest, kernel: &Kernel, script: &str) -> Result<PathBuf> {
    let arch = guest.arch;
    step(format!("Building for guest {}", guest.name));
    let suite = guest.jit.map_or("guest", |_| SCRIPTS);
    let Programs { profiler, tests } = Programs::build(arch, suite)?;

    let folder = work_dir(&format!("vm/{}", guest.name))?;
    let root = folder.join("root");
    copy(&profiler, &root.join("bin/profiler"))?;
    copy(&tests, &root.join("bin/guest-tests"))?;
    copy(&kernel.busybox, &root.join("bin/busybox"))?;
    if let Some(jit) = guest.jit {
        jit.add(&root)?;
    } else {
        copy(&kernel.module, &root.join("lib/brd.ko"))?;
        add_libraries(arch, &root)?;
        add_workloads(arch, &root)?;
        super::python::add(arch, &root)?;
    }
    write(&root.join("script"), script)?;
    write_script(&root.join("init"), include_str!("init.sh"))?;

    let pack = "find . | cpio --quiet --create --format=newc --owner=0:0 > ../initramfs";
    command("sh").args(["-c", pack]).current_dir(&root).run()?;
    Ok(folder.join("initramfs"))
}

pub fn add_libraries(arch: Arch, root: &Path) -> Result<()> {
    let loader = match arch {
        Arch::X86_64 => ("lib64", "ld-linux-x86-64.so.2"),
        Arch::Aarch64 => ("lib", "ld-linux-aarch64.so.1"),
    };
    let libraries = ["libc.so.6", "libm.so.6", "libgcc_s.so.1"].map(|name| ("lib", name));
    for (folder, name) in libraries.into_iter().chain([loader]) {
        let question = format!("-print-file-name={name}");
        let path = command(arch.gcc()).arg(question).read()?;
        copy(Path::new(&path), &root.join(folder).join(name))?;
    }
    Ok(())
}

/// `shapes` is built plainly, and as hardened distributions build: on arm64, with signed
/// return addresses.
fn add_workloads(arch: Arch, root: &Path) -> Result<()> {
    let hardening = match arch {
        Arch::X86_64 => "-fcf-protection",
        Arch::Aarch64 => "-mbranch-protection=standard",
    };
    for (name, source, flags) in [
        ("shapes", "shapes", None),
        ("hardened", "shapes", Some(hardening)),
        ("contended", "contended", None),
        ("heap", "heap", None),
        ("call_graph", "call_graph", Some("-g")),
        ("fake_php", "fake_php", Some("-rdynamic")),
        ("fake_ruby", "fake_ruby", Some("-rdynamic")),
    ] {
        command(arch.gcc())
            .args(["-O2", "-fomit-frame-pointer", "-pthread"])
            .args(["-Wall", "-Werror", &format!("tests/workloads/{source}.c")])
            .args(flags)
            .arg("-o")
            .arg(root.join("bin").join(name))
            .run()?;
    }
    command("go")
        .args(["build", "-o"])
        .arg(root.join("bin/goroutines"))
        .arg("tests/workloads/goroutines.go")
        .env("GOARCH", arch.debian())
        .env("CGO_ENABLED", "0")
        .run()
}
