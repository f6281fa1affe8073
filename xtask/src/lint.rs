//! Each language's formatter and linter, with warnings as errors. C and C++ need none here: the
//! tests compile them with `-Wall -Werror`.

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    cargo,
    dist::notices,
    ebpf, setup,
    shell::{Run, command, work_dir},
};

pub fn rust() -> Result<()> {
    setup::rust_components()?;
    command("cargo").args(["fmt", "--all", "--check"]).run()?;
    cargo::release("clippy")
        .args(["--workspace", "--exclude=profiler-ebpf", "--all-targets"])
        .args(["--", "--deny=warnings"])
        .run()?;
    // No part of `--all-targets`, since cargo is told not to run it.
    cargo::release("clippy")
        .args(["--package=profiler-tests", "--test=guest"])
        .args(["--", "--deny=warnings"])
        .run()?;
    ebpf::clippy()?;
    notices::text(Arch::host()?).map(drop)
}

pub fn other_languages() -> Result<()> {
    setup::packages()?;
    // Workloads, which no Cargo package holds.
    for file in files(&["tests/workloads/*.rs"])? {
        let check = ["--edition=2024", "--check", &file];
        command("rustfmt").args(check).run()?;
    }
    command("shellcheck")
        .args(files(&["*.sh", ".ci/run"])?)
        .run()?;
    let ruff = setup::ruff()?;
    for file in files(&["*.py"])? {
        command(&ruff)
            .args(["check", "--quiet", "--no-cache", &file])
            .run()?;
    }
    // A file at a time: each is a program of its own.
    for file in files(&["*.go"])? {
        let changes = command("gofmt").args(["-d", &file]).read()?;
        ensure!(changes.is_empty(), "run `gofmt -w {file}`:\n{changes}");
        command("go").args(["vet", &file]).run()?;
    }
    for file in files(&["*.js", "*.mjs"])? {
        command("node").args(["--check", &file]).run()?;
    }
    for file in files(&["*.java"])? {
        command("javac")
            .args(["-Xlint:all", "-Werror", &file, "-d"])
            .arg(work_dir("javac")?)
            .run()?;
    }
    Ok(())
}

/// The project's files that match, committed or not yet.
fn files(patterns: &[&str]) -> Result<Vec<String>> {
    let names = command("git")
        .args(["ls-files", "--cached", "--others", "--exclude-standard"])
        .args(patterns)
        .read()?;
    Ok(names.lines().map(str::to_owned).collect())
}
