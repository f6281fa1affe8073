//! What the pipeline needs of the unwind tables that the kernel walks with.

use anyhow::Result;
use profiler_common::{
    rule::Rule,
    tables::{ChunkKey, Region, Row, SpaceKey},
};

pub trait KernelTables {
    /// Whether chunks that no sample has needed yet can be inserted without crowding out others.
    fn has_room_to_spare(&self) -> bool;

    fn has_chunk(&self, key: ChunkKey) -> bool;

    /// Each row holds an index into `rules`, a list that only grows until `clear`.
    fn insert_chunk(&mut self, key: ChunkKey, rows: &[Row], rules: &[Rule]) -> Result<()>;

    /// The chunk's rows keep their room until `clear`.
    fn remove_chunk(&mut self, key: ChunkKey) -> Result<()>;

    /// `regions` are in address order, `MAX_PAGED_REGIONS` at most, and were mapped at `as_of`.
    fn insert_regions(&mut self, key: SpaceKey, regions: &[Region], as_of: u64) -> Result<()>;

    /// Starts afresh. Processes that still run hand their stacks over, and so get new tables.
    fn clear(&mut self) -> Result<()>;
}
