//! `list`: the events that this machine has.

mod listing;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::listing::list;
use crate::output::{Destination, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Only this kind (software, hardware, cache, pmu or tracepoint), or the names that contain this
    filter: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let listing = list(args.filter.as_deref())?;
    let width = listing.events.iter().map(|event| event.name.len()).max();
    Destination::Stdout.write(|to| {
        if args.json {
            return writeln!(to, "{:#}", serde_json::json!(listing.events));
        }
        for event in &listing.events {
            let width = width.unwrap_or(0).min(40);
            write!(to, "{:width$}  {}", event.name, event.kind)?;
            match event.aliases.first() {
                Some(alias) if event.kind != "cache" => writeln!(to, ", also {alias}")?,
                _ => writeln!(to)?,
            }
        }
        Ok(())
    })?;
    listing.notes.iter().for_each(|note| terminal::say(note));
    ensure!(
        !listing.events.is_empty() || !listing.notes.is_empty(),
        "no event matches. `profiler list` shows them all"
    );
    Ok(ExitCode::SUCCESS)
}
