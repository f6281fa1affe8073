//! The tools that check the HTML page's scripts, and running their linter and type checker.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::{
    apt,
    shell::{Run, command, step, workspace, write},
};

/// Installs Chromium and the packages of `tests/viewer`. Gives the folder of their programs.
pub fn install() -> Result<PathBuf> {
    apt::install(&[("chromium", "chromium"), ("nodejs", "node"), ("npm", "npm")])?;
    let folder = workspace().join("tests/viewer");
    let wanted = fs::read(folder.join("package-lock.json"))?;
    let installed = folder.join("node_modules/.installed-lock");
    if fs::read(&installed).ok().as_ref() != Some(&wanted) {
        step("Installing Playwright, TypeScript, Biome and speedscope");
        command("npm")
            .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"])
            .current_dir(&folder)
            .run()?;
        write(&installed, wanted)?;
    }
    Ok(folder.join("node_modules/.bin"))
}

pub fn lint() -> Result<()> {
    let programs = install()?;
    let style = command(programs.join("biome"))
        .args(["check", "--error-on-warnings"])
        .run();
    let types = command(programs.join("tsc"))
        .args(["--project", "tests/viewer"])
        .run();
    style.and(types)
}
