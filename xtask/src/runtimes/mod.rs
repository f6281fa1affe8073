//! Other versions of the language runtimes: installing them, testing on them, and the `offsets`
//! chore, which makes the committed tables from their own definitions.

pub mod debian;
mod java;
mod node;
mod php;
pub mod python;
mod ruby;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    cargo,
    flags::Flags,
    shell::{Run, cached, command, step, which, workspace, write},
};

pub struct Language {
    /// Also its module in `tests/tests/scripts`, and in capitals, the end of the variable that
    /// gives those tests their interpreter.
    pub name: &'static str,
    /// Installs each version that Debian lacks, and returns their interpreters.
    pub install: fn() -> Result<Vec<PathBuf>>,
    /// Writes its table of offsets, if it has one.
    pub offsets: fn() -> Result<()>,
}

pub const LANGUAGES: &[Language] = &[
    python::LANGUAGE,
    ruby::LANGUAGE,
    php::LANGUAGE,
    java::LANGUAGE,
    node::LANGUAGE,
];

pub fn offsets(mut flags: Flags) -> Result<()> {
    let wanted = flags.words();
    flags.finish()?;
    for name in &wanted {
        let is_known = LANGUAGES.iter().any(|language| language.name == name);
        ensure!(is_known, "there is no language `{name}`");
    }
    LANGUAGES
        .iter()
        .filter(|language| wanted.is_empty() || wanted.iter().any(|name| name == language.name))
        .try_for_each(|language| (language.offsets)())
}

pub fn install() -> Result<()> {
    let install = |language: &Language| (language.install)().map(drop);
    LANGUAGES.iter().try_for_each(install)
}

/// An environment with these packages of conda-forge, kept in the cache under this name.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    // An environment holds its own path, so it is made in place, and the cached folder says only
    // that it is whole.
    let prefix = crate::shell::cache()?.join(format!("conda/{name}"));
    cached(&format!("conda-{name}"), |done| {
        step(format!("Installing {}", packages.join(" ")));
        ensure!(
            which("micromamba").is_some(),
            "other versions of the runtimes come from conda-forge: install micromamba"
        );
        crate::shell::remove_dir(&prefix)?;
        command("micromamba")
            .args(["create", "--yes", "--quiet", "--no-pyc"])
            .args(["--channel=conda-forge", "--prefix"])
            .arg(&prefix)
            .args(packages)
            .run()?;
        Ok(std::fs::create_dir(done)?)
    })?;
    Ok(prefix)
}

/// The fields that a C file of this folder has the compiler print, each as `name: value`. One table
/// serves both architectures, so they must agree.
pub fn fields_in(file: &str, flags: &[String]) -> Result<Vec<String>> {
    let [here, there] = Arch::ALL.map(|arch| -> Result<Vec<String>> {
        cargo::install_cross_compiler(arch)?;
        let source = workspace().join("xtask/src/runtimes").join(file);
        let mut gcc = command(arch.gcc());
        let assembly = gcc
            .args(["-O2", "-S", "-o-"])
            .args(flags)
            .arg(source)
            .read()?;
        let field = |line: &str| Some(line.strip_prefix("@field ")?.replace(' ', ": "));
        Ok(assembly.lines().filter_map(field).collect())
    });
    let fields = here?;
    ensure!(fields == there?, "{file} differs between architectures");
    Ok(fields)
}

/// Writes a Rust file of the checkout, as rustfmt would have it.
pub fn write_source(path: impl AsRef<Path>, source: &str) -> Result<()> {
    let path = workspace().join(path);
    write(&path, source)?;
    eprintln!("wrote {}", path.display());
    command("rustfmt").arg("--edition=2024").arg(path).run()
}
