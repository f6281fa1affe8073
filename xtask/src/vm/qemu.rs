//! Booting a guest. It is emulated, so that any machine can run any guest, and has no network.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail};

use super::Guest;
use crate::{
    apt::Archive,
    arch::Arch,
    shell::{cached, command, step, which},
};

/// After this, a guest is taken to have hung.
const TIME_LIMIT: &str = "20m";
/// See `ran_stale_code`.
const MAX_BOOTS: usize = 3;
/// What `init.sh` prints at the end.
const VERDICT: &str = "guest's exit status: ";

pub struct Qemu {
    arch: Arch,
    /// Where its packages were unpacked, if the machine does not have it.
    tree: Option<PathBuf>,
}

impl Qemu {
    /// The machine's own, or else Debian's, unpacked in the cache. Installing it would make apt
    /// remove any part of QEMU that came from backports.
    pub fn install(arch: Arch) -> Result<Self> {
        if which(&program(arch)).is_some() {
            return Ok(Self { arch, tree: None });
        }
        let package = match arch {
            Arch::X86_64 => "qemu-system-x86",
            Arch::Aarch64 => "qemu-system-arm",
        };
        let tree = Some(cached(package, |folder| {
            step(format!("Fetching {package}"));
            Archive::open(folder, Arch::host()?)?.unpack_with_dependencies(package)
        })?);
        Ok(Self { arch, tree })
    }

    fn command(&self) -> Result<Command> {
        let mut qemu = command("timeout");
        qemu.args(["--foreground", TIME_LIMIT]);
        let Some(tree) = &self.tree else {
            qemu.arg(program(self.arch));
            return Ok(qemu);
        };
        let libraries = format!("lib/{}-linux-gnu", Arch::host()?.name());
        let libraries = [tree.join("usr").join(&libraries), tree.join(&libraries)];
        qemu.arg(tree.join("usr/bin").join(program(self.arch)))
            .env("QEMU_MODULE_DIR", libraries[0].join("qemu"))
            .env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(tree.join(firmware));
        }
        Ok(qemu)
    }

    /// Shows the guest's console, and fails unless its script succeeds.
    pub(super) fn boot(&self, kernel: &Path, initramfs: &Path, guest: Guest) -> Result<()> {
        for _ in 0..MAX_BOOTS {
            let (console, status) = self.run(kernel, initramfs, guest)?;
            match console.rsplit_once(VERDICT) {
                Some((_, rest)) if rest.starts_with('0') => return Ok(()),
                Some(_) => bail!("it ran, and failed"),
                None if ran_stale_code(&console) => step("QEMU ran stale code. Booting again"),
                None => bail!("it crashed, or hung for {TIME_LIMIT} (QEMU's {status})"),
            }
        }
        bail!("QEMU ran stale code {MAX_BOOTS} times")
    }

    /// Returns all that the console showed.
    fn run(&self, kernel: &Path, initramfs: &Path, guest: Guest) -> Result<(String, ExitStatus)> {
        let Guest {
            options, icount, ..
        } = guest;
        let (machine, cpu, console) = match self.arch {
            Arch::X86_64 => ("pc", "qemu64", "ttyS0"),
            // The architected signing algorithm is far slower to emulate.
            Arch::Aarch64 => ("virt", "max,pauth-impdef=on", "ttyAMA0"),
        };
        // A busy host would fail the timer check. The third CPU stays offline until a test wants
        // it. The tests look for the last word.
        let options = format!(
            "console={console} quiet panic=-1 no_timer_check maxcpus=2 {options} profiler-test-guest"
        );
        let mut qemu = self
            .command()?
            .args(["-accel", "tcg", "-machine", machine, "-cpu", cpu])
            .args(icount.into_iter().flat_map(|option| ["-icount", option]))
            .args(["-smp", "3", "-m", "2G", "-no-reboot", "-nodefaults"])
            .args(["-display", "none", "-serial", "stdio", "-append", &options])
            .args([
                Path::new("-kernel"),
                kernel,
                Path::new("-initrd"),
                initramfs,
            ])
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run QEMU")?;
        let console = show(qemu.stdout.take().context("QEMU has no output")?)?;
        Ok((console, qemu.wait()?))
    }
}

/// The kernel patches itself through a breakpoint whenever a tracepoint is switched. One emulated CPU
/// can go on running its translation of that, after another has taken it out. The kernel then dies
/// of a breakpoint that its own dump of the code does not have.
fn ran_stale_code(console: &str) -> bool {
    let oops = console.split_once("int3: 0000 [#1]").map(|(_, oops)| oops);
    let code = oops.and_then(|oops| oops.lines().find(|line| line.contains("Code: ")));
    code.is_some_and(|code| !code.contains("cc <"))
}

fn program(arch: Arch) -> String {
    format!("qemu-system-{}", arch.name())
}

/// Copies `from` to our output as it comes, and returns all of it.
fn show(mut from: impl Read) -> Result<String> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(String::from_utf8_lossy(&all).into_owned());
        }
        io::stdout().write_all(&buffer[..length])?;
        io::stdout().flush()?;
        all.extend(&buffer[..length]);
    }
}

#[test]
fn only_a_breakpoint_that_is_gone_is_the_emulators_fault() {
    let oops = |kind: &str, code: &str| format!("Oops: {kind}: 0000 [#1] SMP\nCode: {code}\n");
    assert!(ran_stale_code(&oops("int3", "00 00 0f <1f> 44 00")));
    assert!(!ran_stale_code(&oops("int3", "00 00 cc <1f> 44 00")));
    assert!(!ran_stale_code(&oops("invalid opcode", "00 <0f> 0b")));
}
