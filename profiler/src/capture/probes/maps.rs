//! The maps in which the kernel adds up calls, and their sizes.

use std::collections::BTreeMap;

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData, PerCpuArray};
use bytemuck::Zeroable;
use profiler_common::calls::{CallStats, Counting, ErrorKey, Site, Sums};

use crate::capture::bpf::{Plain, Programs};

/// How many calls can be timed at once, how many threads followed, and how many call sites kept.
const MAX_ENTRIES: u32 = 1 << 16;
/// Past this, CPUs share their copies of the `CallStats`.
const MAX_STATS_BYTES: u32 = 32 << 20;

/// How many copies to keep of each slot's `CallStats`.
pub fn copies(slots: u32, cpus: u32) -> u32 {
    (MAX_STATS_BYTES / size_of::<CallStats>() as u32 / slots).clamp(1, cpus)
}

/// What is counted, besides what `Counting` says.
pub struct Uses {
    pub syscalls: bool,
    pub functions: bool,
    pub line_slots: u32,
}

/// A map that is not used has one entry.
pub fn sizes(counting: &Counting, uses: &Uses) -> [(&'static str, u32); 10] {
    let (callers, events) = (counting.callers != 0, counting.events != 0);
    let room = |is_used: bool| if is_used { MAX_ENTRIES } else { 1 };
    [
        ("STATS", counting.slots * counting.copies),
        ("LINES", uses.line_slots),
        ("SUMS", if callers || events { counting.slots } else { 1 }),
        ("THREADS", room(uses.syscalls)),
        ("OPEN", room(uses.functions)),
        ("OPEN_SUMS", room(callers || events)),
        ("OWNERS", room(callers)),
        ("FINISHED", room(callers)),
        ("SITES", room(callers)),
        ("OFFSETS", room(events)),
    ]
}

/// How often a system call failed with one error.
pub struct ErrorCount {
    pub errno: u32,
    pub count: u64,
}

pub struct CallMaps {
    counting: Counting,
    state: Array<MapData, u64>,
    stats: Array<MapData, Plain<CallStats>>,
    errors: HashMap<MapData, Plain<ErrorKey>, u64>,
    hits: PerCpuArray<MapData, u64>,
    lines: Array<MapData, u64>,
    sums: Array<MapData, Plain<Sums>>,
    sites: HashMap<MapData, Plain<Site>, Plain<Sums>>,
}

impl CallMaps {
    pub fn take_from(programs: &mut Programs, counting: Counting) -> Result<Self> {
        Ok(Self {
            counting,
            state: programs.take_map("STATE")?,
            stats: programs.take_map("STATS")?,
            errors: programs.take_map("ERRORS")?,
            hits: programs.take_map("HITS")?,
            lines: programs.take_map("LINES")?,
            sums: programs.take_map("SUMS")?,
            sites: programs.take_map("SITES")?,
        })
    }

    /// Starts or stops the counting. The states are in `profiler_common::calls::state`.
    pub fn set_state(&mut self, state: u64) -> Result<()> {
        Ok(self.state.set(0, state, 0)?)
    }

    /// Adds up the copies of one slot, and resets them.
    pub fn take(&mut self, slot: u32) -> Result<CallStats> {
        let mut sum = CallStats::zeroed();
        for index in (0..self.counting.copies).map(|copy| copy * self.counting.slots + slot) {
            let Plain(copy) = self.stats.get(&index, 0)?;
            if copy == CallStats::zeroed() {
                continue;
            }
            sum.calls += copy.calls;
            sum.nanoseconds += copy.nanoseconds;
            sum.longest = sum.longest.max(copy.longest);
            for (sum, count) in sum.buckets.iter_mut().zip(copy.buckets) {
                *sum += count;
            }
            self.stats.set(index, Plain(CallStats::zeroed()), 0)?;
        }
        Ok(sum)
    }

    /// Resets the slot's sums. There are none unless callers or events are counted.
    pub fn take_sums(&mut self, slot: u32) -> Result<Option<Sums>> {
        if self.counting.callers == 0 && self.counting.events == 0 {
            return Ok(None);
        }
        let Plain(sums) = self.sums.get(&slot, 0)?;
        self.sums.set(slot, Plain(Sums::zeroed()), 0)?;
        Ok(Some(sums))
    }

    pub fn sites(&self) -> Result<Vec<(Site, Sums)>> {
        let entries = self.sites.iter();
        let entries = entries.map(|entry| entry.map(|(Plain(site), Plain(sums))| (site, sums)));
        Ok(entries.collect::<Result<_, _>>()?)
    }

    pub fn line(&self, slot: u32) -> Result<u64> {
        Ok(self.lines.get(&slot, 0)?)
    }

    /// The indices are in `profiler_common::calls::hits`.
    pub fn hits(&self, index: u32) -> Result<u64> {
        Ok(self.hits.get(&index, 0)?.iter().sum())
    }

    /// The errors of each system call that had any, by its slot.
    pub fn errors(&self) -> Result<BTreeMap<u32, Vec<ErrorCount>>> {
        let mut by_slot: BTreeMap<u32, Vec<ErrorCount>> = BTreeMap::new();
        for entry in self.errors.iter() {
            let (Plain(ErrorKey { slot, errno }), count) = entry?;
            by_slot
                .entry(slot)
                .or_default()
                .push(ErrorCount { errno, count });
        }
        Ok(by_slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_share_their_copies_to_keep_within_the_bound() {
        assert_eq!(copies(10, 256), 256);
        for slots in [1, 381, 1201, 21_201] {
            let bytes = copies(slots, 8192) as usize * slots as usize * size_of::<CallStats>();
            assert!((1..=32 << 20).contains(&bytes), "{slots}");
        }
    }
}
