//! Building the project's own programs.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{
    apt,
    arch::Arch,
    ebpf::tools::Tools,
    shell::{Run, command, target_dir},
};

/// `cargo SUBCOMMAND --release`. All chores use that one profile, so dependencies are built once.
pub fn release(subcommand: &str) -> Command {
    let mut cargo = command("cargo");
    cargo.args([subcommand, "--release", "--locked"]);
    cargo
}

/// As `release`, for any architecture. Another's programs only ever run in a test guest, so they
/// are optimised just enough for that.
pub fn release_for(arch: Arch, subcommand: &str) -> Result<Command> {
    if arch == Arch::host()? {
        return Ok(release(subcommand));
    }
    install_cross_compiler(arch)?;
    let target = arch.rust_target();
    let mut cargo = Tools::install()?.cargo();
    cargo
        .args([subcommand, "--release", "--locked", "-Zbuild-std"])
        .args(["--target", &target, "--target-dir"])
        .arg(target_dir().join("cross"))
        .arg(format!("--config=target.{target}.linker='{}'", arch.gcc()))
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1");
    Ok(cargo)
}

pub fn install_cross_compiler(arch: Arch) -> Result<()> {
    if arch == Arch::host()? {
        return Ok(());
    }
    let name = arch.name();
    apt::install(&[
        (
            &format!("gcc-{}-linux-gnu", name.replace('_', "-")),
            &arch.gcc(),
        ),
        (
            &format!("libc6-dev-{}-cross", arch.debian()),
            &format!("/usr/{name}-linux-gnu/lib/libc.a"),
        ),
    ])
}

/// Builds the release binary, and returns its path.
pub fn profiler() -> Result<PathBuf> {
    executable(release("build").arg("--package=profiler"))
}

/// Runs a cargo command that builds, and returns the programs that it made.
pub fn executables(cargo: &mut Command) -> Result<Vec<PathBuf>> {
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    Ok(messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .collect())
}

pub fn executable(cargo: &mut Command) -> Result<PathBuf> {
    executables(cargo)?.pop().context("cargo built no program")
}
