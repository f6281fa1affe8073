//! The pinned tools that compile the eBPF programs. Other versions would give other bytes.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    apt,
    shell::{Run, cache, cached, command, path_with, step, which},
};

const RUST: &str = "1.95.0";
const BPF_LINKER: &str = "0.13.0";
/// The LLVM that this Rust is built on: the linker has to read its bitcode.
const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";
const LLVM: apt::Need = ("llvm-22", "/usr/lib/llvm-22/bin/llvm-objcopy");
const LLVM_TO_BUILD_LINKER: [apt::Need; 2] = [
    ("llvm-22-dev", "/usr/lib/llvm-22/lib/libLLVMCore.a"),
    ("libpolly-22-dev", "/usr/lib/llvm-22/lib/libPolly.a"),
];

const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Tools {
    /// Whether the pinned Rust is one of rustup's others, and not the one in use.
    through_rustup: bool,
    pub core_source: PathBuf,
    pub linker_folder: PathBuf,
    pub objcopy: PathBuf,
}

impl Tools {
    /// Finds the tools, and installs those that are missing.
    pub fn install() -> Result<Self> {
        apt::install(&[LLVM])?;
        let through_rustup = !is_pinned(false);
        if through_rustup && !is_pinned(true) {
            step(format!("Installing Rust {RUST}, beside your own"));
            command("rustup")
                .args(["toolchain", "install", RUST, "--no-self-update"])
                .args(["--profile=minimal", "--component=clippy,rust-src"])
                .run()
                .with_context(|| format!("the eBPF programs are built with Rust {RUST}"))?;
        }
        Ok(Self {
            through_rustup,
            core_source: core_source(through_rustup)?,
            linker_folder: linker()?,
            objcopy: LLVM.1.into(),
        })
    }

    /// The pinned cargo, made to take `-Zbuild-std` though it is a stable one.
    pub fn cargo(&self) -> Command {
        let mut cargo = rust("cargo", self.through_rustup);
        cargo
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.core_source);
        cargo
    }
}

fn rust(program: &str, through_rustup: bool) -> Command {
    if !through_rustup {
        return command(program);
    }
    let mut rustup = command("rustup");
    rustup.args(["run", RUST, program]);
    rustup
}

fn is_pinned(through_rustup: bool) -> bool {
    let version = rust("rustc", through_rustup).arg("--version").output();
    version.is_ok_and(|output| {
        output
            .stdout
            .starts_with(format!("rustc {RUST} ").as_bytes())
    })
}

/// The standard library's source: rustup's or, where rustup cannot download, conda-forge's.
fn core_source(through_rustup: bool) -> Result<PathBuf> {
    let sysroot = rust("rustc", through_rustup)
        .arg("--print=sysroot")
        .read()?;
    let in_sysroot = Path::new(&sysroot).join(LIBRARY);
    // Only conda's copy is cached: rustup's is in the toolchain, which the cache may outlive.
    let add = ["component", "add", "rust-src"];
    let name = format!("conda-rust-src-{RUST}");
    let is_fetched = cache()?.join(&name).exists();
    if in_sysroot.exists() || !is_fetched && rust("rustup", through_rustup).args(add).succeeds() {
        return Ok(in_sysroot);
    }
    let from_conda = cached(&name, |folder| {
        step("Installing the source of Rust's standard library");
        ensure!(
            which("micromamba").is_some(),
            "`rustup component add rust-src` failed; mend that, or install micromamba, \
             which can fetch the same source"
        );
        command("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps"])
            .args(["--channel=conda-forge", "--prefix"])
            .arg(folder)
            .arg(format!("rust-src={RUST}"))
            .run()
    })?;
    Ok(from_conda.join(LIBRARY))
}

fn linker() -> Result<PathBuf> {
    let root = cached(&format!("bpf-linker-{BPF_LINKER}"), |folder| {
        apt::install(&LLVM_TO_BUILD_LINKER)?;
        step(format!("Building bpf-linker {BPF_LINKER}"));
        command("cargo")
            .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER])
            .args(["--no-default-features", "--features=llvm-22", "--root"])
            .arg(folder)
            .env("PATH", path_with(Path::new(LLVM_BIN)))
            // LLVM's library does the work, so optimising the rest would only take minutes.
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
            .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
            .env("CARGO_PROFILE_RELEASE_LTO", "off")
            .run()
    })?;
    Ok(root.join("bin"))
}
