//! The sampled blocks that are live, and what each stack has allocated, kept, and held at the peak.
//!
//! A block belongs to the process that allocated it, so a child's `free` of its copy changes nothing.
//! An exec frees every block. An exit does not: what it leaves stays in use, though it is no longer live.

use indexmap::IndexMap;
use profiler_common::{
    heap::{Block, bytes_of, objects_of},
    tables::SpaceKey,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::stacks::pipeline::aggregator::SampleKey;

/// About half a gigabyte of our own memory.
const MAX_BLOCKS: usize = 7 << 20;
/// No block is larger, though a target can say so.
const MAX_SIZE: u64 = 1 << 40;

#[derive(Clone, Copy)]
pub struct SampledBlock {
    site: u32,
    pub size: u64,
    pub time: u64,
}

/// One task's allocations under one stack.
#[derive(Default)]
struct Site {
    objects: f64,
    bytes: u64,
    live: u64,
    /// `live` as it was at the peak numbered `peak_number`. After a later peak, `live` itself is that
    /// value, until it changes. So a new peak costs no copy.
    at_peak: u64,
    peak_number: u64,
}

struct Process {
    space: SpaceKey,
    blocks: FxHashMap<u64, SampledBlock>,
    /// By thread, the last block that was given to `realloc`, with its address.
    moving: FxHashMap<u32, (u64, SampledBlock)>,
    has_leader: bool,
    /// False from the end of a thread after the leader's, unless another thread is heard from.
    is_live: bool,
}

#[derive(Default)]
pub struct Ledger {
    distance: u64,
    sees_frees: bool,
    sites: IndexMap<SampleKey, Site, FxBuildHasher>,
    processes: FxHashMap<u32, Process>,
    /// The blocks of ended processes whose PIDs were used again.
    left: Vec<SampledBlock>,
    blocks: usize,
    peak_number: u64,
    pub live: u64,
    pub peak: u64,
    pub unfollowed: u64,
    /// Of the count of all blocks, as the samples estimate it.
    pub variance_of_objects: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
}

impl Ledger {
    pub fn new(distance: u64, sees_frees: bool) -> Self {
        Self {
            distance,
            sees_frees,
            ..Self::default()
        }
    }

    fn move_live(&mut self, block: &SampledBlock, direction: Direction) {
        let site = &mut self.sites[block.site as usize];
        if site.peak_number != self.peak_number {
            (site.at_peak, site.peak_number) = (site.live, self.peak_number);
        }
        let bytes = bytes_of(block.size, self.distance);
        for live in [&mut site.live, &mut self.live] {
            match direction {
                Direction::Up => *live += bytes,
                Direction::Down => *live -= bytes,
            }
        }
        if self.live > self.peak {
            self.peak = self.live;
            self.peak_number += 1;
        }
    }

    fn set_live(&mut self, pid: u32, is_live: bool) {
        let Some(mut process) = self.processes.remove(&pid) else {
            return;
        };
        if std::mem::replace(&mut process.is_live, is_live) != is_live {
            let direction = if is_live {
                Direction::Up
            } else {
                Direction::Down
            };
            for block in process.blocks.values() {
                self.move_live(block, direction);
            }
        }
        if is_live || !process.blocks.is_empty() {
            self.processes.insert(pid, process);
        }
    }

    /// The process that is running in this address space.
    fn process(&mut self, space: SpaceKey) -> &mut Process {
        match self.processes.get(&space.pid) {
            Some(known) if known.space == space && known.is_live => {}
            Some(known) if known.space == space => self.set_live(space.pid, true),
            Some(known) => self.retire(space.pid, known.space.started == space.started),
            None => {}
        }
        self.processes.entry(space.pid).or_insert_with(|| Process {
            space,
            blocks: FxHashMap::default(),
            moving: FxHashMap::default(),
            has_leader: true,
            is_live: true,
        })
    }

    fn retire(&mut self, pid: u32, by_exec: bool) {
        self.set_live(pid, false);
        match self.processes.remove(&pid) {
            Some(process) if by_exec => self.blocks -= process.blocks.len(),
            Some(process) => self.left.extend(process.blocks.into_values()),
            None => {}
        }
    }

    pub fn executed(&mut self, pid: u32) {
        // A process that had ended was an earlier owner of the PID.
        let was_live = self.processes.get(&pid).is_some_and(|known| known.is_live);
        self.retire(pid, was_live);
    }

    pub fn thread_ended(&mut self, pid: u32, tid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.has_leader &= tid != pid;
            if !process.has_leader {
                self.set_live(pid, false);
            }
        }
    }

    pub fn allocate(&mut self, block: &Block, key: SampleKey) {
        let entry = self.sites.entry(key);
        let sampled = SampledBlock {
            site: entry.index() as u32,
            size: block.size.min(MAX_SIZE),
            time: block.tag.time,
        };
        let site = entry.or_default();
        let objects = objects_of(block.size, self.distance);
        site.objects += objects;
        self.variance_of_objects += objects * (objects - 1.0);
        site.bytes = site
            .bytes
            .saturating_add(bytes_of(block.size, self.distance));
        if self.sees_frees {
            self.follow(block, sampled);
        }
    }

    fn follow(&mut self, block: &Block, sampled: SampledBlock) {
        // A block that is still at this address was freed in some way that we do not see.
        self.free(block);
        if block.address == 0 || self.blocks >= MAX_BLOCKS {
            self.unfollowed += 1;
            return;
        }
        let process = self.process(block.space);
        process.blocks.insert(block.address, sampled);
        self.blocks += 1;
        self.move_live(&sampled, Direction::Up);
    }

    fn free(&mut self, block: &Block) -> Option<SampledBlock> {
        let freed = self.process(block.space).blocks.remove(&block.address)?;
        self.blocks -= 1;
        self.move_live(&freed, Direction::Down);
        Some(freed)
    }

    /// Any change but an allocation.
    pub fn change(&mut self, block: &Block) {
        match block.change {
            Block::FREED => _ = self.free(block),
            Block::MOVING => {
                let freed = self.free(block);
                let moving = &mut self.process(block.space).moving;
                match freed {
                    Some(freed) => moving.insert(block.tid, (block.address, freed)),
                    None => moving.remove(&block.tid),
                };
            }
            Block::KEPT => {
                let moving = self.process(block.space).moving.remove(&block.tid);
                if let Some((_, kept)) = moving.filter(|&(address, _)| address == block.address) {
                    self.follow(block, kept);
                }
            }
            _ => {}
        }
    }

    fn blocks_in_use(&self) -> impl Iterator<Item = &SampledBlock> {
        let processes = self.processes.values();
        let blocks = processes.flat_map(|process| process.blocks.values());
        blocks.chain(&self.left)
    }

    /// The blocks that were not freed, each with its task and stack.
    pub fn in_use(&self) -> impl Iterator<Item = (SampleKey, &SampledBlock)> {
        self.blocks_in_use().filter_map(|block| {
            let (&key, _) = self.sites.get_index(block.site as usize)?;
            Some((key, block))
        })
    }

    /// Each site's values, in the order of `heap_measures`.
    pub fn rows(&self) -> Vec<(SampleKey, Vec<u64>)> {
        let (mut objects, mut bytes) = (vec![0.0; self.sites.len()], vec![0; self.sites.len()]);
        for block in self.blocks_in_use() {
            objects[block.site as usize] += objects_of(block.size, self.distance);
            bytes[block.site as usize] += bytes_of(block.size, self.distance);
        }
        let row = |(index, (&key, site)): (usize, (&SampleKey, &Site))| {
            let mut values = vec![site.objects.round() as u64, site.bytes];
            if self.sees_frees {
                let is_copied = site.peak_number == self.peak_number;
                let at_peak = if is_copied { site.at_peak } else { site.live };
                values.extend([f64::round(objects[index]) as u64, bytes[index], at_peak]);
            }
            (key, values)
        };
        self.sites.iter().enumerate().map(row).collect()
    }
}
