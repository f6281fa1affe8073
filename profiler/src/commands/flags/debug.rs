//! The flags that say where debug files are.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueHint;

use crate::{
    output::terminal::remark,
    profile::Profile,
    stacks::symbols::{self, DebugFiles, take_server_failures},
    sys::failure::Failure,
};

#[derive(clap::Args)]
pub struct DebugArgs {
    /// Look here too for separate debug files. Repeatable
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dir: Vec<PathBuf>,
    /// Fetch debug files from this server, as well as from those in DEBUGINFOD_URLS. Repeatable
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    debuginfod: Vec<String>,
}

impl DebugArgs {
    pub fn options(&self) -> Result<symbols::Options> {
        if let Some(path) = self.debug_dir.iter().find(|path| !path.is_dir()) {
            anyhow::bail!("--debug-dir {}: there is no such folder", path.display());
        }
        let schemes = ["http://", "https://", "file:///"];
        let is_known = |url: &String| schemes.iter().any(|scheme| url.starts_with(scheme));
        if let Some(url) = self.debuginfod.iter().find(|url| !is_known(url)) {
            return Err(Failure::usage(format!(
                "--debuginfod {url}: the address must start with http://, https:// or file:///"
            )));
        }
        Ok(symbols::Options {
            debug_dirs: self.debug_dir.clone(),
            debuginfod: self.debuginfod.clone(),
            ..symbols::Options::default()
        })
    }

    /// Nothing unless a flag is given, so that `DEBUGINFOD_URLS` alone starts no download.
    pub fn files(&self) -> Result<Option<DebugFiles>> {
        let is_asked = !self.debug_dir.is_empty() || !self.debuginfod.is_empty();
        let options = self.options()?;
        Ok(is_asked.then(|| DebugFiles::new(options)))
    }
}

/// A saved profile, with whatever names the debug files add.
pub fn named(profile: Profile, files: Option<&DebugFiles>) -> Profile {
    let Some(files) = files else {
        return profile;
    };
    let named = files.name(&profile);
    warn_of_server_failures();
    named.remarks.iter().for_each(|text| remark(text));
    named.profile
}

pub fn warn_of_server_failures() {
    for failure in take_server_failures() {
        remark(&failure.as_server_failure());
    }
}
