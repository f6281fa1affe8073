//! `doctor`: what works on this machine, and the remedy for what does not.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::doctor::{self, Verdict};

#[derive(clap::Args)]
#[command(after_help = "\
Run it as you would record: with sudo, and in the same container. It exits with 0 if recording
will work, and with 1 if not.")]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    let findings = doctor::examine();
    let works = findings.iter().all(|it| it.verdict != Verdict::Fails);
    let written = io::stdout().write_all(doctor::text(&findings, works).as_bytes());
    // The status is the answer, even for a reader that stops early.
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(!works))),
    }
}
