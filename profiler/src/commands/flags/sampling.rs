//! The flags that say how to sample, shared by recording, `top` and `serve`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueHint;

use super::event::EventArgs;
use crate::{
    capture::{
        bpf::{Halves, Plan, host},
        recorder::Settings,
        targets::{Selector, Target},
    },
    stacks::symbols,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Samples a second on each busy CPU [default: 999, or 99 for the whole system]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    #[command(flatten)]
    event: EventArgs,
    /// Measure time off the CPU, blocked or waiting to run
    #[arg(long, conflicts_with_all = ["wall", "frequency", "event", "count"])]
    off_cpu: bool,
    /// Measure time on and off the CPU together
    #[arg(long, conflicts_with_all = ["event", "count"])]
    wall: bool,
    /// Keep only the user half of each stack
    #[arg(short = 'U', long, conflicts_with = "kernel_only")]
    user_only: bool,
    /// Keep only the kernel half of each stack
    #[arg(short = 'K', long)]
    kernel_only: bool,
    /// Keep the idle task
    #[arg(short = 'I', long)]
    include_idle: bool,
    /// Record only native frames, and none of a script's own
    #[arg(long)]
    no_scripts: bool,
    /// Look here too for separate debug files. Repeatable
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dir: Vec<PathBuf>,
    /// Fetch debug files from this server, as well as from those in DEBUGINFOD_URLS. Repeatable
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    debuginfod: Vec<String>,
}

impl SamplingArgs {
    pub fn settings(&self, target: &Target) -> Result<Settings> {
        if let Some(path) = self.debug_dir.iter().find(|path| !path.is_dir()) {
            anyhow::bail!("--debug-dir {}: there is no such folder", path.display());
        }
        if let Some(url) = self
            .debuginfod
            .iter()
            .find(|url| !url.starts_with("http://") && !url.starts_with("https://"))
        {
            return Err(crate::sys::failure::Failure::usage(format!(
                "--debuginfod {url}: the address must start with http:// or https://"
            )));
        }
        let usual = if matches!(target.selector, Selector::Everything) {
            99
        } else {
            999
        };
        // The kernel lowers its limit on a slow machine.
        let usual = usual.min(host::highest_rate().unwrap_or(usual));
        Ok(Settings {
            plan: Plan {
                event: Some(self.event.choose(self.frequency, usual)?).filter(|_| !self.off_cpu),
                off_cpu: self.off_cpu || self.wall,
                true_wait_times: false,
                halves: Halves {
                    user: !self.kernel_only,
                    kernel: !self.user_only,
                },
                include_idle: self.include_idle,
                scripts: !self.no_scripts,
            },
            timeline: false,
            symbols: symbols::Options {
                debug_dirs: self.debug_dir.clone(),
                debuginfod: self.debuginfod.clone(),
                ..symbols::Options::default()
            },
        })
    }
}
