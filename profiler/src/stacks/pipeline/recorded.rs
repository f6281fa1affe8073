//! The way into the pipeline for samples that perf took earlier, and perhaps elsewhere.
//!
//! Their PIDs mean nothing here. So whatever a live sample would have looked up in `/proc` is
//! filled in before the sample is added: the process, its cgroup, its perf map and its title.

use std::sync::Arc;

use profiler_common::{arch::native::Registers, records::Sample, walk::WalkEnd};

use super::{Interval, Pipeline, RawSample};
use crate::{
    profile::{Measure, Meta, Profile, Summary},
    stacks::{
        process::{Scope, Titles},
        symbols::{self, PerfMap},
    },
};

/// What was recorded of a sample's user stack.
pub enum UserHalf<'a> {
    /// At most the leaf, and why there is no more.
    Leaf(Option<u64>, WalkEnd),
    /// The leaf, then return addresses that were found by frame pointers.
    Chain(&'a [u64]),
    /// The stack from the stack pointer up.
    Copy(Box<Registers>, &'a [u8]),
}

impl Pipeline {
    /// Each sample weighs its period.
    pub fn for_recording(symbols: &symbols::Options, timeline: bool) -> Self {
        let nobody = Scope {
            pids: Some(Vec::new()),
            ..Scope::default()
        };
        let mut pipeline = Self::new(&nobody, symbols, timeline, &Measure::default());
        pipeline.aggregator.titles = Titles::none();
        pipeline
    }

    /// Returns about how many more bytes the profile needs for it.
    pub fn add_recorded(
        &mut self,
        mut sample: Sample,
        kernel_frames: &[u64],
        user: UserHalf,
        perf_map: &dyn Fn() -> Arc<PerfMap>,
    ) -> usize {
        let space = self.processes.recorded(sample.space.pid);
        space.extra.cgroup.get_or_insert_default();
        space.extra.perf_map.get_or_insert_with(perf_map);
        let (mut frames, mut handed_over) = (Vec::new(), None);
        sample.end = match user {
            UserHalf::Leaf(leaf, end) => {
                frames.extend(leaf);
                end
            }
            UserHalf::Chain(chain) => self.unwinder.follow_chain(space, chain, &mut frames),
            UserHalf::Copy(registers, stack) => {
                match (self.unwinder).hand_over(space, &registers, stack, sample.tag.time) {
                    Ok(whole) => {
                        handed_over = Some(whole);
                        WalkEnd::NO_TABLE
                    }
                    Err(end) => {
                        frames.push(registers.cursor().pc);
                        end
                    }
                }
            }
        };
        let before = self.table_sizes();
        self.add(RawSample {
            sample: &sample,
            kernel_frames,
            user_frames: &frames,
            handed_over: handed_over.as_ref(),
            script: None,
        });
        if self.aggregator.counts.samples.is_multiple_of(1 << 14) {
            self.unwinder.trim();
            if self.unwinder.is_full() {
                self.unwinder = Default::default();
            }
        }
        let bytes_each = [400, 300, 100 + 12 * self.stack.len(), 96];
        let grown = self.table_sizes().into_iter().zip(before);
        let grown = grown.zip(bytes_each);
        grown.map(|((now, then), bytes)| (now - then) * bytes).sum()
    }

    /// How many frames, tasks, stacks of each task, and times there are.
    fn table_sizes(&self) -> [usize; 4] {
        let tables = &self.aggregator;
        let times = tables.timeline.as_ref().map_or(0, Vec::len);
        let (frames, tasks) = (tables.frames.len(), tables.tasks.len());
        [frames, tasks, tables.amounts.len(), times]
    }

    /// `began` is the time of the first sample.
    pub fn finish_recorded(mut self, meta: Meta, summary: Summary, began: u64) -> Profile {
        self.aggregator.began = began;
        let interval = Interval {
            meta,
            aggregator: self.aggregator,
            summary,
            on_tracepoint: false,
        };
        interval.finish()
    }
}
