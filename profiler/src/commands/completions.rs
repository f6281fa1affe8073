//! `completions`: what is made from the flags' definitions. That is shell completions and, for
//! packagers, the man pages.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profiler completions bash > ~/.local/share/bash-completion/completions/profiler
  profiler completions fish > ~/.config/fish/completions/profiler.fish
  profiler completions --man ~/.local/share/man/man1")]
pub struct Args {
    /// The shell that will read the script
    #[arg(required_unless_present = "man")]
    shell: Option<Shell>,

    /// Write the man pages to this folder instead
    #[arg(long, value_name = "DIR", conflicts_with = "shell")]
    man: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut command = Cli::command();
    if let Some(shell) = args.shell {
        // The generator panics if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "profiler", &mut script);
        io::stdout().write_all(&script)?;
    } else if let Some(folder) = args.man {
        fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write the man pages to {}", folder.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
