//! The JVMs that Debian lacks. A JVM describes itself, so there is no table of offsets.

use std::path::PathBuf;

use anyhow::Result;

use super::{Language, conda};

pub const LANGUAGE: Language = Language {
    name: "java",
    install,
    offsets: || Ok(()),
};

const VERSIONS: [u32; 3] = [11, 21, 25];

fn install() -> Result<Vec<PathBuf>> {
    let java = |version: &u32| {
        let package = format!("openjdk={version}");
        // Its dependencies are for drawing windows.
        let prefix = conda(&format!("java-{version}"), &["--no-deps", &package])?;
        Ok(prefix.join("lib/jvm/bin/java"))
    };
    VERSIONS.iter().map(java).collect()
}
