//! `profiler report`: reopen, merge, shape and convert.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use super::flags::{
    debug::{DebugArgs, named},
    input::{InputArgs, LimitArgs, check_stdin_once, warn_of_faults},
    outputs::OutputArgs,
    range::{RangeArgs, Source},
    view::{ViewArgs, pattern},
};
use crate::{
    formats,
    formats::Format,
    output::{Outputs, terminal::remark},
    profile::{Direction, GroupBy, Profile, Query, View},
    sys::failure::Failure,
};

const EXAMPLES: &str = "\
Examples:
  profiler report run.pb.gz                      the hottest functions
  profiler report run.pb.gz --callers malloc     who calls it
  profiler report a.pb.gz b.pb.gz -o both.svg    merge, and draw
  profiler report run.pb.gz --from 2s --to 3s    one second of a --timeline
  profiler report perf.data --tree               another tool's samples";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// pprof, perf.data, folded stacks, or text from `perf script`, bpftrace or bcc, gzipped or not; `-` is stdin. Several are merged
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What each row of the table stands for [default: function]
    #[arg(long)]
    by: Option<By>,
    /// Show the call tree; with --callers or --callees, every level of them
    #[arg(long)]
    tree: bool,
    /// Show who calls the functions that match
    #[arg(long, value_name = "REGEX")]
    callers: Option<String>,
    /// Show what the functions that match call
    #[arg(long, value_name = "REGEX")]
    callees: Option<String>,
    /// Keep only these processes. Repeatable
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    #[command(flatten)]
    range: RangeArgs,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    Module,
    Line,
    Process,
    Title,
    Thread,
    Cgroup,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = args.options.options()?;
    let outputs = args.output.for_reading()?;
    options.query = args.query(&outputs)?;
    check_stdin_once(&args.files)?;

    let timeline = outputs.iter().any(|output| {
        matches!(
            output.format,
            Format::Firefox | Format::Pprof | Format::Html
        )
    });
    let periods =
        args.files.len() > 1 && outputs.iter().any(|output| output.format == Format::Html);
    let debug_files = args.debug.files()?;
    let mut profile = named(args.merged(timeline, periods)?, debug_files.as_ref());
    warn_of_faults(&profile, "");
    for &pid in &args.pid {
        let is_there = profile
            .samples()
            .any(|sample| profile.task_of(sample.task).pid == pid);
        ensure!(
            is_there,
            "no sample is of PID {pid}. `profiler report FILE --by process` lists them"
        );
    }
    options.filters.pids.clone_from(&args.pid);
    let by = options.query.by;
    if matches!(by, GroupBy::Process | GroupBy::Title | GroupBy::Thread) && !profile.knows_tasks() {
        remark("the profile names no processes, so each stack's first frame is taken for one");
        profile = profile.with_roots_as_processes();
    }
    let has_cgroup = |task| !profile.task_of(task).cgroup.is_empty();
    if by == GroupBy::Cgroup && !profile.samples().any(|sample| has_cgroup(sample.task)) {
        remark("the profile names no cgroups. Save the recording as .pb.gz");
    }
    if (by == GroupBy::Line || options.lines) && !profile.has_lines() {
        remark("the profile has no line numbers. Build with -g, and save the recording as .pb.gz");
    }
    let what = match by {
        GroupBy::Module => "module",
        GroupBy::Process => "process",
        GroupBy::Title => "title",
        GroupBy::Thread => "thread",
        GroupBy::Cgroup => "cgroup",
        _ => "function",
    };
    for (_, pattern) in &options.query.around {
        let kept = profile.filtered(&options);
        let found = formats::matching(&View::new(&kept, &options, by), pattern).contains(&true);
        ensure!(
            found,
            "no {what} matches '{pattern}'. `profiler report FILE --by {what}` lists them"
        );
    }
    outputs.write(&profile, &options)?;
    // Freeing a large profile, piece by piece, would only delay the exit.
    std::mem::forget(profile);
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// All the files as one profile, cut to the range.
    fn merged(&self, wants_timeline: bool, wants_periods: bool) -> Result<Profile> {
        // A rotated period with no samples is an empty folded file.
        let is_empty = |path: &&PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.len() == 0)
        };
        let (empty, mut paths): (Vec<&PathBuf>, Vec<_>) = self.files.iter().partition(is_empty);
        if paths.is_empty() {
            // Reading it gives the error.
            paths.push(empty[0]);
        } else {
            empty
                .iter()
                .for_each(|path| remark(&format!("{} has no samples", path.display())));
        }
        let timeline = wants_timeline || self.range.is_given();
        let symbols = self.debug.options()?;
        let loaded = paths.iter().map(|path| {
            Ok(Source {
                path,
                profile: self.input.load(path, timeline, &symbols)?,
            })
        });
        // Only a range needs every file in memory at once, to find the earliest.
        let (mut sources, count): (Box<dyn Iterator<Item = Result<Source>>>, _) =
            match self.range.is_given() {
                true => {
                    let kept = self.range.select(loaded.collect::<Result<_>>()?)?;
                    let count = kept.len();
                    (Box::new(kept.into_iter().map(Ok)), count)
                }
                false if paths.len() == 1 => (Box::new(loaded), 1),
                false => (Box::new(loaded), self.files.len()),
            };
        let Source { path, mut profile } = sources.next().context("no file was given")??;
        let mut had_times = !profile.timeline().is_empty();
        if wants_periods {
            profile.keep_as_period();
        }
        for other in sources {
            let mut other = other?;
            if wants_periods {
                other.profile.keep_as_period();
            }
            had_times |= !other.profile.timeline().is_empty();
            let failed = || {
                format!(
                    "cannot merge {} and {}",
                    path.display(),
                    other.path.display()
                )
            };
            profile.merge(other.profile).with_context(failed)?;
        }
        if count > 1 {
            profile.notes.push(format!("{count} files merged"));
        }
        if wants_timeline && had_times && !profile.has_timeline() {
            remark("the timeline is left out, since not every file has one with a start time");
        }
        Ok(profile)
    }

    fn query(&self, outputs: &Outputs) -> Result<Query> {
        let mut around = Vec::new();
        if let Some(text) = &self.callers {
            around.push((Direction::Callers, pattern("--callers", text)?));
        }
        if let Some(text) = &self.callees {
            around.push((Direction::Callees, pattern("--callees", text)?));
        }
        let is_flat = !self.tree && around.is_empty();
        let answers = |format| match format {
            Format::Text | Format::Markdown => true,
            Format::Json => is_flat,
            _ => is_flat && self.by.is_none(),
        };
        if !outputs.iter().any(|output| answers(output.format)) {
            return Err(Failure::usage(
                "--by, --tree, --callers and --callees are for the text table, and --by for JSON \
                 too. For a graph, use --focus, --reverse, --lines or --split",
            ));
        }
        let by = match self.by.unwrap_or(By::Function) {
            By::Function => GroupBy::Function,
            By::Module => GroupBy::Module,
            By::Line => GroupBy::Line,
            By::Process => GroupBy::Process,
            By::Title => GroupBy::Title,
            By::Thread => GroupBy::Thread,
            By::Cgroup => GroupBy::Cgroup,
        };
        Ok(Query {
            by,
            tree: self.tree,
            around,
            // A tree is bounded already, and its last rows are not its lightest.
            limit: self
                .limit
                .rows(outputs)
                .filter(|_| !self.tree || self.limit.limit.is_some()),
        })
    }
}
