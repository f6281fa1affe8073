//! `build-ebpf`: compiles each program of `profiler-ebpf` into the object that the binary embeds.

mod btf;
pub mod tools;
pub mod wrapper;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use self::tools::Tools;
use crate::{
    arch::Arch,
    cargo::executables,
    flags::Flags,
    shell::{Run, command, path_with, step, target_dir, workspace, write},
};

/// Where the objects are committed, as `PROGRAM.ARCH.o`.
const OBJECTS: &str = "profiler/ebpf";

pub fn run(mut flags: Flags) -> Result<()> {
    let check = flags.switch("--check");
    let arches = match flags.value("--arch")? {
        Some(name) => vec![Arch::named(&name)?],
        None => Arch::ALL.to_vec(),
    };
    flags.finish()?;
    build(&arches, check)
}

pub fn clippy() -> Result<()> {
    let tools = Tools::install()?;
    Arch::ALL.into_iter().try_for_each(|arch| {
        cargo(&tools, "clippy", arch)?
            .args(["--", "--deny=warnings"])
            .run()
    })
}

/// Writes the objects or, with `check`, fails if that would change one.
pub fn build(arches: &[Arch], check: bool) -> Result<()> {
    let tools = Tools::install()?;
    let mut stale = Vec::new();
    for &arch in arches {
        step(format!("Building the eBPF programs for {}", arch.name()));
        for program in executables(cargo(&tools, "build", arch)?.arg("--bins"))? {
            let object = strip(&tools, &program)?;
            let program = program.file_name().unwrap_or_default().display();
            let name = format!("{OBJECTS}/{program}.{}.o", arch.name());
            let path = workspace().join(&name);
            if fs::read(&path).is_ok_and(|committed| committed == object) {
                eprintln!("{name} is up to date");
            } else if check {
                stale.push(name);
            } else {
                write(&path, &object)?;
                eprintln!("wrote {name} ({} bytes)", object.len());
            }
        }
    }
    ensure!(
        stale.is_empty(),
        "out of date: {}. Run `cargo xtask build-ebpf` and commit the result",
        stale.join(", ")
    );
    Ok(())
}

/// `cargo SUBCOMMAND` on the eBPF crate, for the kernel of `arch`.
fn cargo(tools: &Tools, subcommand: &str, arch: Arch) -> Result<Command> {
    let rustflags = [
        &format!("--cfg=bpf_target_arch=\"{}\"", arch.name()),
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
    ];
    let mut cargo = tools.cargo();
    cargo
        .args([
            subcommand,
            "--quiet",
            "--package=profiler-ebpf",
            "--profile=ebpf",
        ])
        .args(["--target=bpfel-unknown-none", "-Zbuild-std=core"])
        .arg("--target-dir")
        .arg(target_dir().join("kernel"))
        .env("PATH", path_with(&tools.linker_folder))
        .env("CARGO_ENCODED_RUSTFLAGS", rustflags.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0")
        .env("RUSTC_WRAPPER", env::current_exe()?)
        .env(wrapper::CORE_SOURCE, &tools.core_source);
    Ok(cargo)
}

/// The object less its DWARF, which is most of it. The kernel reads only BTF.
fn strip(tools: &Tools, program: &Path) -> Result<Vec<u8>> {
    let stripped: PathBuf = program.with_extension("o");
    let types = program.with_extension("btf");
    command(&tools.objcopy)
        .arg("--strip-debug")
        .arg(format!("--dump-section=.BTF={}", types.display()))
        .args([program, &stripped])
        .run()?;
    fs::write(&types, btf::without_declarations(&fs::read(&types)?)?)?;
    command(&tools.objcopy)
        .arg(format!("--update-section=.BTF={}", types.display()))
        .arg(&stripped)
        .run()?;
    Ok(fs::read(stripped)?)
}
