//! How far a recording can be trusted: what it lost, where its stacks stop, and the remedies.
//!
//! Saved profiles hold a `Summary` as JSON, so no field may be renamed or change its meaning.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{HeapSummary, Measure};

/// A run of months meets ever more files, so only so many are told apart.
const MAX_PLACES: usize = 64;

/// How the figures of two recordings become those of both.
pub trait Absorb {
    fn absorb(&mut self, other: Self);
}

/// Declares a struct that absorbs another field by field, so that no field can be forgotten.
macro_rules! absorbing {
    ($(#[$about:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Absorb for $name {
            fn absorb(&mut self, other: Self) {
                $(self.$field.absorb(other.$field);)*
            }
        }
    };
}

absorbing! {
    /// Samples that the kernel programs missed, or saw and could not send.
    #[derive(Copy)]
    pub struct Losses {
        pub ring_full: u64,
        pub too_many_threads: u64,
        /// The kernel did not run the program, so these may be other processes' too.
        pub skipped: u64,
    }
}

absorbing! {
    /// What made samples come, where that is not just the rate that `-F` sets.
    #[derive(Copy)]
    pub struct Pace {
        /// One for each so many events.
        pub by_count: bool,
        /// One for each wait.
        pub by_waits: bool,
        /// There is no rate for `-F` to set.
        pub lacks_rate: bool,
    }
}

impl Pace {
    pub fn of(measure: &Measure) -> Self {
        let by_count = matches!(measure, Measure::Events { period: 1.., .. });
        Self {
            by_count,
            by_waits: measure.has_waits(),
            lacks_rate: by_count || measure.is_only_waits(),
        }
    }

    /// A sentence on how to get fewer samples, with flags that such a recording takes.
    pub fn how_to_slow(self) -> &'static str {
        match self {
            Self { by_count: true, .. } => "Try a higher -c.",
            Self {
                lacks_rate: true, ..
            } => "Choose fewer processes.",
            Self { by_waits: true, .. } => "Choose fewer processes, or try a lower -F.",
            _ => "Try a lower -F.",
        }
    }
}

absorbing! {
    /// It describes the whole recording, whatever filters have kept. A profile from another tool
    /// has the default value.
    pub struct Summary {
        pub samples: u64,
        pub losses: Losses,
        /// The samples of intervals that were dropped because the disk was too slow.
        pub dropped: u64,
        /// Waits that were added to an earlier one with the same user stack.
        pub merged: u64,
        /// Each frame counts once for each sample that it is in.
        pub frames: u64,
        pub frames_named: u64,
        /// Frames whose DWARF was not read in time.
        pub frames_lacking_debug_info: u64,
        pub duration: Duration,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub heap: Option<HeapSummary>,
        pub handed_over: u64,
        /// How often the kernel paused sampling on a CPU.
        pub throttled: u64,
        /// False where the kernel has no `bpf_loop`.
        pub kernel_walks: bool,
        /// Counts of samples whose stacks lack their roots, largest first.
        pub truncations: Vec<Gap>,
        /// Counts of frames with no name, largest first. Small ones are left out.
        pub unnamed: Vec<Gap>,
        /// Samples that were taken while a script was running.
        pub script_samples: u64,
        /// Counts of those that lack some of their script frames, by the name of the process.
        pub script_gaps: Vec<Gap>,
        /// Counts of the samples of processes whose runtimes we cannot read.
        pub without_scripts: Vec<Gap>,
        /// The least that the targets' descendants used, of those that were not followed.
        pub left_out_cpu: Duration,
        /// Counts of requests for debug files that failed, by server and cause.
        pub server_failures: Vec<Gap>,
        /// Counts of frames whose DWARF could not be read, largest first.
        pub without_lines: Vec<Gap>,
        pub pace: Pace,
        /// Microseconds of waits that may or may not be for locks, by the name of the process.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub unclassed_waits: Vec<Gap>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub locks: BTreeMap<String, LockRecord>,
    }
}

/// What a lock's stacks do not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LockRecord {
    pub waits: u64,
    /// The longest of those, in microseconds.
    pub longest: u64,
}

impl LockRecord {
    /// Its key in `Summary::locks`.
    pub fn key(process: &str, frame: &str) -> String {
        format!("{process};{frame}")
    }
}

impl Absorb for LockRecord {
    fn absorb(&mut self, other: Self) {
        self.waits.absorb(other.waits);
        self.longest = self.longest.max(other.longest);
    }
}

impl Absorb for BTreeMap<String, LockRecord> {
    fn absorb(&mut self, other: Self) {
        /// A run of months meets ever more locks.
        const MOST: usize = 16_384;
        for (key, record) in other {
            if self.len() < MOST || self.contains_key(&key) {
                self.entry(key).or_default().absorb(record);
            }
        }
    }
}

/// Something that is missing in one place, for one reason.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Gap {
    /// A file's name, or a kind of code.
    pub place: String,
    /// A word for programs, such as `no_frame_pointer`. It may be empty.
    pub reason: String,
    /// The cause and the cure, for a person.
    pub remedy: String,
    pub count: u64,
}

impl Summary {
    pub fn lost(&self) -> u64 {
        let losses = self.losses;
        losses
            .ring_full
            .saturating_add(losses.too_many_threads)
            .saturating_add(losses.skipped)
            .saturating_add(self.dropped)
    }

    pub fn truncated(&self) -> u64 {
        self.truncations
            .iter()
            .fold(0, |sum, gap| gap.count.saturating_add(sum))
    }

    pub fn complete(&self) -> u64 {
        self.samples.saturating_sub(self.truncated())
    }
}

impl Absorb for u64 {
    fn absorb(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

impl Absorb for Duration {
    fn absorb(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

impl Absorb for bool {
    fn absorb(&mut self, other: Self) {
        *self |= other;
    }
}

impl Absorb for Vec<Gap> {
    fn absorb(&mut self, other: Self) {
        let mut gaps = added_up(self.drain(..).chain(other));
        for gap in gaps.iter_mut().skip(MAX_PLACES) {
            gap.place = "other files".into();
        }
        *self = added_up(gaps);
    }
}

/// Joins the gaps that differ only in their counts, and puts the largest first.
pub fn added_up(gaps: impl IntoIterator<Item = Gap>) -> Vec<Gap> {
    let mut counts: BTreeMap<Gap, u64> = BTreeMap::new();
    for gap in gaps {
        let count = gap.count;
        counts
            .entry(Gap { count: 0, ..gap })
            .or_default()
            .absorb(count);
    }
    let mut gaps: Vec<Gap> = counts
        .into_iter()
        .map(|(gap, count)| Gap { count, ..gap })
        .collect();
    gaps.sort_by_key(|gap| Reverse(gap.count));
    gaps
}
