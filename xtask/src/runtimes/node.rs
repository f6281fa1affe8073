//! Node's versions. What V8 does not say of itself is in the profiler's own short table.

use std::path::PathBuf;

use anyhow::Result;

use super::{Language, conda};

pub const LANGUAGE: Language = Language {
    name: "node",
    install,
    offsets: || Ok(()),
};

const VERSIONS: [u32; 2] = [22, 24];

fn install() -> Result<Vec<PathBuf>> {
    let node = |version: &u32| {
        let prefix = conda(&format!("node-{version}"), &[&format!("nodejs={version}")])?;
        Ok(prefix.join("bin/node"))
    };
    VERSIONS.iter().map(node).collect()
}
