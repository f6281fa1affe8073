//! `profiler report`: reopen, merge, shape and convert.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use super::flags::{
    input::{InputArgs, LimitArgs, check_stdin_once},
    outputs::OutputArgs,
    view::{ViewArgs, pattern},
};
use crate::{
    formats,
    formats::Format,
    output::{Outputs, terminal::remark},
    profile::{Direction, GroupBy, Query, View},
    sys::failure::Failure,
};

const EXAMPLES: &str = "\
Examples:
  profiler report run.pb.gz                      the hottest functions
  profiler report run.pb.gz --callers malloc     who calls it
  profiler report a.pb.gz b.pb.gz -o both.svg    merge, and draw
  perf script | profiler report - --tree         another tool's samples";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// pprof, folded stacks or `perf script` text, gzipped or not; `-` is stdin. Several are merged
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
    #[command(flatten)]
    limit: LimitArgs,
    #[command(flatten)]
    input: InputArgs,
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
    Thread,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = args.options.options()?;
    let outputs = args.output.for_reading()?;
    options.query = args.query(&outputs)?;
    check_stdin_once(&args.files)?;

    // A rotated period with no samples is an empty folded file.
    let is_empty = |path: &&PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.len() == 0)
    };
    let (empty, files): (Vec<&PathBuf>, Vec<_>) = args.files.iter().partition(is_empty);
    let (first, others) = match files.split_first() {
        Some(split) => {
            empty
                .iter()
                .for_each(|path| remark(&format!("{} has no samples", path.display())));
            split
        }
        None => (&empty[0], &[][..]),
    };
    let mut profile = args
        .input
        .load(first, outputs.wants_timeline() && others.is_empty())?;
    for other in others {
        let failed = || format!("cannot merge {} and {}", first.display(), other.display());
        profile
            .merge(args.input.load(other, false)?)
            .with_context(failed)?;
    }
    if !others.is_empty() {
        profile
            .notes
            .push(format!("{} files merged", args.files.len()));
    }
    let by = options.query.by;
    if matches!(by, GroupBy::Process | GroupBy::Thread) && !profile.knows_tasks() {
        remark("the profile names no processes, so each stack's first frame is taken for one");
        profile = profile.with_roots_as_processes();
    }
    if (by == GroupBy::Line || options.lines) && !profile.has_lines() {
        remark("the profile has no line numbers. Build with -g, and save the recording as .pb.gz");
    }
    let what = match by {
        GroupBy::Module => "module",
        GroupBy::Process => "process",
        GroupBy::Thread => "thread",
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
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn query(&self, outputs: &Outputs) -> Result<Query> {
        let mut around = Vec::new();
        if let Some(text) = &self.callers {
            around.push((Direction::Callers, pattern("--callers", text)?));
        }
        if let Some(text) = &self.callees {
            around.push((Direction::Callees, pattern("--callees", text)?));
        }
        let asks = self.by.is_some() || self.tree || !around.is_empty();
        if asks && outputs.iter().all(|output| output.format != Format::Text) {
            return Err(Failure::usage(
                "--by, --tree, --callers and --callees are for the text table. For a graph, use \
                 --focus, --reverse, --lines or --split",
            ));
        }
        let by = match self.by.unwrap_or(By::Function) {
            By::Function => GroupBy::Function,
            By::Module => GroupBy::Module,
            By::Line => GroupBy::Line,
            By::Process => GroupBy::Process,
            By::Thread => GroupBy::Thread,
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
