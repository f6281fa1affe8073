//! `top` with no terminal: a table at each interval.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::feed::{Window, until_next};
use crate::{
    capture::{
        recorder::Recorder,
        targets::{Target, Watch},
    },
    formats::Format,
    profile::ViewOptions,
};

pub struct Options {
    pub interval: Duration,
    pub window: Option<Duration>,
    pub duration: Option<Duration>,
    pub view_options: ViewOptions,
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
            .map(|duration| duration.saturating_sub(began.elapsed()));
        let last = left.filter(|&left| left <= next);
        ended = watch.wait(Some(last.unwrap_or(next))).is_some() || last.is_some();
        if ended {
            recorder.set_running(false)?;
        }
        let profile = window.add(recorder.cut()?.finish())?;
        let mut table = Vec::new();
        Format::Text.write(
            &profile.filtered(&options.view_options),
            &options.view_options,
            &mut table,
        )?;
        printed = io::stdout().write_all(&[&table[..], b"\n"].concat());
    }
    drop(recorder);
    let status = crate::commands::exit::finish(watch, false)?;
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!(
                "cannot write to stdout: {}",
                crate::sys::text::cause(&error)
            )
        }
        _ => Ok(status),
    }
}
