//! The licence notices that must travel with the binary, gathered from its crates' own files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    arch::Arch,
    shell::{Run, command, entries},
};

const PREFACE: &str = "\
profiler is under the MIT licence or the Apache License 2.0, as you choose: see LICENSE-MIT and
LICENSE-APACHE beside this file. Its eBPF programs declare themselves to the kernel as
\"Dual MIT/GPL\".

The binary holds Rust's standard library (MIT OR Apache-2.0) and the crates below, unchanged, each
under its own licence. The source of each is at its address, and `cargo vendor` in profiler's
source fetches the exact versions.

One of them, inferno, is under the Common Development and Distribution License 1.0. Its source is
available under that licence alone. Any other terms on this binary are offered by profiler's
authors, and not by inferno's.
";

/// Fails if a crate's licence does not suit a binary under ours.
pub fn text(arch: Arch) -> Result<String> {
    let linked = linked_crates(arch)?;
    let metadata = command("cargo")
        .args(["metadata", "--locked", "--format-version=1"])
        .args(["--filter-platform", &arch.rust_target()])
        .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("no packages")?;

    let mut notices = format!("{PREFACE}\n");
    // Many crates have the same text, which then stands once.
    let mut users_of_text: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for package in packages
        .iter()
        .filter(|package| !package["source"].is_null())
    {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if !linked.contains(&name) {
            continue;
        }
        let (licence, address) = (field("license"), field("repository"));
        ensure!(
            licence
                .split(" OR ")
                .any(|choice| !choice.is_empty() && !choice.contains("GPL")),
            "{name} is under `{licence}`, which would bind whoever ships the binary"
        );
        writeln!(notices, "{name}: {licence}: {address}")?;
        let folder = Path::new(field("manifest_path")).with_file_name("");
        for file in licence_files(&folder, 2)? {
            let text = String::from_utf8_lossy(&fs::read(file)?).trim().to_owned();
            // Every crate is usable without these. They cover a bundled library's scripts, or
            // are the choice that we do not take.
            if text.starts_with("GNU ") {
                continue;
            }
            users_of_text.entry(text).or_default().insert(field("name"));
        }
    }
    for (text, users) in users_of_text {
        let (rule, users) = ("=".repeat(80), Vec::from_iter(users).join(", "));
        write!(notices, "\n{rule}\n{users}\n{rule}\n\n{text}\n")?;
    }
    Ok(notices)
}

/// `NAME vVERSION` of each crate whose code is in the binary or its eBPF objects.
fn linked_crates(arch: Arch) -> Result<BTreeSet<String>> {
    let tree = command("cargo")
        .args(["tree", "--locked", "--target", &arch.rust_target()])
        .args(["--package=profiler", "--package=profiler-ebpf"])
        .args(["--edges=normal,no-proc-macro", "--prefix=none"])
        .read()?;
    let name = |line: &str| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    Ok(tree.lines().map(name).collect())
}

/// It looks `depth` folders down too, where crates keep the C libraries that they bundle.
fn licence_files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries(folder)? {
        let name = path.file_name().unwrap_or_default().to_ascii_uppercase();
        let name = name.to_string_lossy();
        let starts = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
        if path.is_dir() {
            if depth > 0 {
                files.extend(licence_files(&path, depth - 1)?);
            }
        } else if starts.iter().any(|start| name.starts_with(start)) && !name.ends_with(".RS") {
            files.push(path);
        }
    }
    Ok(files)
}
