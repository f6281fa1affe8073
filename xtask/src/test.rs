//! `test`: every check that a change must pass, or the parts that are named.

use std::{env, time::Instant};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    cargo, ebpf,
    flags::Flags,
    lint, setup,
    shell::{Run, is_root, step},
    vm,
};

/// A part's name, and what runs it. Tests are given the arguments that follow `--`.
type Part = (&'static str, fn(&[String]) -> Result<()>);

const PARTS: [Part; 5] = [
    ("lint", |_| lint::all()),
    ("ebpf", |_| ebpf::build(&Arch::ALL, true)),
    ("unit", unit),
    ("e2e", end_to_end),
    ("vm", vm::test_all),
];

pub fn run(mut flags: Flags) -> Result<()> {
    let filters = flags.rest();
    let wanted = flags.words();
    flags.finish()?;
    let names = PARTS.map(|(name, _)| name);
    for name in &wanted {
        ensure!(
            names.contains(&name.as_str()),
            "there is no part `{name}`; the parts are {}",
            names.join(", ")
        );
    }
    if wanted.is_empty() {
        // First, so that sudo asks while someone is still watching.
        setup::all()?;
    }

    let (mut report, mut failed) = (String::new(), Vec::new());
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|part| part == name) {
            step(format!("Checking: {name}"));
            let start = Instant::now();
            let verdict = match part(&filters) {
                Ok(()) => "ok".to_owned(),
                Err(error) => {
                    failed.push(name);
                    format!("FAILED: {error:#}")
                }
            };
            let seconds = start.elapsed().as_secs();
            report += &format!("\n{name:5}{seconds:5} s  {verdict}");
        }
    }
    eprintln!("{report}");
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn unit(filters: &[String]) -> Result<()> {
    setup::packages()?;
    cargo::release("test")
        .args(["--package=profiler", "--package=profiler-common"])
        .args(["--no-fail-fast", "--"])
        .args(filters)
        .run()
}

fn end_to_end(filters: &[String]) -> Result<()> {
    setup::packages()?;
    cargo::profiler()?;
    cargo::release("test")
        .arg(format!("--config=target.'cfg(unix)'.runner={}", runner()))
        .args(["--package=profiler-tests", "--no-fail-fast", "--"])
        .args(filters)
        .run()
}

/// What runs a built test as root, as a TOML array. Cargo itself stays unprivileged. The tests keep
/// this user's compilers, and gain root's programs. They see no sign of sudo, or the profiler would
/// write their files as this user.
fn runner() -> serde_json::Value {
    let sudo = (!is_root()).then_some("sudo");
    let words = "env -u SUDO_UID -u SUDO_GID -u SUDO_USER".split(' ');
    let path = env::var("PATH").unwrap_or_default();
    let kept = ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PROFILER_BIN"]
        .into_iter()
        .filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?)));
    let words = sudo.into_iter().chain(words).map(str::to_owned);
    let path = format!("PATH={path}:/usr/sbin:/sbin");
    words.chain([path]).chain(kept).collect()
}
