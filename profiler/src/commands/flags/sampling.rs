//! The flags that say how to sample, shared by recording, `top` and `serve`.

use anyhow::Result;

use super::{debug::DebugArgs, event::EventArgs};
use crate::capture::{
    bpf::{Halves, Plan, host},
    recorder::Settings,
    targets::{Selector, Target},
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
    #[command(flatten)]
    debug: DebugArgs,
}

impl SamplingArgs {
    pub fn settings(&self, target: &Target) -> Result<Settings> {
        let symbols = self.debug.options()?;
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
            symbols,
        })
    }
}
