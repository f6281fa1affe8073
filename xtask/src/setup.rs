//! `setup`: installs what the lints, the tests and the guests need. Each part of `test` does the
//! same for itself, so this is for doing it ahead of time.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    apt::{self, Need},
    arch::Arch,
    cargo,
    ebpf::tools::Tools,
    flags::Flags,
    runtimes,
    shell::{Run, cached, command, step},
    viewer, vm,
};

const ACTIONLINT: &str = "1.7.12";
const RUFF: &str = "0.17.8";

/// What the tests and the lints run, beside Rust.
const PACKAGES: &[Need] = &[
    ("binutils", "objcopy"),
    ("bsdutils", "script"),
    ("cppcheck", "cppcheck"),
    ("curl", "curl"),
    ("debuginfod", "debuginfod"),
    ("default-jdk-headless", "javac"),
    ("dwz", "dwz"),
    ("elfutils", "eu-strip"),
    ("g++", "g++"),
    ("gcc", "gcc"),
    ("gdb", "gdb"),
    ("git", "git"),
    ("golang-go", "go"),
    ("iproute2", "ip"),
    ("libc6-dbg", "/usr/share/doc/libc6-dbg"),
    ("libjemalloc2", "/usr/share/doc/libjemalloc2"),
    ("libpython3-dev", "/usr/include/python3.11/Python.h"),
    (
        "libtcmalloc-minimal4",
        "/usr/share/doc/libtcmalloc-minimal4",
    ),
    ("linux-perf", "perf"),
    ("lld", "ld.lld"),
    ("mold", "mold"),
    ("mount", "mount"),
    ("musl-tools", "musl-gcc"),
    ("nodejs", "node"),
    ("openssl", "openssl"),
    ("php-cli", "/usr/bin/php"),
    ("php-fpm", "/usr/sbin/php-fpm8.2"),
    ("procps", "kill"),
    ("python3", "/usr/bin/python3"),
    (
        "python3-greenlet",
        "/usr/lib/python3/dist-packages/greenlet",
    ),
    ("python3-pip", "pip3"),
    ("ruby", "/usr/bin/ruby"),
    ("shellcheck", "shellcheck"),
    ("strace", "strace"),
    ("time", "/usr/bin/time"),
    ("tmux", "tmux"),
    ("util-linux", "setpriv"),
    ("valgrind", "valgrind"),
    ("xz-utils", "xz"),
];

pub fn run(flags: Flags) -> Result<()> {
    flags.finish()?;
    all()
}

pub fn all() -> Result<()> {
    host()?;
    runtimes::install()?;
    vm::install()?;
    step("All is installed");
    Ok(())
}

/// Installs what the checks need, apart from the guests.
pub fn host() -> Result<()> {
    packages()?;
    rust_components()?;
    ruff()?;
    viewer::install()?;
    actionlint()?;
    Tools::install().map(drop)
}

pub fn packages() -> Result<()> {
    apt::install(PACKAGES)?;
    // Reading arm64 code is tested on every machine.
    cargo::install_cross_compiler(Arch::Aarch64)
}

pub fn rust_components() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !command("cargo").args([subcommand, "--version"]).succeeds() {
            let add = ["component", "add", component];
            command("rustup").args(add).run()?;
        }
    }
    Ok(())
}

/// The linter of GitHub's workflows, which Debian 12 does not have.
pub fn actionlint() -> Result<PathBuf> {
    let package = format!("actionlint={ACTIONLINT}");
    let prefix = crate::runtimes::conda(&format!("actionlint-{ACTIONLINT}"), &[&package])?;
    Ok(prefix.join("bin/actionlint"))
}

/// The Python linter, which Debian 12 does not have.
pub fn ruff() -> Result<PathBuf> {
    from_pypi("ruff", RUFF)
}

/// A program whose package has the same name.
pub fn from_pypi(name: &str, version: &str) -> Result<PathBuf> {
    let folder = cached(&format!("{name}-{version}"), |folder| {
        step(format!("Installing {name} {version}"));
        command("pip3")
            .args(["install", "--quiet", "--disable-pip-version-check"])
            .args(["--root-user-action=ignore", "--target"])
            .arg(folder)
            .arg(format!("{name}=={version}"))
            .run()
    })?;
    Ok(folder.join("bin").join(name))
}
