//! `vm`: runs the tests of `tests/guest` on Debian's kernels, under QEMU.

mod image;
mod kernel;
mod python;
mod qemu;
pub mod systemd;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::{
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
    /// Whether QEMU counts instructions. It is then slow, so the guest runs only the ignored tests.
    icount: bool,
    /// Filters for the tests that it runs when none are asked for. With none, it runs them all.
    usual_tests: &'static [&'static str],
}

const GUESTS: [Guest; 5] = [
    Guest {
        name: "6.1",
        arch: Arch::X86_64,
        series: "6.1",
        source: Source::Machine,
        options: "",
        icount: false,
        usual_tests: &[],
    },
    Guest {
        name: "6.12",
        arch: Arch::X86_64,
        series: "6.12",
        source: Source::Machine,
        options: "",
        icount: false,
        usual_tests: &[],
    },
    // The other tests show nothing that depends on preemption or on a new verifier.
    Guest {
        name: "7",
        arch: Arch::X86_64,
        series: "7",
        source: Source::Backports,
        options: "preempt=full",
        icount: false,
        usual_tests: &["counting::", "of_ftrace", "preemption::", "verifier::"],
    },
    Guest {
        name: "arm64",
        arch: Arch::Aarch64,
        series: "6.1",
        source: Source::Machine,
        options: "",
        icount: false,
        usual_tests: &[],
    },
    // QEMU has one count for all its CPUs.
    Guest {
        name: "arm64-icount",
        arch: Arch::Aarch64,
        series: "6.1",
        source: Source::Machine,
        options: "maxcpus=1",
        icount: true,
        usual_tests: &[],
    },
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
    let known = || GUESTS.map(|guest| guest.name).join(", ");
    let guest = GUESTS.into_iter().find(|guest| guest.name == name);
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
    let ignored = if guest.icount { " --ignored" } else { "" };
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
