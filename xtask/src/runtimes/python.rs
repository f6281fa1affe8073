//! CPython's versions, and their offsets, which a compiler takes from each one's internal headers.

use std::{fmt::Write, path::PathBuf};

use anyhow::{Context, Result};

use super::{Language, conda, write_source};
use crate::{
    arch::Arch,
    cargo,
    shell::{Run, command, workspace},
};

pub const LANGUAGE: Language = Language {
    name: "python",
    install,
    offsets,
};

/// To add a version, list it here and run `cargo xtask offsets python`. A `t` is free-threaded.
const VERSIONS: [&str; 8] = [
    "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t",
];

const TABLE: &str = "profiler/src/stacks/runtime/python/offsets.rs";

fn environment(version: &str) -> Result<PathBuf> {
    let package = match version.strip_suffix('t') {
        Some(version) => format!("python-freethreading={version}"),
        None => format!("python-gil={version}"),
    };
    // Only versions that have both kinds of build have those packages.
    let has_both = VERSIONS.contains(&&*format!("{}t", version.trim_end_matches('t')));
    let plain = format!("python={version}");
    conda(
        &format!("python-{version}"),
        &[if has_both { &package } else { &plain }],
    )
}

fn install() -> Result<Vec<PathBuf>> {
    let interpreter = |version: &&str| Ok(environment(version)?.join("bin/python3"));
    VERSIONS.iter().map(interpreter).collect()
}

fn offsets() -> Result<()> {
    let mut source = String::from(
        "//! Made by `cargo xtask offsets python`, from each version's own headers. Do not edit.\n\n\
         use profiler_common::script::python::Offsets;\n\n\
         use super::version::{Check, Version};\n\n\
         #[rustfmt::skip]\npub const VERSIONS: &[Version] = &[\n",
    );
    for version in VERSIONS {
        let here = measure(version, Arch::X86_64)?;
        let there = measure(version, Arch::Aarch64)?;
        writeln!(source, "    Version {{")?;
        let is_free_threaded = version.ends_with('t');
        writeln!(source, "        is_free_threaded: {is_free_threaded},")?;
        for (arch, measured) in [("x86_64", &here), ("aarch64", &there)] {
            writeln!(source, "        {arch}: Offsets {{")?;
            for row in measured.fields.chunks(4) {
                writeln!(source, "            {},", row.join(", "))?;
            }
            writeln!(source, "        }},")?;
        }
        writeln!(source, "        checks: &[")?;
        for row in here.checks.chunks(3) {
            writeln!(source, "            {},", row.join(", "))?;
        }
        writeln!(source, "        ],\n    }},")?;
    }
    write_source(TABLE, &(source + "];\n"))
}

/// Pieces of Rust.
#[derive(Default)]
struct Measured {
    fields: Vec<String>,
    checks: Vec<String>,
}

/// The numbers are read from assembly, so that nothing has to run on `arch`.
fn measure(version: &str, arch: Arch) -> Result<Measured> {
    cargo::install_cross_compiler(arch)?;
    let include = environment(version)?.join(format!("include/python{version}"));
    let assembly = command(arch.gcc())
        .args(["-O2", "-S", "-o-", "-I"])
        .arg(&include)
        .arg("-I")
        .arg(include.join("internal"))
        .arg(workspace().join("xtask/src/runtimes/python.c"))
        .read()
        .with_context(|| format!("the headers of Python {version} do not fit python.c"))?;
    let mut measured = Measured::default();
    for line in assembly.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["@field", name, value] => measured.fields.push(format!("{name}: {value}")),
            ["@check", at, value] => measured
                .checks
                .push(format!("Check {{ at: {at}, value: {value} }}")),
            _ => {}
        }
    }
    Ok(measured)
}
