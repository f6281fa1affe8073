//! Installing the Debian packages that a chore lacks.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{Run, as_root, step, which};

/// A package, and the program or absolute path that shows that it, or its like, is there.
pub type Need<'a> = (&'a str, &'a str);

/// Installs the packages whose proof is missing. With none missing, it needs no root.
pub fn install(needs: &[Need]) -> Result<()> {
    let missing: Vec<&str> = needs
        .iter()
        .filter(|(_, proof)| !present(proof))
        .map(|(package, _)| *package)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    ensure!(
        which("apt-get").is_some(),
        "there is no apt-get here; install your system's equivalents of Debian's {list}"
    );
    step(format!("Installing {list}"));
    let apt_get = || {
        let mut command = as_root("env");
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command.args(["-o", "DPkg::Lock::Timeout=600"]);
        command
    };
    // One unreachable source fails the update, though the packages may come from another.
    if let Err(error) = apt_get().arg("update").run() {
        eprintln!("warning: {error}");
    }
    apt_get()
        .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
        .args(missing)
        .run()
}

fn present(proof: &str) -> bool {
    if proof.starts_with('/') {
        Path::new(proof).exists()
    } else {
        which(proof).is_some()
    }
}
