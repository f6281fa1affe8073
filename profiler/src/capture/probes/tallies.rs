//! The maps in which the kernel adds up calls.

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData, PerCpuArray, PerCpuValues};
use bytemuck::Zeroable;
use profiler_common::calls::{CallStats, ErrorKey};

use crate::capture::bpf::{Plain, Programs};

pub struct Tallies {
    state: Array<MapData, u64>,
    tallies: PerCpuArray<MapData, Plain<CallStats>>,
    errors: HashMap<MapData, Plain<ErrorKey>, u64>,
}

impl Tallies {
    pub fn take_from(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            state: programs.take_map("STATE")?,
            tallies: programs.take_map("TALLIES")?,
            errors: programs.take_map("ERRORS")?,
        })
    }

    /// One of `profiler_common::calls::state`.
    pub fn set_state(&mut self, state: u64) -> Result<()> {
        Ok(self.state.set(0, state, 0)?)
    }

    /// The sum over the CPUs, which it leaves at zero.
    pub fn take(&mut self, index: u32) -> Result<CallStats> {
        let of_cpus = self.tallies.get(&index, 0)?;
        let mut sum = CallStats::zeroed();
        for Plain(tally) in of_cpus.iter() {
            sum.calls += tally.calls;
            sum.nanoseconds += tally.nanoseconds;
            sum.longest = sum.longest.max(tally.longest);
            for (sum, count) in sum.buckets.iter_mut().zip(tally.buckets) {
                *sum += count;
            }
        }
        if sum != CallStats::zeroed() {
            let zeros = PerCpuValues::try_from(vec![Plain(CallStats::zeroed()); of_cpus.len()])?;
            self.tallies.set(index, zeros, 0)?;
        }
        Ok(sum)
    }

    pub fn errors(&self) -> Result<Vec<(ErrorKey, u64)>> {
        self.errors
            .iter()
            .map(|entry| Ok(entry.map(|(key, count)| (key.0, count))?))
            .collect()
    }
}
