//! `profiler diff`: what got slower or faster.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::flags::{
    input::{InputArgs, LimitArgs, check_stdin_once, warn_of_faults},
    outputs::OutputArgs,
    view::ViewArgs,
};
use crate::{
    formats,
    formats::{Format, printable},
    profile::{Comparison, Profile, ViewOptions},
    sys::failure::Failure,
};

const EXAMPLES: &str = "\
Examples:
  profiler diff before.pb.gz after.pb.gz                  a table
  profiler diff before.pb.gz after.pb.gz -o diff.svg      a red and blue flame graph
  profiler diff main.pb.gz branch.pb.gz --fail-above 5    a check for CI";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("format", |arg| arg.hide_possible_values(true).help("text or svg, whatever the name")))]
pub struct Args {
    /// The earlier profile, in any format that `report` reads
    before: PathBuf,
    /// The later profile
    after: PathBuf,
    /// Compare weights, not shares: for two runs that did the same work
    #[arg(long)]
    absolute: bool,
    /// Exit with 3 if a function's total share grew by more than this, beyond noise
    #[arg(long, value_name = "POINTS", value_parser = points, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    #[command(flatten)]
    limit: LimitArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    options: ViewArgs,
}

fn points(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let valid = number.filter(|percent| (0.0..=100.0).contains(percent));
    valid.ok_or("give percentage points, from 0 to 100")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = args.options.options()?;
    let outputs = args.output.for_reading()?;
    if outputs
        .iter()
        .any(|output| !matches!(output.format, Format::Text | Format::Svg))
    {
        return Err(Failure::usage(
            "diff writes a table (.txt) or a flame graph (.svg)",
        ));
    }
    options.query.limit = args.limit.rows(&outputs);
    let paths = [args.before, args.after];
    check_stdin_once(&paths)?;
    let load = |side: usize| -> Result<Profile> {
        let whole = args.input.load(&paths[side], false)?;
        warn_of_faults(&whole, &format!("{}: ", paths[side].display()));
        let profile = whole.filtered(&options).into_owned();
        // Passing a check with nothing to compare would hide a recording that failed.
        if profile.total().weight == 0 && (!args.absolute || args.fail_above.is_some()) {
            let remedy = match (whole.total().weight, args.fail_above) {
                (0, None) => "Try --absolute",
                (0, Some(_)) => "Record it again",
                _ => "The filters drop them all",
            };
            anyhow::bail!(
                "{} has no samples to take shares of. {remedy}",
                paths[side].display()
            );
        }
        Ok(profile)
    };
    let failed = || {
        format!(
            "cannot compare {} and {}",
            paths[0].display(),
            paths[1].display()
        )
    };
    let comparison = Comparison::new([load(0)?, load(1)?], args.absolute).with_context(failed)?;
    outputs.write_with(|output, to| match output.format {
        Format::Svg => formats::write_diff_svg(&comparison, &options, to),
        _ => formats::write_diff_text(&comparison, &options, to),
    })?;
    args.fail_above
        .map_or(Ok(()), |most| check(&comparison, &options, most))?;
    Ok(ExitCode::SUCCESS)
}

fn check(comparison: &Comparison, options: &ViewOptions, most: f64) -> Result<()> {
    let mut grown = comparison.by_function(options);
    // The margin keeps a growth of exactly `most` from failing by a rounding error.
    grown
        .retain(|function| function.total.points() > most + 1e-9 && !function.total.share_is_noise);
    if grown.is_empty() {
        return Ok(());
    }
    grown.sort_by(|a, b| b.total.points().total_cmp(&a.total.points()));
    let mut message = format!("grew by more than {most} points, beyond noise:");
    for difference in grown.iter().take(10) {
        let ([before, after], name) = (difference.total.shares, difference.frame.label());
        message += &format!("\n  {}: {before:.2}% to {after:.2}%", printable(&name));
    }
    if grown.len() > 10 {
        message += &format!("\n  ... and {} more", grown.len() - 10);
    }
    Err(Failure::Regression(message).into())
}
