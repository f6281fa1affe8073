//! Sampling a heap: what the probes are told, what they send, and what a sampled block stands for.

use bytemuck::{Pod, Zeroable};

use crate::{records::Tag, tables::SpaceKey};

impl Tag {
    pub const BLOCK: u32 = 32;
}

/// Something that happened to a block. An allocation follows its `Sample`, and has its tag but for
/// the kind. All go through one ring, so they arrive in the order in which they happened.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Block {
    pub tag: Tag,
    pub space: SpaceKey,
    /// Zero for an allocation whose end will not be reported.
    pub address: u64,
    pub size: u64,
    pub change: u32,
    pub tid: u32,
}

impl Block {
    pub const ALLOCATED: u32 = 0;
    pub const FREED: u32 = 1;
    /// Given to `realloc`, which frees it unless it fails.
    pub const MOVING: u32 = 2;
    /// The thread's last `realloc` failed.
    pub const KEPT: u32 = 3;
}

/// What a probe is on. For an entry, it is the function whose arguments are the same.
pub mod cookie {
    /// The preloaded library's `report`, which takes a change, an address and a size.
    pub const REPORT: u64 = 1;
    pub const MALLOC: u64 = 2;
    pub const CALLOC: u64 = 3;
    pub const REALLOC: u64 = 4;
    pub const MEMALIGN: u64 = 5;
    pub const POSIX_MEMALIGN: u64 = 6;
    pub const FREE: u64 = 7;
    /// A return instruction, which several functions may share.
    pub const RETURNS: u64 = 8;
    /// A tail call by which `calloc` leaves. If it is to `memset`, its first argument is the result.
    pub const CLEARS: u64 = 9;
}

/// Words of the `HEAP_COUNTERS` map.
pub mod counter {
    /// Probes that the targets ran into.
    pub const HITS: u32 = 0;
    /// Spent taking stacks.
    pub const NANOSECONDS: u32 = 1;
    /// Samples that found all of their CPU's working memory held by preempted programs.
    pub const CROWDED_OUT: u32 = 2;
    /// Calls to an allocator that were never seen to return.
    pub const UNRETURNED: u32 = 3;
    pub const WORDS: u32 = 4;
}

pub const MAX_DISTANCE: u64 = 1 << 30;

/// True with a chance of `size / distance`, where an empty block counts as one byte. The preloaded
/// library has the same rule.
#[inline(always)]
pub fn is_sampled(random: u32, size: u64, distance: u64) -> bool {
    (u64::from(random) * distance) >> 32 < size.max(1)
}

/// The bytes that a sampled block stands for: its size, divided by its chance.
pub fn bytes_of(size: u64, distance: u64) -> u64 {
    if size == 0 { 0 } else { size.max(distance) }
}

/// The blocks that a sampled block stands for.
pub fn objects_of(size: u64, distance: u64) -> f64 {
    (distance as f64 / size.max(1) as f64).max(1.0)
}
