//! The maps in which the kernel adds up calls.

use std::collections::BTreeMap;

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData, PerCpuArray, PerCpuValues};
use bytemuck::Zeroable;
use profiler_common::calls::{CallStats, ErrorKey};

use crate::capture::bpf::{Plain, Programs};

/// How often a system call failed with one error.
pub struct ErrorCount {
    pub errno: u32,
    pub count: u64,
}

pub struct CallMaps {
    state: Array<MapData, u64>,
    stats: PerCpuArray<MapData, Plain<CallStats>>,
    errors: HashMap<MapData, Plain<ErrorKey>, u64>,
}

impl CallMaps {
    pub fn take_from(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            state: programs.take_map("STATE")?,
            stats: programs.take_map("STATS")?,
            errors: programs.take_map("ERRORS")?,
        })
    }

    /// Starts or stops the counting. The states are in `profiler_common::calls::state`.
    pub fn set_state(&mut self, state: u64) -> Result<()> {
        Ok(self.state.set(0, state, 0)?)
    }

    /// Adds up one slot over the CPUs, and resets it.
    pub fn take(&mut self, index: u32) -> Result<CallStats> {
        let of_cpus = self.stats.get(&index, 0)?;
        let mut sum = CallStats::zeroed();
        for Plain(of_cpu) in of_cpus.iter() {
            sum.calls += of_cpu.calls;
            sum.nanoseconds += of_cpu.nanoseconds;
            sum.longest = sum.longest.max(of_cpu.longest);
            for (sum, count) in sum.buckets.iter_mut().zip(of_cpu.buckets) {
                *sum += count;
            }
        }
        if sum != CallStats::zeroed() {
            let zeros = PerCpuValues::try_from(vec![Plain(CallStats::zeroed()); of_cpus.len()])?;
            self.stats.set(index, zeros, 0)?;
        }
        Ok(sum)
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
