//! A JVM or Node for arm64, and the workloads of its tests, for a guest's file system.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    arch::Arch,
    runtimes::debian,
    shell::{Run, command, copy, workspace},
};

/// The tests run each scene this many times longer than on a real processor, and sample as much
/// less often.
const SLOWDOWN: u32 = 2;

/// What Debian 13's Node needs in order to start.
const NODE_PACKAGES: &str = "nodejs libnode115 node-acorn node-cjs-module-lexer node-minimatch \
    node-undici libbrotli1 libcares2 libicu76 libnghttp2-14 libssl3t64 libuv1t64 libzstd1";

#[derive(Clone, Copy)]
pub enum Jit {
    /// A version, and a release of Debian that has it.
    Java(u32, &'static str),
    Node,
}

impl Jit {
    /// The folders of its files, and of libraries that are new enough for any release.
    pub fn fetch(self) -> Result<[PathBuf; 2]> {
        let unpacked = |release, name: &str, packages: &str| {
            debian::unpacked_for(Arch::Aarch64, release, &format!("{name}-arm64"), packages)
        };
        let own = match self {
            Self::Java(version, release) => {
                let jre = format!("openjdk-{version}-jre-headless");
                unpacked(release, &jre, &jre)?
            }
            Self::Node => unpacked("trixie", "nodejs", NODE_PACKAGES)?,
        };
        let libraries = "libc6 libgcc-s1 libstdc++6 zlib1g";
        Ok([own, unpacked("trixie", "libraries", libraries)?])
    }

    /// The command for its tests in `tests/tests/scripts`, less those that need a C compiler.
    pub fn tests(self, filters: &str) -> String {
        let (module, program) = match self {
            Self::Java(version, _) => (
                "java",
                format!("/usr/lib/jvm/java-{version}-openjdk-arm64/bin/java"),
            ),
            Self::Node => ("node", "/usr/bin/node".into()),
        };
        let variable = format!("PROFILER_{}={program}", module.to_uppercase());
        let all = format!(" {module}::");
        format!(
            "{variable} PROFILER_SLOWDOWN={SLOWDOWN} PROFILER_BUILT=/built guest-tests \
            --test-threads=1 --color=never --skip an_unknown_layout{}",
            if filters.is_empty() { &all } else { filters }
        )
    }

    pub fn add(self, root: &Path) -> Result<()> {
        for folder in self.fetch()? {
            command("cp").arg("-aT").arg(folder).arg(root).run()?;
        }
        symlink("usr/lib", root.join("lib"))?;
        let script = workspace().join("tests/workloads/tiers.js");
        copy(&script, &root.join(script.strip_prefix("/")?))?;
        for source in ["Tiers.java", "Named.java"] {
            command("javac")
                .args(["--release", "11", "-d"])
                .arg(root.join("built").join(source))
                .arg(format!("tests/workloads/{source}"))
                .run()?;
        }
        Ok(())
    }
}
