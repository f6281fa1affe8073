//! The unwind tables as the kernel holds them.
//!
//! A `ProcessRegions` lists a process's code. Each region of it names a file, whose rows are loaded a chunk
//! at a time, as samples reach them. A row gives the number of a rule.

use bytemuck::{Pod, Zeroable};

/// A chunk covers this power of two of a file's addresses.
pub const CHUNK_BITS: u32 = 16;
pub const ROWS_PER_BLOCK: usize = 256;
pub const MAX_BLOCKS: u32 = 8192;
pub const MAX_CHUNKS: u32 = 8192;
pub const MAX_RULES: u32 = 16384;
/// In one `ProcessRegions`. A process with more has them in pages: see `Region::PAGE`.
pub const MAX_REGIONS: usize = 64;
pub const MAX_PAGED_REGIONS: usize = MAX_REGIONS * MAX_REGIONS;
pub const MAX_SPACES: u32 = 2048;

/// From an offset in its chunk until the next row's, one rule holds. A chunk has a row at zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    pub offset: u16,
    pub rule: u16,
}

pub type Block = [Row; ROWS_PER_BLOCK];

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ChunkKey {
    pub file: u64,
    /// The ELF address, shifted right by `CHUNK_BITS`.
    pub number: u64,
}

/// Where a chunk's rows are, counted in rows from the start of the first block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ChunkRows {
    pub start: u32,
    pub end: u32,
}

/// Tells one address space from every other, across exec and the reuse of PIDs.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct SpaceKey {
    /// In the profiler's PID namespace.
    pub pid: u32,
    pub execs: u32,
    pub started: u64,
}

impl SpaceKey {
    #[inline(always)]
    pub fn of_page(number: u64) -> Self {
        Self {
            pid: u32::MAX,
            execs: 0,
            started: number,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// A runtime address less this is an ELF address.
    pub bias: u64,
    pub file: u64,
}

impl Region {
    /// The `file` of generated code, whose `bias` is its one rule, packed.
    pub const NO_FILE: u64 = u64::MAX;
    /// The `file` of a region that stands for others. They are in another `ProcessRegions` of the
    /// same generation, whose key is `SpaceKey::of_page(bias)`.
    pub const PAGE: u64 = u64::MAX - 1;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ProcessRegions {
    /// Differs from that of every other `ProcessRegions` that the kernel has been given. Never zero.
    pub generation: u32,
    /// Rows are thrown away when they fill their map. This says which filling the space is for.
    pub epoch: u32,
    /// The regions are what was mapped at this time.
    pub as_of: u64,
    pub len: u64,
    /// In address order.
    pub regions: [Region; MAX_REGIONS],
}
