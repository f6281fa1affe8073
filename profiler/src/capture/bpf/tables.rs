//! Giving unwind tables to the kernel program.

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData};
use bytemuck::Zeroable;
use profiler_common::{
    rule::Rule,
    tables::{
        Block, ChunkKey, ChunkRows, MAX_BLOCKS, MAX_CHUNKS, MAX_REGIONS, ProcessRegions,
        ROWS_PER_BLOCK, Region, Row, SpaceKey,
    },
};
use rustc_hash::FxHashSet;

use super::{Plain, Programs};
use crate::stacks::pipeline::KernelTables;

pub struct Tables {
    spaces: HashMap<MapData, Plain<SpaceKey>, Plain<ProcessRegions>>,
    chunks: HashMap<MapData, Plain<ChunkKey>, Plain<ChunkRows>>,
    rows: Array<MapData, Plain<Block>>,
    rules: Array<MapData, Plain<Rule>>,
    epoch_map: Array<MapData, u32>,
    epoch: u32,
    generation: u32,
    inserted_chunks: FxHashSet<ChunkKey>,
    used_blocks: u32,
    inserted_rules: usize,
}

impl Tables {
    pub(super) fn take_from(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            spaces: programs.take_map("SPACES")?,
            chunks: programs.take_map("CHUNKS")?,
            rows: programs.take_map("ROWS")?,
            rules: programs.take_map("RULES")?,
            epoch_map: programs.take_map("EPOCH")?,
            epoch: 0,
            generation: 0,
            inserted_chunks: FxHashSet::default(),
            used_blocks: 0,
            inserted_rules: 0,
        })
    }

    fn insert_page(&mut self, key: SpaceKey, regions: &[Region], as_of: u64) -> Result<()> {
        let mut space = ProcessRegions {
            generation: self.generation,
            epoch: self.epoch,
            as_of,
            len: regions.len() as u64,
            ..ProcessRegions::zeroed()
        };
        space.regions[..regions.len()].copy_from_slice(regions);
        Ok(self.spaces.insert(Plain(key), Plain(space), 0)?)
    }
}

impl KernelTables for Tables {
    fn has_room_to_spare(&self) -> bool {
        self.used_blocks < MAX_BLOCKS / 4 * 3
            && self.inserted_chunks.len() < MAX_CHUNKS as usize / 2
    }

    fn has_chunk(&self, key: ChunkKey) -> bool {
        self.inserted_chunks.contains(&key)
    }

    fn insert_chunk(&mut self, key: ChunkKey, rows: &[Row], rules: &[Rule]) -> Result<()> {
        let blocks = rows.chunks(ROWS_PER_BLOCK);
        if self.used_blocks + blocks.len() as u32 > MAX_BLOCKS
            || self.inserted_chunks.len() == MAX_CHUNKS as usize
        {
            self.clear()?;
        }
        for (index, &rule) in rules.iter().enumerate().skip(self.inserted_rules) {
            self.rules.set(index as u32, Plain(rule), 0)?;
        }
        self.inserted_rules = rules.len();
        let start = self.used_blocks * ROWS_PER_BLOCK as u32;
        for rows in blocks {
            let mut block = Block::zeroed();
            block[..rows.len()].copy_from_slice(rows);
            self.rows.set(self.used_blocks, Plain(block), 0)?;
            self.used_blocks += 1;
        }
        // Last, since this is what makes the rows reachable.
        let end = start + rows.len() as u32;
        self.chunks
            .insert(Plain(key), Plain(ChunkRows { start, end }), 0)?;
        self.inserted_chunks.insert(key);
        Ok(())
    }

    fn remove_chunk(&mut self, key: ChunkKey) -> Result<()> {
        if self.inserted_chunks.remove(&key) {
            self.chunks.remove(&Plain(key))?;
        }
        Ok(())
    }

    fn insert_regions(&mut self, key: SpaceKey, regions: &[Region], as_of: u64) -> Result<()> {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        if regions.len() <= MAX_REGIONS {
            return self.insert_page(key, regions, as_of);
        }
        let mut pages = Vec::new();
        for (number, page) in (u64::from(key.pid) << 32..).zip(regions.chunks(MAX_REGIONS)) {
            self.insert_page(SpaceKey::of_page(number), page, as_of)?;
            pages.push(Region {
                start: page[0].start,
                end: page[page.len() - 1].end,
                bias: number,
                file: Region::PAGE,
            });
        }
        // Last, since this is what gives walks the new generation.
        self.insert_page(key, &pages, as_of)
    }

    fn clear(&mut self) -> Result<()> {
        log::debug!("starting the kernel's unwind tables afresh");
        self.epoch += 1;
        self.epoch_map.set(0, self.epoch, 0)?;
        for key in self.inserted_chunks.drain() {
            self.chunks.remove(&Plain(key))?;
        }
        (self.used_blocks, self.inserted_rules) = (0, 0);
        Ok(())
    }
}
