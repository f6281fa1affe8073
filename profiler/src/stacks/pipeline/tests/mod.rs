//! Replays of the kernel's records through the pipeline. They need no kernel and no root.

mod churn;
mod decoding;
mod uploads;
mod waits;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use profiler_common::{
    records::{Handover, Sample, Tag, Waited},
    rule::Rule,
    tables::{ChunkKey, Region, Row, SpaceKey},
    walk::WalkEnd,
};

use super::*;
use crate::{
    profile::{Meta, Summary},
    sys::procfs::Mapped,
};

/// No process has this PID.
const PID: u32 = 5_000_000;
const SECOND: u64 = 1_000_000_000;

/// Keeps what the kernel's maps would.
#[derive(Default)]
struct FakeTables {
    /// Each chunk's rules, by the offset at which they start.
    chunks: rustc_hash::FxHashMap<ChunkKey, BTreeMap<u16, Rule>>,
    regions: Vec<Region>,
    as_of: u64,
    inserts: usize,
    clears: usize,
    is_broken: bool,
}

impl KernelTables for FakeTables {
    fn has_room_to_spare(&self) -> bool {
        true
    }

    fn has_chunk(&self, key: ChunkKey) -> bool {
        self.chunks.contains_key(&key)
    }

    fn insert_chunk(&mut self, key: ChunkKey, rows: &[Row], rules: &[Rule]) -> Result<()> {
        ensure!(!self.is_broken, "no memory");
        self.inserts += 1;
        let rows = rows
            .iter()
            .map(|row| (row.offset, rules[usize::from(row.rule)]));
        self.chunks.insert(key, rows.collect());
        Ok(())
    }

    fn remove_chunk(&mut self, key: ChunkKey) -> Result<()> {
        self.chunks.remove(&key);
        Ok(())
    }

    fn insert_regions(&mut self, _: SpaceKey, regions: &[Region], as_of: u64) -> Result<()> {
        self.inserts += 1;
        (self.regions, self.as_of) = (regions.to_vec(), as_of);
        Ok(())
    }

    fn clear(&mut self) -> Result<()> {
        self.clears += 1;
        self.chunks.clear();
        self.regions.clear();
        Ok(())
    }
}

/// A record as it lies in a ring, aligned to a word.
fn record(header: &impl Pod, frames: &[u64]) -> Vec<u64> {
    [bytemuck::cast_slice(bytemuck::bytes_of(header)), frames].concat()
}

fn tag(kind: u32, time: u64) -> Tag {
    Tag {
        kind,
        source: 0,
        time,
    }
}

fn sample(pid: u32, time: u64, end: WalkEnd, user_frames: usize) -> Sample {
    let mut sample = Sample {
        tag: tag(Tag::SAMPLE, time),
        end,
        user_frames: user_frames as u32,
        ..Sample::zeroed()
    };
    sample.space.pid = pid;
    sample
}

fn event(time: u64, kind: SidebandKind) -> SidebandEvent {
    SidebandEvent {
        time,
        pid: PID,
        kind,
    }
}

/// Maps a page of a file that cannot be opened, or with no path, of generated code.
fn map(time: u64, start: u64, path: &str) -> SidebandEvent {
    let mapped = Mapped {
        start,
        end: start + 0x1000,
        inode: if path.is_empty() { 0 } else { time },
        path: path.into(),
        ..Mapped::default()
    };
    event(time, SidebandKind::Mapped(mapped))
}

struct Replay {
    pipeline: Pipeline,
    tables: FakeTables,
    measure: Measure,
}

impl Replay {
    /// Follows this process, and `PID`, which has the file `main` at 0x1000 from time 2.
    fn new(measure: Measure) -> Self {
        let scope = Scope {
            pids: Some(vec![std::process::id(), PID]),
            ..Scope::default()
        };
        let mut replay = Self {
            pipeline: Pipeline::new(&scope, &symbols::Options::default(), false, &measure),
            tables: FakeTables::default(),
            measure,
        };
        replay.read(
            2,
            &[
                event(1, SidebandKind::Executed),
                map(2, 0x1000, "/none/main"),
            ],
            &[],
        );
        replay
    }

    fn of_cpu_time() -> Self {
        Self::new(Measure::CpuTime { frequency: 999 })
    }

    fn read(&mut self, now: u64, events: &[SidebandEvent], records: &[Vec<u64>]) {
        let mut batch = SampleBatch::default();
        for record in records {
            batch
                .push(bytemuck::cast_slice(record))
                .expect("a valid record");
        }
        self.pipeline
            .take(events, &batch, now, Some(&mut self.tables));
    }

    /// Ends the interval, and returns it as folded stacks with no process frame.
    fn cut(&mut self, unreported: &[Waited]) -> Vec<String> {
        let interval = Interval {
            meta: Meta {
                measure: self.measure.clone(),
                ..Meta::default()
            },
            aggregator: self.pipeline.next_aggregator(unreported),
            summary: Summary::default(),
            on_tracepoint: false,
        };
        let profile = interval.finish();
        let mut folded = Vec::new();
        let options = crate::profile::ViewOptions::default();
        crate::formats::Format::Folded
            .write(&profile, &options, &mut folded)
            .unwrap();
        let folded = String::from_utf8(folded).unwrap();
        let stack = |line: &str| line.split_once(';').unwrap().1.to_owned();
        folded.lines().map(stack).collect()
    }
}
