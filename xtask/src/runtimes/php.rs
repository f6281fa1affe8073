//! PHP's versions, and their offsets, which a compiler takes from each one's own headers.

use std::{fmt::Write, path::PathBuf};

use anyhow::{Context, Result};

use super::{Language, conda, debian, fields_in, write_source};
use crate::shell::entries;

pub const LANGUAGE: Language = Language {
    name: "php",
    install,
    offsets,
};

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Debian(&'static str),
    Conda,
}

/// To add a version, list it here and run `cargo xtask offsets php`. Neither source has 8.3.
const VERSIONS: [(&str, Source); 3] = [
    ("8.2", Source::Debian(debian::OURS)),
    ("8.4", Source::Debian("trixie")),
    ("8.5", Source::Conda),
];

const TABLE: &str = "profiler/src/stacks/runtime/php/offsets.rs";

fn environment(version: &str) -> Result<PathBuf> {
    conda(&format!("php-{version}"), &[&format!("php={version}")])
}

fn install() -> Result<Vec<PathBuf>> {
    let interpreter = |&(version, source): &(&str, Source)| match source {
        Source::Debian(debian::OURS) => None,
        Source::Debian(release) => Some(from_debian(release, version)),
        Source::Conda => Some(environment(version).map(|prefix| prefix.join("bin/php"))),
    };
    VERSIONS.iter().filter_map(interpreter).collect()
}

fn from_debian(release: &str, version: &str) -> Result<PathBuf> {
    let packages = format!(
        "php{version}-cli php{version}-opcache libargon2-1 libc6 libpcre2-8-0 libsodium23 \
         libssl3t64 libxml2"
    );
    let root = debian::unpacked(release, &format!("php-{version}"), &packages)?;
    let extensions = only_folder(root.join("usr/lib/php"))?;
    let flags = format!("-d 'extension_dir={}'", extensions.display());
    debian::launcher(&root, &format!("php{version}"), &flags)
}

/// Debian keeps headers and extensions in a folder that is named for the version of the interface.
fn only_folder(parent: PathBuf) -> Result<PathBuf> {
    let folder = entries(&parent)?.into_iter().next();
    folder.with_context(|| format!("{} is empty", parent.display()))
}

fn offsets() -> Result<()> {
    let mut source = String::from(
        "//! Made by `cargo xtask offsets php`, from each version's own headers. Do not edit.\n\n\
         use profiler_common::script::php::Offsets;\n\n\
         #[rustfmt::skip]\npub const VERSIONS: &[(&str, Offsets)] = &[\n",
    );
    for (version, origin) in VERSIONS {
        let include = match origin {
            Source::Conda => environment(version)?.join("include/php"),
            Source::Debian(release) => {
                let name = format!("php{version}-dev");
                only_folder(debian::unpacked(release, &name, &name)?.join("usr/include/php"))?
            }
        };
        let flags = ["", "main", "Zend", "TSRM"];
        let flags = flags.map(|folder| format!("-I{}", include.join(folder).display()));
        writeln!(source, "    (\"{version}\", Offsets {{")?;
        for row in fields_in("php.c", &flags)?.chunks(4) {
            writeln!(source, "        {},", row.join(", "))?;
        }
        writeln!(source, "    }}),")?;
    }
    write_source(TABLE, &(source + "];\n"))
}
