//! `dist`: a tarball and a Debian package of the release binary, for this machine's architecture.

pub mod notices;

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::{
    apt,
    arch::Arch,
    cargo,
    flags::Flags,
    shell::{Run, command, copy, remove_dir, work_dir, workspace, write},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOC: &str = "share/doc/profiler";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/profiler"),
    ("fish", "share/fish/vendor_completions.d/profiler.fish"),
    ("zsh", "share/zsh/vendor-completions/_profiler"),
];

pub fn run(flags: Flags) -> Result<()> {
    flags.finish()?;
    apt::install(&[("binutils", "strip"), ("dpkg", "dpkg-deb")])?;
    let (arch, profiler) = (Arch::host()?, cargo::profiler()?);
    let out = work_dir("dist")?;
    let name = format!("profiler-{VERSION}-{}-linux", arch.name());
    let prefix = out.join(&name);
    lay_out(&profiler, &prefix, arch)?;

    // Files are dated as the last commit is, so that one binary always gives the same packages.
    let date = command("git").args(["log", "-1", "--format=%ct"]).read()?;
    let tarball = out.join(format!("{name}.tar.gz"));
    command("tar")
        .args([
            "--create",
            "--gzip",
            "--sort=name",
            "--owner=0",
            "--group=0",
        ])
        .args([&format!("--mtime=@{date}"), "--file"])
        .arg(&tarball)
        .arg(&name)
        .current_dir(&out)
        .run()?;

    let root = out.join("deb");
    write(&root.join("DEBIAN/control"), control(&prefix, arch)?)?;
    fs::rename(&prefix, root.join("usr"))?;
    write_unit(&root.join("usr"), "/usr")?;
    make_readable(&root)?;
    let deb = out.join(format!("profiler_{VERSION}_{}.deb", arch.debian()));
    command("dpkg-deb")
        .args(["--root-owner-group", "--build"])
        .args([&root, &deb])
        .env("SOURCE_DATE_EPOCH", date)
        .read()?;
    remove_dir(&root)?;
    println!("{}\n{}", tarball.display(), deb.display());
    Ok(())
}

/// What goes under a prefix such as `/usr`.
fn lay_out(profiler: &Path, prefix: &Path, arch: Arch) -> Result<()> {
    let binary = prefix.join("bin/profiler");
    copy(profiler, &binary)?;
    // Symbols stay: people who profile the whole system see the profiler in it.
    command("strip").arg("--strip-debug").arg(binary).run()?;

    for (shell, path) in COMPLETIONS {
        let script = command(profiler).args(["completions", shell]).read()?;
        write(&prefix.join(path), script + "\n")?;
    }
    let man = prefix.join("share/man/man1");
    let write_man = ["completions", "--man"];
    command(profiler).args(write_man).arg(&man).run()?;
    command("gzip").arg("-9nr").arg(man).run()?;

    write_unit(prefix, "/usr/local")?;

    let doc = prefix.join(DOC);
    let files = ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"];
    let tracked = command("git").arg("ls-files").args(files).read()?;
    for file in tracked.lines() {
        copy(&workspace().join(file), &doc.join(file))?;
    }
    write(&doc.join("copyright"), notices::text(arch)?)?;
    make_readable(prefix)
}

/// Adds the unit to a folder that will be installed as `prefix`. It is not enabled: on loopback,
/// any local user could ask it for profiles.
pub fn write_unit(folder: &Path, prefix: &str) -> Result<()> {
    let unit = fs::read_to_string(workspace().join("packaging/profiler.service"))?;
    let unit = unit.replace("/usr/bin/profiler", &format!("{prefix}/bin/profiler"));
    write(&folder.join("lib/systemd/system/profiler.service"), unit)
}

/// Undoes whatever umask the files were made under.
fn make_readable(folder: &Path) -> Result<()> {
    command("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(folder)
        .run()
}

fn control(prefix: &Path, arch: Arch) -> Result<String> {
    let usage = command("du")
        .args(["-sk", "--apparent-size"])
        .arg(prefix)
        .read()?;
    let kilobytes = usage.split('\t').next().unwrap_or_default();
    let glibc = glibc_needed(&prefix.join("bin/profiler"))?;
    let maintainer = command("git")
        .args(["log", "-1", "--format=%an <%ae>"])
        .read()?;
    Ok(format!(
        "\
Package: profiler
Version: {VERSION}
Architecture: {}
Maintainer: {maintainer}
Installed-Size: {kilobytes}
Depends: libc6 (>= {glibc}), libgcc-s1
Section: devel
Priority: optional
Description: eBPF sampling profiler that needs no frame pointers
 Draws flame graphs with whole user and kernel stacks, of a running process,
 a command or the whole system, with no rebuild of what it profiles.
",
        arch.debian()
    ))
}

/// The newest version of the C library's symbols that the binary cannot start without.
fn glibc_needed(binary: &Path) -> Result<String> {
    let versions = command("readelf")
        .arg("--version-info")
        .arg(binary)
        .read()?;
    let numbers = |version: &&str| -> Vec<u32> {
        version
            .split('.')
            .filter_map(|part| part.parse().ok())
            .collect()
    };
    let newest = versions
        .lines()
        .filter(|line| !line.contains("WEAK"))
        .filter_map(|line| line.split_once("Name: GLIBC_")?.1.split(' ').next())
        .max_by_key(numbers);
    Ok(newest.context("the binary does not use glibc")?.to_owned())
}
