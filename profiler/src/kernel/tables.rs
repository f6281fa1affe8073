//! Giving unwind tables to the kernel program.

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData};
use bytemuck::Zeroable;
use profiler_common::{
    rule::Rule,
    tables::{
        Block, ChunkKey, ChunkRows, MAX_BLOCKS, MAX_CHUNKS, ROWS_PER_BLOCK, Region, Row, Space,
        SpaceKey,
    },
};
use rustc_hash::FxHashSet;

use super::{Plain, Programs};

pub struct Tables {
    spaces: HashMap<MapData, Plain<SpaceKey>, Plain<Space>>,
    chunks: HashMap<MapData, Plain<ChunkKey>, Plain<ChunkRows>>,
    rows: Array<MapData, Plain<Block>>,
    rules: Array<MapData, Plain<Rule>>,
    epoch_map: Array<MapData, u32>,
    epoch: u32,
    generation: u32,
    given_chunks: FxHashSet<ChunkKey>,
    given_blocks: u32,
    given_rules: usize,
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
            given_chunks: FxHashSet::default(),
            given_blocks: 0,
            given_rules: 0,
        })
    }

    /// Whether chunks that no sample has needed yet can be given without crowding out others.
    pub fn has_room_to_spare(&self) -> bool {
        self.given_blocks < MAX_BLOCKS / 4 * 3 && self.given_chunks.len() < MAX_CHUNKS as usize / 2
    }

    pub fn has_chunk(&self, key: ChunkKey) -> bool {
        self.given_chunks.contains(&key)
    }

    /// `rules` is what rows number. It only grows, until `clear`.
    pub fn give_chunk(&mut self, key: ChunkKey, rows: &[Row], rules: &[Rule]) -> Result<()> {
        let blocks = rows.chunks(ROWS_PER_BLOCK);
        if self.given_blocks + blocks.len() as u32 > MAX_BLOCKS
            || self.given_chunks.len() == MAX_CHUNKS as usize
        {
            self.clear()?;
        }
        for (index, &rule) in rules.iter().enumerate().skip(self.given_rules) {
            self.rules.set(index as u32, Plain(rule), 0)?;
        }
        self.given_rules = rules.len();
        let start = self.given_blocks * ROWS_PER_BLOCK as u32;
        for rows in blocks {
            let mut block = Block::zeroed();
            block[..rows.len()].copy_from_slice(rows);
            self.rows.set(self.given_blocks, Plain(block), 0)?;
            self.given_blocks += 1;
        }
        // Last, since this is what makes the rows reachable.
        let end = start + rows.len() as u32;
        self.chunks
            .insert(Plain(key), Plain(ChunkRows { start, end }), 0)?;
        self.given_chunks.insert(key);
        Ok(())
    }

    /// Its rows stay where they are, unreachable, until `clear`.
    pub fn take_chunk_back(&mut self, key: ChunkKey) -> Result<()> {
        if self.given_chunks.remove(&key) {
            self.chunks.remove(&Plain(key))?;
        }
        Ok(())
    }

    /// `regions` are in address order, `MAX_REGIONS` at most, and were mapped at `as_of`.
    pub fn give_space(&mut self, key: SpaceKey, regions: &[Region], as_of: u64) -> Result<()> {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        let mut space = Space {
            generation: self.generation,
            epoch: self.epoch,
            as_of,
            len: regions.len() as u64,
            ..Space::zeroed()
        };
        space.regions[..regions.len()].copy_from_slice(regions);
        Ok(self.spaces.insert(Plain(key), Plain(space), 0)?)
    }

    /// Starts afresh. Whatever is still running hands over, and so is given again.
    pub fn clear(&mut self) -> Result<()> {
        log::debug!("starting the kernel's unwind tables afresh");
        self.epoch += 1;
        self.epoch_map.set(0, self.epoch, 0)?;
        for key in self.given_chunks.drain() {
            self.chunks.remove(&Plain(key))?;
        }
        (self.given_blocks, self.given_rules) = (0, 0);
        Ok(())
    }
}
