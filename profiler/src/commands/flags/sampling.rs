//! The flags that say how to sample, shared by recording, `top` and `serve`.

use anyhow::Result;

use super::{debug::DebugArgs, event::EventArgs};
use crate::{
    capture::{
        bpf::{Halves, Plan, host},
        recorder::Settings,
        targets::{Selector, Target},
    },
    stacks::pipeline::{HeapMode, Inquiry},
    sys::failure::Failure,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Samples a second on each busy CPU [default: 999, or 99 for the whole system]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    #[command(flatten)]
    pub event: EventArgs,
    /// Measure time off the CPU, blocked or waiting to run
    #[arg(long, conflicts_with_all = ["wall", "frequency", "event", "count"])]
    off_cpu: bool,
    /// Measure time on and off the CPU together
    #[arg(long, conflicts_with_all = ["event", "count"])]
    wall: bool,
    /// Add to each wait the stack of the thread or interrupt that ended it. Implies --off-cpu,
    /// unless --wall is given
    #[arg(long, conflicts_with_all = ["event", "count", "user_only", "kernel_only"])]
    wakers: bool,
    /// Measure time spent waiting for mutexes and read-write locks, and find who held them
    #[arg(long, conflicts_with_all = ["wakers", "wall", "frequency", "event", "count", "kernel_only"])]
    locks: bool,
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
        self.settings_for(target, None)
    }

    /// With `heap`, allocations take the place of the event.
    pub fn settings_for(&self, target: &Target, heap: Option<HeapMode>) -> Result<Settings> {
        let symbols = self.debug.options()?;
        let usual = if matches!(target.selector, Selector::Everything) {
            99
        } else {
            999
        };
        // The kernel lowers its limit on a slow machine.
        let usual = usual.min(host::highest_rate().unwrap_or(usual));
        let inquiry = match (self.locks, self.wakers) {
            (true, _) => Inquiry::Locks,
            (_, true) => Inquiry::Wakers,
            _ => Inquiry::None,
        };
        let only_waits = self.off_cpu || inquiry != Inquiry::None && !self.wall;
        if only_waits && self.frequency.is_some() {
            return Err(Failure::usage(
                "--wakers sees every wait, and has no rate. Leave out -F, or add --wall",
            ));
        }
        let event = heap
            .is_none()
            .then(|| self.event.choose(self.frequency, usual));
        Ok(Settings {
            plan: Plan {
                event: event.transpose()?.filter(|_| !only_waits),
                off_cpu: only_waits || self.wall,
                inquiry,
                true_wait_times: false,
                halves: Halves {
                    user: !self.kernel_only,
                    // Every wait for a lock has the same kernel frames.
                    kernel: !self.user_only && !self.locks,
                },
                include_idle: self.include_idle,
                scripts: !self.no_scripts,
                heap,
            },
            timeline: false,
            symbols,
        })
    }
}
