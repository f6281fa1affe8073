//! Saving the profile that is on the screen.

use std::{path::PathBuf, time::SystemTime};

use anyhow::Result;

use crate::{
    formats::Format,
    output::Outputs,
    profile::{Profile, ViewOptions},
};

/// Writes a flame graph and a pprof file under new names, and says which.
pub fn save(profile: &Profile, options: &ViewOptions) -> Result<String> {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let first = format!("top-{}", time.replace(['-', ':'], ""));
    let paths =
        |stem: &str| ["svg", "pb.gz"].map(|ending| PathBuf::from(format!("{stem}.{ending}")));
    let mut stem = first.clone();
    for number in 2_u64.. {
        if paths(&stem)
            .iter()
            .all(|path| path.symlink_metadata().is_err())
        {
            break;
        }
        stem = format!("{first}-{number}");
    }
    Outputs::new(&paths(&stem), None, Format::Svg)?.write(profile, options)?;
    Ok(format!("Saved {stem}.svg and {stem}.pb.gz"))
}
