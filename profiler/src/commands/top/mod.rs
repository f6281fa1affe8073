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
mod tables;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;

use self::tables::Options;
use super::{
    exit::explain_beside_command,
    flags::{
        sampling::SamplingArgs,
        target::{TargetArgs, duration},
        view::ViewArgs,
    },
};
use crate::capture::{recorder::Recorder, targets::Watch};

#[derive(clap::Args)]
pub struct Args {
    /// How often to update
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// How much of the past to show [default: 10s, or one interval with no terminal]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    window: Option<Duration>,
    /// Quit after this long
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Print a table at each interval, as with no terminal
    #[arg(short, long)]
    batch: bool,
    /// The most rows in a printed table; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    view_options: ViewArgs,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|interval| interval.as_millis() >= 100)
        .ok_or("it must be 100ms or more")
}

pub fn run(args: Args) -> Result<ExitCode> {
    show(&args).or_else(|error| Ok(explain_beside_command(args.target.has_command(), &error)))
}

fn show(args: &Args) -> Result<ExitCode> {
    let mut view_options = args.view_options.options()?;
    view_options.query.limit = Some(args.limit).filter(|&rows| rows > 0);
    let target = args.target.target()?;
    let settings = args.sampling.settings(&target)?;
    let watch = Watch::new(&target.selector)?;
    let recorder = Recorder::new(&target, &settings, watch.on_failure())?;
    let options = Options {
        interval: args.interval,
        window: args.window,
        duration: args.duration,
        view_options,
    };
    match !args.batch && terminal::has_terminal() {
        true => session::interact(recorder, watch, &target, &options),
        false => tables::print(recorder, watch, &target, &options),
    }
}
