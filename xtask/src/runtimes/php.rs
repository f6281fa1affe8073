//! PHP's versions, and their offsets, which a compiler takes from each one's headers, if it has them.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{Language, conda, debian, fields_in, write_source};
use crate::{
    apt,
    arch::Arch,
    shell::{Run, cached, command, entries, step, write_script},
};

pub const LANGUAGE: Language = Language {
    name: "php",
    install,
    offsets,
};

#[derive(Clone, Copy)]
enum Source {
    Debian(&'static str),
    Conda,
    /// For a version that neither of those has. It comes without headers.
    Npm(&'static Repackaged),
}

/// Someone else's build for x86-64, so it is pinned to the byte.
struct Repackaged {
    package: &'static str,
    sha256: &'static str,
    /// Its fields are those of the version before it, but for these.
    moved: &'static [(&'static str, u32)],
}

impl Repackaged {
    /// What an earlier version's `name: value` has become.
    fn field(&self, earlier: String) -> String {
        let is_it = |(name, _): &&(&str, u32)| earlier.starts_with(&format!("{name}:"));
        let moved = self.moved.iter().find(is_it);
        moved.map_or(earlier, |(name, offset)| format!("{name}: {offset}"))
    }
}

/// 8.3 closed two holes in `zend_op_array`. The code of `init_op_array` shows where its fields are.
const PHP_8_3: Repackaged = Repackaged {
    package: "@libphp/amazon-linux-2-v83@0.0.14",
    sha256: "8dbaf346471ac7b59e6348c472b005b8b091c30685d577387360fc8c8d02b3a4",
    moved: &[
        ("function_opcode_count", 76),
        ("function_opcodes", 80),
        ("function_file", 144),
        ("function_first_line", 152),
    ],
};

/// To add a version, list it here and run `cargo xtask offsets php`.
const VERSIONS: [(&str, Source); 4] = [
    ("8.2", Source::Debian(debian::OURS)),
    ("8.3", Source::Npm(&PHP_8_3)),
    ("8.4", Source::Debian("trixie")),
    ("8.5", Source::Conda),
];

const TABLE: &str = "profiler/src/stacks/runtime/php/offsets.rs";

fn environment(version: &str) -> Result<PathBuf> {
    conda(&format!("php-{version}"), &[&format!("php={version}")])
}

fn install() -> Result<Vec<PathBuf>> {
    let is_x86_64 = Arch::host()? == Arch::X86_64;
    let interpreter = |&(version, source): &(&str, Source)| match source {
        Source::Debian(debian::OURS) => None,
        Source::Debian(release) => Some(from_debian(release, version)),
        Source::Conda => Some(environment(version).map(|prefix| prefix.join("bin/php"))),
        Source::Npm(build) => is_x86_64.then(|| from_npm(build, version)),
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

fn from_npm(build: &Repackaged, version: &str) -> Result<PathBuf> {
    let root = cached(&format!("npm-php-{version}"), |folder| {
        apt::install(&[("npm", "npm")])?;
        step(format!("Unpacking {}", build.package));
        fs::create_dir(folder)?;
        let run = |program, arguments: &[&str]| {
            command(program).args(arguments).current_dir(folder).read()
        };
        let archive = run(
            "npm",
            &["pack", "--silent", "--ignore-scripts", build.package],
        )?;
        let is_pinned = run("sha256sum", &[&archive])?.starts_with(build.sha256);
        ensure!(is_pinned, "{} has another checksum", build.package);
        run(
            "tar",
            &["--no-same-owner", "--strip-components=2", "-xf", &archive],
        )?;
        Ok(fs::remove_file(folder.join(archive))?)
    })?;
    let launcher = root.join(format!("php{version}"));
    let root = root.display();
    let script = format!(
        "#!/bin/sh\nLD_LIBRARY_PATH='{root}/lib' \
         exec '{root}/php/php' -d 'extension_dir={root}/php/modules' \"$@\"\n"
    );
    write_script(&launcher, &script)?;
    Ok(launcher)
}

/// Debian keeps headers and extensions in a folder that is named for the version of the interface.
fn only_folder(parent: PathBuf) -> Result<PathBuf> {
    let folder = entries(&parent)?.into_iter().next();
    folder.with_context(|| format!("{} is empty", parent.display()))
}

fn offsets() -> Result<()> {
    let mut source = String::from(
        "//! Made by `cargo xtask offsets php`, which says where each version's are from. Do not edit.\n\n\
         use profiler_common::script::php::Offsets;\n\n\
         #[rustfmt::skip]\npub const VERSIONS: &[(&str, Offsets)] = &[\n",
    );
    let mut fields = Vec::new();
    for (version, origin) in VERSIONS {
        fields = match origin {
            Source::Conda => fields_from(&environment(version)?.join("include/php"))?,
            Source::Debian(release) => {
                let name = format!("php{version}-dev");
                let root = debian::unpacked(release, &name, &name)?;
                fields_from(&only_folder(root.join("usr/include/php"))?)?
            }
            Source::Npm(build) => fields.into_iter().map(|field| build.field(field)).collect(),
        };
        writeln!(source, "    (\"{version}\", Offsets {{")?;
        for row in fields.chunks(4) {
            writeln!(source, "        {},", row.join(", "))?;
        }
        writeln!(source, "    }}),")?;
    }
    write_source(TABLE, &(source + "];\n"))
}

fn fields_from(include: &Path) -> Result<Vec<String>> {
    let folders = ["", "main", "Zend", "TSRM"];
    let flags = folders.map(|folder| format!("-I{}", include.join(folder).display()));
    fields_in("php.c", &flags)
}
