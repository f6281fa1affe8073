//! `profiler annotate`: which line, or which instruction, is hot.

mod assembly;
mod decode;
mod listing;
mod source;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::flags::input::InputArgs;
use crate::{
    output::{Destination, terminal::remark},
    stacks::symbols,
};

const EXAMPLES: &str = "\
Examples:
  profiler annotate run.pb.gz parse          by source line
  profiler annotate run.pb.gz parse --asm    by instruction";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A saved profile (.pb.gz), or perf.data
    file: PathBuf,
    /// A function's name as `report` shows it, or else a regular expression
    function: String,
    /// Show instructions, from the binary that was recorded
    #[arg(long)]
    asm: bool,
    /// Show all of a long function, not only what is near its samples
    #[arg(long)]
    whole: bool,
    /// Where the binary is now, if it has moved
    #[arg(long, value_name = "FILE", requires = "asm")]
    binary: Option<PathBuf>,
    /// Where the source is now, if it has moved. Repeatable
    #[arg(long, value_name = "DIR", conflicts_with = "asm")]
    source_dir: Vec<PathBuf>,
    /// Another place for separate debug files, and for the binaries of a perf.data. Repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let symbols = symbols::Options {
        debug_dirs: args.debug_dir.clone(),
        ..symbols::Options::default()
    };
    let profile = args.input.load(&args.file, false, &symbols)?;
    let options = listing::Options {
        assembly: args.asm,
        whole: args.whole,
        binary: args.binary,
        source_dirs: args.source_dir,
        debug_dirs: args.debug_dir,
    };
    let listing = listing::listing(&profile, &args.function, &options)?;
    Destination::Stdout.write(|to| to.write_all(&listing.text))?;
    listing.remarks.iter().for_each(|text| remark(text));
    Ok(ExitCode::SUCCESS)
}
