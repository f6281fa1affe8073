//! Building the project's own programs.

use std::{
    env,
    path::{self, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    apt,
    arch::Arch,
    ebpf::tools::Tools,
    shell::{Run, command, target_dir},
};

/// The packages that are built for this machine. Cargo joins the features of the packages that it
/// is given, so giving it fewer would compile some dependencies again.
pub const HOST_PACKAGES: [&str; 2] = ["--workspace", "--exclude=profiler-ebpf"];

/// Large crates that a guest's tests hardly run, so that optimising them would be wasted.
const IDLE_IN_GUESTS: [&str; 12] = [
    "clap_builder",
    "crossterm",
    "fxprof-processed-profile",
    "http",
    "hyper",
    "hyper-util",
    "iced-x86",
    "ratatui-core",
    "ratatui-widgets",
    "regex-syntax",
    "ring",
    "tokio",
];

/// `cargo SUBCOMMAND --release`. All chores use that one profile, so dependencies are built once.
pub fn release(subcommand: &str) -> Command {
    let mut cargo = command("cargo");
    cargo.args([subcommand, "--release", "--locked"]);
    cargo
}

/// As `release`, and with the same dependencies, but our own crates are built incrementally, with
/// little optimisation and with overflow checks. A Cargo profile could not share the dependencies.
pub fn incremental(subcommand: &str) -> Command {
    let mut cargo = release(subcommand);
    for (package, level) in [
        ("profiler", 0),
        ("profiler-common", 1),
        ("profiler-tests", 0),
        ("xtask", 0),
    ] {
        let level = format!("opt-level={level}");
        for setting in [
            &level,
            "incremental=true",
            "overflow-checks=true",
            "codegen-units=256",
        ] {
            cargo.arg(format!(
                "--config=profile.release.package.{package}.{setting}"
            ));
        }
    }
    cargo
}

/// `cargo build` for another architecture. Its programs only ever run in a test guest, so they are
/// optimised just enough for that.
pub fn cross_build(arch: Arch) -> Result<Command> {
    install_cross_compiler(arch)?;
    let target = arch.rust_target();
    let mut cargo = Tools::install()?.cargo();
    cargo
        .args(["build", "--release", "--locked", "-Zbuild-std"])
        .args(["--target", &target, "--target-dir"])
        .arg(target_dir().join("cross"))
        .arg(format!("--config=target.{target}.linker='{}'", arch.gcc()))
        // Below level 2, a crate reuses the generic code of the unoptimised crates that it imports.
        .arg("--config=profile.release.package.profiler.opt-level=2")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1");
    let unoptimised = |package| format!("--config=profile.release.package.{package}.opt-level=0");
    cargo
        .args(IDLE_IN_GUESTS.map(unoptimised))
        .arg(unoptimised("profiler-tests"));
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

/// The program that `PROFILER_BIN` names, or else the one that `build` makes.
pub fn profiler_under_test(mut build: Command) -> Result<PathBuf> {
    match env::var_os("PROFILER_BIN") {
        Some(given) => Ok(path::absolute(given)?),
        None => executable(build.arg("--package=profiler")),
    }
}

/// Finds a target's program among those that were built. Cargo adds `-HASH` to a test's name.
pub fn named(programs: &[PathBuf], target: &str) -> Result<PathBuf> {
    let is_named = |program: &&PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        name.split('-').next() == Some(&target.replace('-', "_"))
    };
    let program = programs.iter().find(is_named).cloned();
    program.with_context(|| format!("cargo did not build {target}"))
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
