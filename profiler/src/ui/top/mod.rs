//! `top`: the last few seconds of a running recording, on a terminal or as printed tables.
//!
//! `feed` keeps the sliding window. A `Scene` is one update, ready to show; `State` is what the keys
//! have chosen, and outlasts it; `draw` puts the two on the screen.

mod draw;
mod feed;
mod flame;
mod held;
mod lists;
mod restore;
mod save;
mod scene;
mod session;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use session::interact;
pub use terminal::has_terminal;

use self::feed::{Window, until_next};
use crate::{
    formats::Format,
    profile::Shaping,
    record::Recorder,
    target::{Target, Watch},
};

pub struct Options {
    pub interval: Duration,
    pub window: Option<Duration>,
    pub duration: Option<Duration>,
    pub shaping: Shaping,
}

/// Prints a table at each interval, and one for what is left at the end.
pub fn print(
    recorder: Recorder,
    mut watch: Watch,
    target: &Target,
    options: &Options,
) -> Result<ExitCode> {
    let mut window = Window::new(options.window.unwrap_or_default());
    recorder.set_running(true)?;
    let began = Instant::now();
    if let Some(command) = &target.command {
        watch.launch(command, true)?;
    }
    let (mut ended, mut printed) = (false, Ok(()));
    while !ended && printed.is_ok() {
        let next = until_next(began, options.interval);
        let left = options
            .duration
            .map(|it| it.saturating_sub(began.elapsed()));
        let last = left.filter(|&it| it <= next);
        ended = watch.wait(Some(last.unwrap_or(next))).is_some() || last.is_some();
        if ended {
            recorder.set_running(false)?;
        }
        let profile = window.add(recorder.cut()?.finish())?;
        let mut table = Vec::new();
        Format::Text.write(
            &profile.filtered(&options.shaping),
            &options.shaping,
            &mut table,
        )?;
        printed = io::stdout().write_all(&[&table[..], b"\n"].concat());
    }
    drop(recorder);
    let status = watch.finish(false)?;
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to stdout: {}", crate::formats::cause(&error))
        }
        _ => Ok(status),
    }
}
