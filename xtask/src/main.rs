//! The project's chores, run as `cargo xtask CHORE`. `docs/development.md` describes them.

mod apt;
mod arch;
mod ebpf;
mod flags;
mod shell;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};

use crate::flags::Flags;

const USAGE: &str = "\
Usage: cargo xtask CHORE

  build-ebpf [--check] [--arch ARCH]   rebuild the committed eBPF objects, or compare with them";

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
        "build-ebpf" => ebpf::run(flags),
        "" | "help" | "-h" | "--help" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no chore `{chore}`\n\n{USAGE}"),
    }
}
