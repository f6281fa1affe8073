//! `profiler diff`: what got slower or faster.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::{
    outputs::OutputArgs,
    report::{InputArgs, LimitArgs, check_stdin_once},
    shaping::ShapingArgs,
};
use crate::{
    failure::Failure,
    formats::{self, Format, printable},
    profile::{Comparison, Profile, Shaping},
};

const EXAMPLES: &str = "\
Examples:
  profiler diff before.pb.gz after.pb.gz                  a table
  profiler diff before.pb.gz after.pb.gz -o diff.svg      a red and blue flame graph
  profiler diff main.pb.gz branch.pb.gz --fail-above 5    a check for CI";

/// The exit status when a function grew too much.
const GREW: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("format", |it| it.hide_possible_values(true).help("text or svg, whatever the name")))]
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
    shaping: ShapingArgs,
}

fn points(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let valid = number.filter(|it| (0.0..=100.0).contains(it));
    valid.ok_or("give percentage points, from 0 to 100")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut shaping = args.shaping.shaping()?;
    let outputs = args.output.for_reading()?;
    if outputs
        .iter()
        .any(|it| !matches!(it.format, Format::Text | Format::Svg))
    {
        return Err(Failure::wrong_call(
            "diff writes a table (.txt) or a flame graph (.svg)",
        ));
    }
    shaping.query.limit = args.limit.rows(&outputs);
    let paths = [args.before, args.after];
    check_stdin_once(&paths)?;
    let load = |side: usize| -> Result<Profile> {
        let whole = args.input.load(&paths[side], false)?;
        let profile = whole.filtered(&shaping).into_owned();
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
        Format::Svg => formats::write_diff_svg(&comparison, &shaping, to),
        _ => formats::write_diff_text(&comparison, &shaping, to),
    })?;
    args.fail_above
        .map_or(Ok(()), |most| check(&comparison, &shaping, most))?;
    Ok(ExitCode::SUCCESS)
}

fn check(comparison: &Comparison, shaping: &Shaping, most: f64) -> Result<()> {
    let mut grown = comparison.by_function(shaping);
    // The margin keeps a growth of exactly `most` from failing by a rounding error.
    grown.retain(|it| it.total.points() > most + 1e-9 && !it.total.share_is_noise);
    if grown.is_empty() {
        return Ok(());
    }
    grown.sort_by(|a, b| b.total.points().total_cmp(&a.total.points()));
    let mut message = format!("grew by more than {most} points, beyond noise:");
    for it in grown.iter().take(10) {
        let ([before, after], name) = (it.total.shares, it.frame.label());
        message += &format!("\n  {}: {before:.2}% to {after:.2}%", printable(&name));
    }
    if grown.len() > 10 {
        message += &format!("\n  ... and {} more", grown.len() - 10);
    }
    Err(Failure::with_status(GREW, message))
}
