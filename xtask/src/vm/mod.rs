//! `vm`: runs the tests of `tests/guest`, and those of Java and Node, on Debian's kernels under QEMU.

mod image;
mod jit;
mod kernel;
mod python;
mod qemu;
pub mod systemd;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::{
    jit::Jit,
    kernel::{Kernel, Source},
    qemu::Qemu,
};
use crate::{apt, arch::Arch, cargo, flags::Flags, shell::step};

#[derive(Clone, Copy)]
struct Guest {
    name: &'static str,
    arch: Arch,
    /// How its kernel's version begins.
    series: &'static str,
    source: Source,
    /// More words for the kernel's command line.
    options: &'static str,
    /// QEMU's option for keeping time by counting instructions. Of the guests' own tests, such a guest
    /// runs only the ignored ones.
    icount: Option<&'static str>,
    /// Filters for the tests that it runs when none are asked for. With none, it runs them all.
    usual_tests: &'static [&'static str],
    /// With one, it runs that runtime's tests in place of the guests' own.
    jit: Option<Jit>,
}

impl Guest {
    const fn new(name: &'static str, arch: Arch, series: &'static str) -> Self {
        Self {
            name,
            arch,
            series,
            source: Source::Machine,
            options: "",
            icount: None,
            usual_tests: &[],
            jit: None,
        }
    }

    /// When QEMU counts, a sample can fall on any instruction, and not only after a branch.
    const fn with(name: &'static str, jit: Jit) -> Self {
        Self {
            options: "maxcpus=1",
            icount: Some("shift=1,sleep=off"),
            jit: Some(jit),
            ..Self::new(name, Arch::Aarch64, "6.1")
        }
    }
}

const GUESTS: [Guest; 8] = [
    Guest::new("6.1", Arch::X86_64, "6.1"),
    Guest::new("6.12", Arch::X86_64, "6.12"),
    // The other tests show nothing that depends on preemption or on a new verifier.
    Guest {
        source: Source::Backports,
        options: "preempt=full",
        usual_tests: &["counting::", "of_ftrace", "preemption::", "verifier::"],
        ..Guest::new("7", Arch::X86_64, "7")
    },
    Guest::new("arm64", Arch::Aarch64, "6.1"),
    // QEMU has one count for all its CPUs.
    Guest {
        options: "maxcpus=1",
        icount: Some("shift=0"),
        ..Guest::new("arm64-icount", Arch::Aarch64, "6.1")
    },
    Guest::with("arm64-java-17", Jit::Java(17, "bookworm")),
    Guest::with("arm64-java-25", Jit::Java(25, "trixie")),
    Guest::with("arm64-node-20", Jit::Node),
];

/// These run only when they are named.
const OTHER_GUESTS: [Guest; 2] = [
    Guest::with("arm64-java-11", Jit::Java(11, "bullseye")),
    Guest::with("arm64-java-21", Jit::Java(21, "trixie")),
];

pub fn run(mut flags: Flags) -> Result<()> {
    let filters = flags.rest();
    let other_kernel = flags.value("--kernel")?.map(PathBuf::from);
    let other_kernel = other_kernel.map(std::path::absolute).transpose()?;
    let script = flags.value("--run")?;
    let mut guests = flags
        .words()
        .iter()
        .map(|name| named(name))
        .collect::<Result<Vec<_>>>()?;
    flags.finish()?;
    ensure!(
        other_kernel.is_none() || guests.len() == 1,
        "--kernel needs one guest, whose kernel it replaces"
    );
    if guests.is_empty() {
        guests = GUESTS.to_vec();
    }
    boot_each(&guests, other_kernel.as_deref(), |guest| {
        script.clone().unwrap_or_else(|| tests(guest, &filters))
    })
}

pub fn test_all(filters: &[String]) -> Result<()> {
    boot_each(&GUESTS, None, |guest| tests(guest, filters))
}

/// Fetches all that the guests need.
pub fn install() -> Result<()> {
    for guest in GUESTS {
        prepare(guest)?;
        guest.jit.map(Jit::fetch).transpose()?;
    }
    systemd::fetch(GUESTS[0].arch).map(drop)
}

fn prepare(guest: Guest) -> Result<(Qemu, Kernel)> {
    apt::install(&[("cpio", "cpio"), ("golang-go", "go"), ("xz-utils", "xz")])?;
    cargo::install_cross_compiler(guest.arch)?;
    Ok((
        Qemu::install(guest.arch)?,
        Kernel::fetch(guest.arch, guest.series, guest.source)?,
    ))
}

fn named(name: &str) -> Result<Guest> {
    let all = || GUESTS.into_iter().chain(OTHER_GUESTS);
    let known = || Vec::from_iter(all().map(|guest| guest.name)).join(", ");
    let guest = all().find(|guest| guest.name == name);
    guest.with_context(|| format!("there is no guest `{name}`; the guests are {}", known()))
}

/// The shell command that runs the tests. They share one machine's settings, so they take turns,
/// in the order of their names.
fn tests(guest: Guest, filters: &[String]) -> String {
    let quote = |word: &str| format!(" '{}'", word.replace('\'', r"'\''"));
    let filters: String = match filters {
        [] => guest.usual_tests.iter().copied().map(quote).collect(),
        _ => filters.iter().map(|word| quote(word)).collect(),
    };
    if let Some(jit) = guest.jit {
        return jit.tests(&filters);
    }
    let ignored = guest.icount.map_or("", |_| " --ignored");
    format!("guest-tests --test-threads=1 --nocapture --color=never{ignored}{filters}")
}

fn boot_each(
    guests: &[Guest],
    other_kernel: Option<&Path>,
    script: impl Fn(Guest) -> String,
) -> Result<()> {
    let mut failures = Vec::new();
    for &guest in guests {
        if let Err(error) = boot(guest, other_kernel, &script(guest)) {
            failures.push(format!("guest {}: {error:#}", guest.name));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

fn boot(guest: Guest, other_kernel: Option<&Path>, script: &str) -> Result<()> {
    let (qemu, kernel) = prepare(guest)?;
    let initramfs = image::build(guest, &kernel, script)?;
    step(format!("Booting guest {}", guest.name));
    qemu.boot(other_kernel.unwrap_or(&kernel.image), &initramfs, guest)
}
