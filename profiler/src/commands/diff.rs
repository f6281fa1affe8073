//! `profiler diff`: what got slower or faster.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};

use super::flags::{
    debug::{DebugArgs, named},
    input::{InputArgs, LimitArgs, check_stdin_once, warn_of_faults},
    outputs::OutputArgs,
    view::ViewArgs,
};
use crate::{
    formats,
    formats::{Format, printable},
    output::terminal::remark,
    profile::{Comparison, Profile, Verdict, ViewOptions},
    stacks::symbols::DebugFiles,
    sys::failure::Failure,
};

const EXAMPLES: &str = "\
Examples:
  profiler diff before.pb.gz after.pb.gz                       a table
  profiler diff before.pb.gz after.pb.gz -o diff.svg           a red and blue flame graph
  profiler diff base*.pb.gz --vs new*.pb.gz --fail-slower 5    a check for CI";

/// How many functions a failed check names.
const MAX_NAMED: usize = 10;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("format", |arg| arg.hide_possible_values(true).help("text, svg, html, json or markdown, whatever the name")))]
pub struct Args {
    /// The earlier profile and the later one, in any format that `report` reads. With --vs, the
    /// earlier runs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The later runs. Noise is then judged by the runs' spread
    #[arg(long, value_name = "FILE", num_args = 1..)]
    vs: Vec<PathBuf>,
    /// Compare weights, not shares: for two runs that did the same work
    #[arg(long)]
    absolute: bool,
    /// Exit with 3 if a function's total share grew by more than this, beyond noise
    #[arg(long, value_name = "POINTS", value_parser = points, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Exit with 3 if the total weight, or that of a function which matters to it, grew by more than
    /// this, beyond noise. Implies --absolute
    #[arg(long, value_name = "PERCENT", value_parser = growth, allow_negative_numbers = true)]
    fail_slower: Option<f64>,
    #[command(flatten)]
    limit: LimitArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    debug: DebugArgs,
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

fn growth(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let valid = number.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    valid.ok_or("give a percentage of 0 or more, like 5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = args.options.options()?;
    let outputs = args.output.for_reading()?;
    let formats = [
        Format::Text,
        Format::Svg,
        Format::Html,
        Format::Json,
        Format::Markdown,
    ];
    if !outputs
        .iter()
        .all(|output| formats.contains(&output.format))
    {
        return Err(Failure::usage(
            "diff writes a table (.txt, .json, .md) or a flame graph (.svg, .html)",
        ));
    }
    options.query.limit = args.limit.rows(&outputs);
    if args.absolute && args.fail_above.is_some() && args.fail_slower.is_none() {
        remark(
            "--fail-above goes by share, even with --absolute. To check cost, use --fail-slower",
        );
    }
    let comparison = args.comparison(&options)?;
    options.runtime_frames |= comparison.lacks_modules();
    let verdict = args
        .fail_slower
        .map(|limit| comparison.verdict(&options, limit));
    let verdict = verdict.as_ref();
    outputs.write_with(|output, to| match output.format {
        Format::Svg => formats::write_diff_svg(&comparison, &options, to),
        Format::Html => formats::write_diff_html(&comparison, &options, to),
        Format::Json => formats::write_diff_json(&comparison, verdict, &options, to),
        Format::Markdown => formats::write_diff_markdown(&comparison, verdict, &options, to),
        _ => formats::write_diff_text(&comparison, &options, to),
    })?;
    let failures = [
        verdict.and_then(|verdict| check_cost(&comparison, verdict)),
        (args.fail_above).and_then(|most| check_shares(&comparison, &options, most)),
    ];
    let failures: Vec<String> = failures.into_iter().flatten().collect();
    match failures.is_empty() {
        true => Ok(ExitCode::SUCCESS),
        false => Err(Failure::Regression(failures.join("\n")).into()),
    }
}

impl Args {
    fn comparison(&self, options: &ViewOptions) -> Result<Comparison> {
        let [before, after] = match (self.files.len(), self.vs.len()) {
            (2, 0) => [&self.files[..1], &self.files[1..]],
            (_, 0) => {
                return Err(Failure::usage(
                    "diff takes two profiles, BEFORE AFTER, or several runs: BEFORE... --vs AFTER...",
                ));
            }
            _ => [&self.files[..], &self.vs[..]],
        };
        check_stdin_once(&[before, after].concat())?;
        let debug_files = self.debug.files()?;
        let load_all = |paths: &[PathBuf]| -> Result<Vec<Profile>> {
            paths
                .iter()
                .map(|path| self.load(path, debug_files.as_ref(), options))
                .collect()
        };
        let runs = [load_all(before)?, load_all(after)?];
        let [before, after] = [before, after].map(|paths| match paths {
            [path] => path.display().to_string(),
            _ => format!("{} runs from {}", paths.len(), paths[0].display()),
        });
        Comparison::new(runs, self.absolute || self.fail_slower.is_some())
            .with_context(|| format!("cannot compare {before} and {after}"))
    }

    fn load(
        &self,
        path: &Path,
        debug_files: Option<&DebugFiles>,
        options: &ViewOptions,
    ) -> Result<Profile> {
        let whole = self.input.load(path, false, &self.debug.options()?)?;
        let whole = named(whole, debug_files);
        warn_of_faults(&whole, &format!("{}: ", path.display()));
        let profile = whole.filtered(options).into_owned();
        // Passing a check with nothing to compare would hide a recording that failed.
        let is_check = self.fail_above.or(self.fail_slower).is_some();
        if profile.total().weight == 0 && (!self.absolute || is_check) {
            let remedy = match (whole.total().weight, is_check) {
                (0, false) => "Try --absolute",
                (0, true) => "Record it again",
                _ => "The filters drop them all",
            };
            anyhow::bail!(
                "{} has no samples to take shares of. {remedy}",
                path.display()
            );
        }
        Ok(profile)
    }
}

/// Says how a check that passes went, and returns the words for one that fails.
fn check_cost(comparison: &Comparison, verdict: &Verdict) -> Option<String> {
    if !comparison.has_several_runs() {
        remark("one run a side cannot show how much runs vary. For that, give several, with --vs");
    }
    let measure = &comparison.sides[0].meta.measure;
    if !verdict.fails() {
        remark(&verdict.describe(measure));
        return None;
    }
    let functions = verdict.functions.iter();
    let lines = functions.map(|growth| format!("{}: {}", growth.name, growth.describe(measure)));
    Some(listed(&verdict.describe(measure), lines))
}

fn check_shares(comparison: &Comparison, options: &ViewOptions, most: f64) -> Option<String> {
    let mut grown = comparison.by_function(options);
    // The margin keeps a growth of exactly `most` from failing by a rounding error.
    grown
        .retain(|function| function.total.points() > most + 1e-9 && !function.total.share_is_noise);
    grown.sort_by(|a, b| b.total.points().total_cmp(&a.total.points()));
    let lines = grown.iter().map(|difference| {
        let ([before, after], name) = (difference.total.shares, difference.frame.label());
        format!("{name}: {before:.2}% to {after:.2}%")
    });
    let heading = format!("grew by more than {most} points, beyond noise:");
    (!grown.is_empty()).then(|| listed(&heading, lines))
}

fn listed(heading: &str, lines: impl ExactSizeIterator<Item = String>) -> String {
    let (mut message, count) = (printable(heading).into_owned(), lines.len());
    for line in lines.take(MAX_NAMED) {
        message += &format!("\n  {}", printable(&line));
    }
    if count > MAX_NAMED {
        message += &format!("\n  ... and {} more", count - MAX_NAMED);
    }
    message
}
