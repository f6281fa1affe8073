//! `top`: the hottest functions, live.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;

use super::{
    sampling::SamplingArgs,
    shaping::ShapingArgs,
    target::{TargetArgs, duration},
};
use crate::{
    record::Recorder,
    target::{Watch, as_own_failure},
    ui::top::{self, Options},
};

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
    shaping: ShapingArgs,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|it| it.as_millis() >= 100)
        .ok_or("it must be 100ms or more")
}

pub fn run(args: Args) -> Result<ExitCode> {
    show(&args).map_err(|it| as_own_failure(args.target.has_command(), it))
}

fn show(args: &Args) -> Result<ExitCode> {
    let mut shaping = args.shaping.shaping()?;
    shaping.query.limit = Some(args.limit).filter(|&it| it > 0);
    let target = args.target.target()?;
    let settings = args.sampling.settings(&target)?;
    let watch = Watch::new(&target.selector)?;
    let recorder = Recorder::new(&target, &settings)?;
    let options = Options {
        interval: args.interval,
        window: args.window,
        duration: args.duration,
        shaping,
    };
    match !args.batch && top::has_terminal() {
        true => top::interact(recorder, watch, &target, &options),
        false => top::print(recorder, watch, &target, &options),
    }
}
