//! Debian packages: installing those that a chore lacks, and unpacking others into a folder.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    arch::Arch,
    shell::{Run, as_root, command, entries, remove_dir, step, which, write},
};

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
    update(apt_get());
    apt_get()
        .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
        .args(missing)
        .run()
}

fn update(mut apt_get: Command) {
    // One unreachable source fails the update, though the packages may come from another.
    if let Err(error) = apt_get.arg("update").run() {
        eprintln!("warning: {error}");
    }
}

fn present(proof: &str) -> bool {
    if proof.starts_with('/') {
        Path::new(proof).exists()
    } else {
        which(proof).is_some()
    }
}

/// The machine's package sources, with lists and downloads of our own. It needs no root, changes
/// nothing on the machine, and can be of another architecture.
pub struct Archive {
    state: PathBuf,
    arch: Arch,
    /// A list that takes the place of the machine's sources.
    sources: Option<PathBuf>,
}

impl Archive {
    /// What it unpacks goes to `folder`.
    pub fn open(folder: &Path, arch: Arch) -> Result<Self> {
        let state = folder.join("apt");
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir_all(state.join("archives/partial"))?;
        let archive = Self {
            state,
            arch,
            sources: None,
        };
        update(archive.tool("apt-get"));
        Ok(archive)
    }

    /// Turns to another suite, on the mirror of Debian that the machine uses.
    pub fn switch_to(&mut self, suite: &str) -> Result<()> {
        const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let mirrors = self
            .tool("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
            .read()?;
        let mirror = mirrors.lines().next();
        let mirror = mirror.context("none of apt's sources is Debian's archive")?;
        let sources = self.state.join("sources.list");
        let line = format!("deb [signed-by={KEYS}] {mirror} {suite} main\n");
        write(&sources, line)?;
        self.sources = Some(sources);
        self.tool("apt-get").arg("update").run()
    }

    fn tool(&self, program: &str) -> Command {
        let (state, arch) = (self.state.display(), self.arch.debian());
        let mut tool = command(program);
        tool.current_dir(self.state.join("archives")).arg("-qq");
        for option in [
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::Cache={state}"),
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            "APT::Sandbox::User=root".into(),
            "Debug::NoLocking=true".into(),
        ] {
            tool.args(["-o", &option]);
        }
        if let Some(sources) = &self.sources {
            let list = format!("Dir::Etc::SourceList={}", sources.display());
            tool.args(["-o", &list, "-o", "Dir::Etc::SourceParts=-"]);
        }
        tool
    }

    /// The names of the packages that start so.
    pub fn names(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.tool("apt-cache").args(["pkgnames", prefix]).read()?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    pub fn download(&self, package: &str) -> Result<()> {
        self.tool("apt-get").args(["download", package]).run()
    }

    /// Unpacks a package, and whatever it needs that the machine lacks.
    pub fn unpack_with_dependencies(self, package: &str) -> Result<()> {
        self.tool("apt-get")
            .args(["install", "--download-only", "--yes"])
            .args(["--no-install-recommends", package])
            .run()?;
        self.unpack_downloads()
    }

    pub fn unpack_downloads(self) -> Result<()> {
        for path in entries(&self.state.join("archives"))? {
            if path.extension().is_some_and(|extension| extension == "deb") {
                let folder = self.state.join("..");
                command("dpkg-deb").arg("-x").args([path, folder]).run()?;
            }
        }
        remove_dir(&self.state)
    }
}
