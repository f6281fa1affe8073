//! The project's chores, run as `cargo xtask CHORE`. `docs/development.md` describes them.

mod apt;
mod arch;
mod bench;
mod cargo;
mod demo;
mod dist;
mod e2e;
mod ebpf;
mod flags;
mod layers;
mod lint;
mod runtimes;
mod setup;
mod shell;
mod test;
mod viewer;
mod vm;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};

use crate::flags::Flags;

const USAGE: &str = "\
Usage: cargo xtask CHORE

  demo                                 build, and draw a first flame graph
  test [NAME...] [-- FILTER...]        run the checks for this machine, or those named:
       [--jobs N]                        sets: quick, host, extra, all
                                         parts: style, lint, ebpf, unit, smoke, e2e, versions, vm
  setup                                only install what the checks need
  build-ebpf [--check] [--arch ARCH]   rebuild the committed eBPF objects, or compare with them
  offsets [LANGUAGE...]                remake the committed offsets of the runtimes' versions
  vm [GUEST...] [-- FILTER...]         test on other kernels, under QEMU: 6.1, 6.12, arm64
     [--kernel IMAGE] [--run COMMAND]  boot this kernel; run this and not the tests
  bench [JOB...] [--runs N]            measure the profiler, beside perf and others
  dist                                 make a tarball and a .deb in target/dist";

fn main() -> ExitCode {
    let result = if ebpf::wrapper::called_by_cargo() {
        ebpf::wrapper::run()
    } else {
        chore()
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn chore() -> Result<()> {
    let mut args = env::args().skip(1);
    let chore = args.next().unwrap_or_default();
    let flags = Flags::new(args);
    match chore.as_str() {
        "bench" => bench::run(flags),
        "build-ebpf" => ebpf::run(flags),
        "demo" => demo::run(flags),
        "dist" => dist::run(flags),
        "offsets" => runtimes::offsets(flags),
        "setup" => setup::run(flags),
        "test" => test::run(flags),
        "vm" => vm::run(flags),
        "" | "help" | "-h" | "--help" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no chore `{chore}`\n\n{USAGE}"),
    }
}
