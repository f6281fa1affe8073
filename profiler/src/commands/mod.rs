//! The command line: a file or folder for each subcommand. None imports another.

mod annotate;
mod calls;
mod completions;
mod diff;
mod doctor;
mod exit;
mod flags;
mod list;
mod record;
mod report;
mod serve;
mod stat;
mod tips;
mod top;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::terminal;

const EXAMPLES: &str = "\
Examples:
  sudo profiler -p PID -d 10s > flame.svg      a running process
  sudo profiler -o flame.svg -- make -j8       a command and its descendants
  sudo profiler -d 10s > system.svg            the whole system";

/// Flame graphs with whole stacks, from any program: no rebuild, no frame pointers.
#[derive(Parser)]
#[command(
    name = "profiler",
    version,
    after_help = EXAMPLES,
    args_conflicts_with_subcommands = true,
    subcommand_value_name = "SUBCOMMAND",
    max_term_width = 100
)]
struct Cli {
    #[command(subcommand)]
    subcommand: Option<Job>,
    #[command(flatten)]
    record: record::Args,
    /// Show diagnostics
    #[arg(short, long, global = true, help_heading = "Output")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Job {
    /// Reopen, merge, shape and convert saved profiles
    Report(report::Args),
    /// Show what got slower or faster between two profiles
    Diff(diff::Args),
    /// Show a function's samples by source line or by instruction
    Annotate(annotate::Args),
    /// Watch the hottest functions, live
    Top(top::Args),
    /// Measure elapsed, user and system time, and counters
    Stat(stat::Args),
    /// Count and time calls to functions, or system calls
    Calls(calls::Args),
    /// List the events that this machine has
    List(list::Args),
    /// Serve profiles over HTTP, at /debug/pprof/profile
    Serve(serve::Args),
    /// Check what works on this machine, and how to mend what does not
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    if std::env::args_os().len() == 1 {
        eprintln!("Usage: profiler [FLAGS] [-- COMMAND...]\n\n{EXAMPLES}\n");
        eprintln!("`profiler --help` lists the flags and the subcommands.");
        return ExitCode::from(2);
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| tips::add_to(error).exit());
    terminal::start_logging(cli.verbose);
    let result = match cli.subcommand {
        None => record::run(cli.record),
        Some(Job::Report(args)) => report::run(args),
        Some(Job::Diff(args)) => diff::run(args),
        Some(Job::Annotate(args)) => annotate::run(args),
        Some(Job::Top(args)) => top::run(args),
        Some(Job::Stat(args)) => stat::run(args),
        Some(Job::Calls(args)) => calls::run(args),
        Some(Job::List(args)) => list::run(args),
        Some(Job::Serve(args)) => serve::run(args),
        Some(Job::Doctor(args)) => doctor::run(args),
        Some(Job::Completions(args)) => completions::run(args),
    };
    result.unwrap_or_else(|error| exit::explain(&error))
}
