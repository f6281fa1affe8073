//! `profiler report`: reopen, merge, shape and convert.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};

use super::{
    outputs::OutputArgs,
    shaping::{ShapingArgs, pattern},
};
use crate::{
    failure::Failure,
    formats::{self, Format, Reading},
    output::Outputs,
    profile::{Direction, Grain, Profile, Query, View},
};

const EXAMPLES: &str = "\
Examples:
  profiler report run.pb.gz                      the hottest functions
  profiler report run.pb.gz --callers malloc     who calls it
  profiler report a.pb.gz b.pb.gz -o both.svg    merge, and draw
  perf script | profiler report - --tree         another tool's samples";

/// How many rows a terminal gets unless `--limit` says.
const TERMINAL_ROWS: usize = 40;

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
    shaping: ShapingArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    Module,
    Line,
    Process,
    Thread,
}

#[derive(clap::Args)]
pub struct LimitArgs {
    /// The most rows in a table; 0 is all [default: 40 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
}

impl LimitArgs {
    pub fn rows(&self, outputs: &Outputs) -> Option<usize> {
        let only_terminal = outputs
            .iter()
            .all(|it| it.is_terminal() || it.format != Format::Text);
        self.limit
            .or(only_terminal.then_some(TERMINAL_ROWS))
            .filter(|&it| it > 0)
    }
}

#[derive(clap::Args)]
pub struct InputArgs {
    /// Which perf event or pprof sample type to read, if a file has several
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
}

impl InputArgs {
    /// Tells stderr what was skipped or chosen.
    pub fn load(&self, path: &Path, timeline: bool) -> Result<Profile> {
        if path.as_os_str() == "-" && io::stdin().is_terminal() {
            return Err(Failure::wrong_call(
                "`-` reads stdin, which is a terminal. Pipe a profile in",
            ));
        }
        let event = self.event.as_deref();
        let loaded = formats::read(path, Reading { event, timeline })?;
        loaded.remarks.iter().for_each(|it| remark(it));
        if loaded.profile.total().weight == 0 {
            remark(&format!("{} has no samples", path.display()));
        }
        Ok(loaded.profile)
    }
}

pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "profiler: {}", formats::printable(text));
}

pub fn check_stdin_once(files: &[PathBuf]) -> Result<()> {
    match files.iter().filter(|it| it.as_os_str() == "-").count() {
        0 | 1 => Ok(()),
        _ => Err(Failure::wrong_call(
            "`-` is given twice, and stdin can be read only once",
        )),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut shaping = args.shaping.shaping()?;
    let outputs = args.output.for_reading()?;
    shaping.query = args.query(&outputs)?;
    check_stdin_once(&args.files)?;

    // A rotated period with no samples is an empty folded file.
    let is_empty = |it: &&PathBuf| it.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
    let (empty, files): (Vec<&PathBuf>, Vec<_>) = args.files.iter().partition(is_empty);
    let (first, others) = match files.split_first() {
        Some(split) => {
            empty
                .iter()
                .for_each(|it| remark(&format!("{} has no samples", it.display())));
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
    let by = shaping.query.by;
    if matches!(by, Grain::Process | Grain::Thread) && !profile.knows_tasks() {
        remark("the profile names no processes, so each stack's first frame is taken for one");
        profile = profile.with_roots_as_processes();
    }
    if (by == Grain::Line || shaping.lines) && !profile.has_lines() {
        remark("the profile has no line numbers. Build with -g, and save the recording as .pb.gz");
    }
    let what = match by {
        Grain::Module => "module",
        Grain::Process => "process",
        Grain::Thread => "thread",
        _ => "function",
    };
    for (_, pattern) in &shaping.query.around {
        let kept = profile.filtered(&shaping);
        let found = formats::matching(&View::new(&kept, &shaping, by), pattern).contains(&true);
        ensure!(
            found,
            "no {what} matches '{pattern}'. `profiler report FILE --by {what}` lists them"
        );
    }
    outputs.write(&profile, &shaping)?;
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
        if asks && outputs.iter().all(|it| it.format != Format::Text) {
            return Err(Failure::wrong_call(
                "--by, --tree, --callers and --callees are for the text table. For a graph, use \
                 --focus, --reverse, --lines or --split",
            ));
        }
        let by = match self.by.unwrap_or(By::Function) {
            By::Function => Grain::Function,
            By::Module => Grain::Module,
            By::Line => Grain::Line,
            By::Process => Grain::Process,
            By::Thread => Grain::Thread,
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
