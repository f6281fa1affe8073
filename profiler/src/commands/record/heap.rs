//! The flags that record a heap, and the steps that they add to a recording.

use anyhow::{Result, bail};
use profiler_common::heap::MAX_DISTANCE;

use crate::{
    capture::{
        probes::heap::{HeapProbes, PlacedProbes},
        recorder::{OnFailure, Recorder, Settings},
        targets::{Selector, Target},
    },
    formats::printable,
    stacks::pipeline::{HeapMode, Interval},
    sys::failure::Failure,
};

/// A stack with 100 MB is then right within 10%, by nearly four standard deviations.
const USUAL_DISTANCE: u64 = 64 << 10;

const OTHER_MODES: [&str; 8] = [
    "off_cpu",
    "wall",
    "wakers",
    "locks",
    "frequency",
    "event",
    "kernel_only",
    "rotate",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Memory")]
pub struct HeapArgs {
    /// Measure the bytes that malloc and its kin allocate. A command is made to preload a library.
    /// -c sets the mean bytes between samples, and -c 1 is exact [default: 65536]
    #[arg(long, group = "heap", conflicts_with_all = OTHER_MODES)]
    alloc: bool,
    /// As --alloc, but only the bytes that are not freed by the end
    #[arg(long, group = "heap", conflicts_with_all = OTHER_MODES)]
    leaks: bool,
    /// Probe a running process's allocator all the time, however much that slows it
    #[arg(long, requires = "heap")]
    force: bool,
}

impl HeapArgs {
    /// `count` is the value of `-c`.
    pub fn mode(&self, target: &Target, count: Option<u64>) -> Result<Option<HeapMode>> {
        if !self.alloc && !self.leaks {
            return Ok(None);
        }
        if matches!(target.selector, Selector::Everything) {
            return Err(Failure::usage(
                "probing every allocator would slow the whole machine. Give a command, or -p PID",
            ));
        }
        let distance = count.unwrap_or(USUAL_DISTANCE);
        if distance > MAX_DISTANCE {
            return Err(Failure::usage(format!(
                "for a heap, -c is in bytes and at most {MAX_DISTANCE}"
            )));
        }
        Ok(Some(HeapMode {
            leaks: self.leaks,
            distance,
            preloads: matches!(target.selector, Selector::Launched),
        }))
    }

    pub fn probes(&self, target: &mut Target, settings: &Settings) -> Result<Probes> {
        let prepare = |mode| HeapProbes::prepare(target, mode, self.force, &settings.symbols);
        Ok(Probes {
            prepared: settings.plan.heap.map(prepare).transpose()?,
            placed: None,
        })
    }
}

/// For a recording of anything but a heap, each step does nothing.
pub struct Probes {
    prepared: Option<HeapProbes>,
    placed: Option<PlacedProbes>,
}

impl Probes {
    /// Only the first call does anything.
    pub fn place(&mut self, recorder: &Recorder, on_failure: OnFailure) -> Result<()> {
        if let Some(prepared) = self.prepared.take() {
            self.placed = Some(prepared.place(recorder, on_failure)?);
        }
        Ok(())
    }

    pub fn finish(self, recorder: &Recorder, interval: &mut Interval) -> Result<()> {
        self.placed
            .map_or(Ok(()), |placed| placed.finish(recorder, interval))
    }
}

/// Fails if nothing was seen of a heap that cannot be seen: an empty graph would suggest no leak.
pub fn check_seen(interval: &Interval) -> Result<()> {
    if let Some(heap) = &interval.aggregator.heap
        && let Some(gap) = heap.summary.unseen.first()
        && interval.aggregator.counts.samples == 0
    {
        let why = gap.as_unseen_heap();
        bail!(
            "no profile was written, since it would be empty. {}",
            printable(&why)
        );
    }
    Ok(())
}

pub fn why_none(mode: HeapMode) -> &'static str {
    match mode.leaks {
        true => "No sampled block was left unfreed.",
        false => "No allocation was sampled.",
    }
}
