//! How far a period's profile can be trusted, as plain data.

use std::{collections::BTreeMap, time::Duration};

use profiler_common::walk::WalkEnd;

/// Samples that the programs saw and could not send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub ring_full: u64,
    pub too_many_threads: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub samples: u64,
    pub losses: Losses,
    /// The samples of periods that could not wait to be written.
    pub dropped: u64,
    /// Waits that were added to an earlier one with the same user stack.
    pub merged: u64,
    /// Each frame counts once for each sample that it is in.
    pub frames: u64,
    pub frames_named: u64,
    /// Those whose DWARF was not read in time.
    pub frames_lacking_debug_info: u64,
    pub duration: Duration,
    pub handed_over: u64,
    /// How often the kernel paused sampling on a CPU.
    pub throttled: u64,
    /// False where the kernel has no `bpf_loop`.
    pub kernel_walks: bool,
    /// Samples, by why their walk ended and the file that it ended in.
    pub truncations: BTreeMap<(WalkEnd, String), u64>,
    /// The largest, largest first.
    pub unnamed: Vec<UnresolvedFrames>,
}

/// Frames that have no name, in one file and for one reason.
#[derive(Clone, Debug)]
pub struct UnresolvedFrames {
    pub place: String,
    pub frames: u64,
    pub remedy: String,
}

impl Summary {
    pub fn lost(&self) -> u64 {
        self.losses.ring_full + self.losses.too_many_threads + self.dropped
    }

    pub fn truncated(&self) -> u64 {
        self.truncations.values().sum()
    }

    pub fn complete(&self) -> u64 {
        self.samples - self.truncated()
    }
}
