//! What a recording of a heap says of the heap as a whole, and the names of its values.

use serde::{Deserialize, Serialize};

use super::{Absorb, Amount, Gap, Measure, Profile, grouped, share};

/// Go's four, and the bytes that were live when the heap was largest.
const VALUES: [[&str; 2]; 5] = [
    ["alloc_objects", "count"],
    ["alloc_space", "bytes"],
    ["inuse_objects", "count"],
    ["inuse_space", "bytes"],
    ["peak_space", "bytes"],
];
pub const ALLOC_SPACE: usize = 1;
pub const INUSE_SPACE: usize = 3;
/// It stands for none, and can be divided by.
const LEAST_VARIANCE: f64 = 1e-6;

/// Where no `free` was seen, only allocations are known.
pub fn heap_measures(saw_frees: bool) -> Vec<Measure> {
    let known = if saw_frees { &VALUES[..] } else { &VALUES[..2] };
    let measure = |&[name, unit]: &[&str; 2]| Measure::Other {
        name: name.into(),
        unit: unit.into(),
    };
    known.iter().map(measure).collect()
}

/// It is saved as JSON, as a part of the `Summary`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapSummary {
    /// The mean distance between samples, in bytes. 1 is exact.
    pub distance: u64,
    pub allocated_bytes: u64,
    pub allocated_objects: u64,
    /// The variance that sampling gives that count, divided by the count.
    pub variance_per_object: u64,
    /// Whether the next two are known.
    pub saw_frees: bool,
    pub in_use_bytes: u64,
    pub peak_bytes: u64,
    /// Sampled blocks that there was no room to follow. They count as freed at once.
    pub unfollowed: u64,
    /// Calls to a probed allocator that were never seen to return.
    pub unreturned: u64,
    /// For how long the probes were out, to spare the target, and for how long they were in.
    pub unprobed_ms: u64,
    pub probed_ms: u64,
    /// Counts of processes with a heap that could not be seen, by program.
    pub unseen: Vec<Gap>,
    /// Only with a timeline.
    pub live: Option<LiveBytes>,
}

/// The most bytes that were live in each step of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveBytes {
    /// How long before the profile's start the first step begins, as it does in a part of a recording.
    pub lead_ns: u64,
    pub step_ns: u64,
    pub bytes: Vec<u64>,
}

impl Absorb for Option<HeapSummary> {
    fn absorb(&mut self, other: Self) {
        let Some(other) = other else { return };
        let Some(own) = self else {
            *self = Some(other);
            return;
        };
        own.distance = own.distance.max(other.distance);
        own.allocated_bytes.absorb(other.allocated_bytes);
        own.allocated_objects.absorb(other.allocated_objects);
        own.variance_per_object = own.variance_per_object.max(other.variance_per_object);
        own.saw_frees &= other.saw_frees;
        own.in_use_bytes.absorb(other.in_use_bytes);
        own.peak_bytes.absorb(other.peak_bytes);
        own.unfollowed.absorb(other.unfollowed);
        own.unreturned.absorb(other.unreturned);
        own.unprobed_ms.absorb(other.unprobed_ms);
        own.probed_ms.absorb(other.probed_ms);
        own.unseen.absorb(other.unseen);
        own.live = None;
    }
}

impl HeapSummary {
    /// Two standard deviations of the estimate of so many bytes, as a percentage of them.
    fn error_percent(&self, bytes: u64) -> f64 {
        200.0 * (self.distance as f64 / bytes as f64).sqrt()
    }

    /// The totals, and how exact they are.
    pub fn totals(&self) -> [String; 2] {
        let mut totals = format!(
            "{} bytes were allocated, in {} blocks.",
            grouped(self.allocated_bytes),
            grouped(self.allocated_objects)
        );
        if self.saw_frees {
            totals += &format!(
                " {} bytes were not freed, and the peak was {}.",
                grouped(self.in_use_bytes),
                grouped(self.peak_bytes)
            );
        }
        let precision = match self.distance {
            ..=1 => "Every block was counted.".to_owned(),
            distance => format!(
                "Sampled once in {} bytes: 19 times in 20, a stack with 100 MB is right within \
                 {:.1}%, and one with under {} bytes may be missed. -c 1 is exact, and slower.",
                grouped(distance),
                self.error_percent(100_000_000),
                grouped(distance.saturating_mul(3))
            ),
        };
        [totals, precision]
    }

    fn probed_share(&self) -> Option<String> {
        let whole = self.probed_ms.saturating_add(self.unprobed_ms);
        (self.unprobed_ms > 0).then(|| share(self.probed_ms, whole))
    }

    pub(super) fn caveats(&self, lost: u64) -> Vec<String> {
        let unseen = self.unseen.iter().take(3);
        let unseen = unseen.map(|gap| format!("the heap of {} is not seen whole", gap.place));
        let thinned = self.probed_share();
        let thinned = thinned.map(|share| format!("probed for only {share} of the time"));
        let lost = (lost > 0 && self.saw_frees).then(|| "freed blocks may show as in use".into());
        unseen.chain(thinned).chain(lost).collect()
    }

    pub(super) fn warnings(&self, lost: u64) -> Vec<String> {
        let unseen = self.unseen.iter().take(5);
        let mut lines: Vec<String> = unseen.map(Gap::as_unseen_heap).collect();
        if let Some(share) = self.probed_share() {
            lines.push(format!(
                "To spare the target, it was probed for only {share} of the time, and ran slower \
                 then. Read the shares, not the totals, or launch it under the profiler."
            ));
        }
        if lost > 0 && self.saw_frees {
            lines.push(
                "Some of what was lost may be frees, whose blocks then show as in use.".into(),
            );
        }
        if self.unreturned > 0 {
            lines.push(format!(
                "{} calls to the allocator threw, or left by a way that cannot be probed, so any \
                 blocks of theirs are missing. Launch it under the profiler to see them.",
                grouped(self.unreturned)
            ));
        }
        if self.unfollowed > 0 {
            lines.push(format!(
                "There was no room to follow {} sampled blocks, so bytes in use are too low. Try a \
                 higher -c.",
                grouped(self.unfollowed)
            ));
        }
        lines
    }
}

impl Profile {
    /// How many equal samples, taken at random, would give an amount as precisely as it is known.
    ///
    /// A heap's samples are not such. Its large blocks are all counted, and with `-c 1` every one is.
    pub(super) fn effective_samples(&self, amount: Amount) -> f64 {
        let (weight, samples) = (amount.weight as f64, amount.samples as f64);
        let Some(heap) = &self.summary.heap else {
            return samples;
        };
        let distance = heap.distance as f64;
        let variance = if self.meta.measure.unit() == "bytes" {
            // Only a small block's sample varies, and it stands for the distance.
            weight.min(samples * distance) * (distance - 1.0)
        } else {
            // The first holds for blocks of one size, and the second for the heap's usual mixture.
            let of_one_size = weight * weight / samples.max(1.0) - weight;
            of_one_size.max(weight * heap.variance_per_object as f64)
        };
        weight * weight / variance.max(LEAST_VARIANCE)
    }

    /// The same for a share of the total. In a heap, the part may have only small blocks, however
    /// few samples the whole has.
    pub(super) fn effective_total(&self) -> f64 {
        let mut total = self.total;
        if self.summary.heap.is_some() {
            total.samples = u64::MAX;
        }
        self.effective_samples(total)
    }

    /// A saved heap counts the samples of the value that was recorded. This works out those of
    /// another, once that is selected: a small block stands for the whole distance, and a large one
    /// for itself.
    pub fn recount_sampled_blocks(&mut self) {
        let Some(heap) = &self.summary.heap else {
            return;
        };
        let measures = self.measures();
        let family = self
            .meta
            .measure
            .name()
            .split('_')
            .next()
            .unwrap_or_default();
        let find = |name: &str| measures.iter().position(|measure| measure.name() == name);
        let objects = find(&format!("{family}_objects")).or(find("alloc_objects"));
        let (Some(objects), Some(bytes)) = (objects, find(&format!("{family}_space"))) else {
            return;
        };
        let distance = heap.distance.max(1);
        self.total.samples = 0;
        for index in 0..self.amounts.len() {
            let most = self.value_of(index, bytes).div_ceil(distance);
            let samples = most.min(self.value_of(index, objects));
            self.amounts[index].samples = samples;
            self.total.samples = self.total.samples.saturating_add(samples);
        }
    }
}

impl Gap {
    pub fn as_unseen_heap(&self) -> String {
        format!(
            "The heap of {} is not seen whole: {}",
            self.place, self.remedy
        )
    }
}
