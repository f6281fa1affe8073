//! Each language's formatter and linter, with warnings as errors. The workloads in C and C++ need
//! none here: the tests compile them with `-Wall -Werror`.

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    cargo,
    dist::notices,
    ebpf, layers, setup,
    shell::{Run, command, work_dir},
    viewer,
};

/// Runs them all, whichever fail, so that one run shows every fault.
pub fn all() -> Result<()> {
    joined([
        style(),
        other_languages(),
        viewer::lint(),
        notices::text(Arch::host()?).map(drop),
        ebpf::clippy(),
    ])
}

/// The lints of the Rust that runs in user space, which take seconds after a small edit.
pub fn style() -> Result<()> {
    setup::rust_components()?;
    joined([
        command("cargo").args(["fmt", "--all", "--check"]).run(),
        layers::check(),
        // The guests' tests are no part of `--all-targets`, since cargo is told not to run them.
        clippy("--all-targets"),
        clippy("--test=guest"),
    ])
}

fn joined(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    let errors: Vec<String> = errors.map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("; "));
    Ok(())
}

fn clippy(targets: &str) -> Result<()> {
    let mut clippy = cargo::incremental("clippy");
    clippy
        .args(cargo::HOST_PACKAGES)
        .args(["--keep-going", targets]);
    clippy.args(["--", "--deny=warnings"]).run()
}

fn other_languages() -> Result<()> {
    setup::packages()?;
    // Workloads, which no Cargo package holds.
    for file in files(&["*/workloads/*.rs"])? {
        let check = ["--edition=2024", "--check", &file];
        command("rustfmt").args(check).run()?;
    }
    let library = "profiler/preload/heap.c";
    command("gcc")
        .args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", library])
        .run()?;
    command("cppcheck")
        .args(["--quiet", "--error-exitcode=1", library])
        .arg("--enable=warning,style,performance,portability")
        .run()?;
    command("shellcheck")
        .args(files(&["*.sh", ".ci/run"])?)
        .run()?;
    command(setup::actionlint()?)
        .args(files(&[".github/workflows/*.yml"])?)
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
    for file in files(&["*/workloads/*.js", "*.mjs"])? {
        command("node").args(["--check", &file]).run()?;
    }
    for file in files(&["*.rb"])? {
        command("ruby").args(["-wc", &file]).read()?;
    }
    for file in files(&["*.php"])? {
        command("php").args(["-l", &file]).read()?;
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
