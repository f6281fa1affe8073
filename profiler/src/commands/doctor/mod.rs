//! `doctor`: what works on this machine, and the remedy for what does not.

mod checks;
mod host;
mod trial;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use self::checks::Verdict;

#[derive(clap::Args)]
#[command(after_help = "\
Run it as you would record: with sudo, and in the same container. It exits with 0 if recording
will work, and with 1 if not.")]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    let findings = checks::examine();
    let works = findings
        .iter()
        .all(|finding| finding.verdict != Verdict::Fails);
    let written = io::stdout().write_all(checks::text(&findings, works).as_bytes());
    // The status is the answer, even for a reader that stops early.
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(!works))),
    }
}
