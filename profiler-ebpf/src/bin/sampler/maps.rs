//! The tables that the loader fills, and each CPU's working memory.

use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap, LruHashMap, PerCpuArray},
};
use profiler_common::{
    config::{Sampling, counter},
    records::{Handover, MAX_KERNEL_FRAMES, Sample},
    rule::Rule,
    tables::{
        Block, ChunkKey, ChunkRows, MAX_BLOCKS, MAX_CHUNKS, MAX_RULES, MAX_SPACES, Space, SpaceKey,
    },
    walk::MAX_USER_FRAMES,
};

use crate::{
    handover::Copying,
    walk::{Search, Window},
};

#[unsafe(no_mangle)]
// SAFETY: all its fields are numbers.
pub static SAMPLING: Sampling = unsafe { core::mem::zeroed() };

/// Ended processes age out. One that is dropped too soon hands over, and is given again.
#[map]
pub static SPACES: LruHashMap<SpaceKey, Space> = LruHashMap::with_max_entries(MAX_SPACES, 0);

#[map]
pub static CHUNKS: HashMap<ChunkKey, ChunkRows> = HashMap::with_max_entries(MAX_CHUNKS, 0);

#[map]
pub static ROWS: Array<Block> = Array::with_max_entries(MAX_BLOCKS, 0);

#[map]
pub static RULES: Array<Rule> = Array::with_max_entries(MAX_RULES, 0);

/// See `Space::epoch`.
#[map]
pub static EPOCH: Array<u32> = Array::with_max_entries(1, 0);

/// Zero while sampling is stopped. Tracepoints run their programs even so.
#[map]
pub static RUNNING: Array<u32> = Array::with_max_entries(1, 0);

#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::WORDS, 0);

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(Slot::COUNT, 0);

#[map]
static CACHES: PerCpuArray<Cache> = PerCpuArray::with_max_entries(Slot::COUNT, 0);

#[inline(always)]
pub fn current(map: &Array<u32>) -> u32 {
    // SAFETY: the pointer is the map's. Volatile, since the loader writes there.
    let read = |word: *const u32| unsafe { word.read_volatile() };
    map.get_ptr(0).map_or(0, read)
}

#[inline(always)]
pub fn count(word: u32, amount: u64) {
    if let Some(count) = COUNTERS.get_ptr_mut(word) {
        // SAFETY: the pointer is the map's.
        unsafe { profiler_ebpf::verifier::atomic_add(count, amount) };
    }
}

/// Programs that can interrupt one another have their own working memory.
#[derive(Clone, Copy)]
pub enum Slot {
    Event,
    Switch,
    /// Needs none.
    Sleeper,
}

impl Slot {
    pub const COUNT: u32 = 2;
    pub const SOURCES: u32 = 3;
}

pub const MAX_FRAMES: usize = MAX_KERNEL_FRAMES + MAX_USER_FRAMES;

#[repr(C)]
pub struct Scratch {
    /// Tracepoint hits since the last sample.
    pub skipped: u64,
    /// Of the user frames.
    pub hash: u64,
    /// Its cursor is the walk's.
    pub handover: Handover,
    pub copying: Copying,
    pub search: Search,
    pub window: Window,
    /// These two are sent as one record.
    pub sample: Sample,
    pub frames: [u64; MAX_FRAMES],
}

impl Scratch {
    #[inline(always)]
    pub fn get(slot: Slot) -> Option<&'static mut Self> {
        // SAFETY: on this CPU only the running program uses its slot.
        SCRATCH
            .get_ptr_mut(slot as u32)
            .map(|it| unsafe { &mut *it })
    }
}

pub const CACHE_BITS: u32 = 10;

/// The rules of addresses that this CPU has met lately.
pub struct Cache(pub [Cached; 1 << CACHE_BITS]);

#[repr(C)]
pub struct Cached {
    pub address: u64,
    pub generation: u64,
    pub rule: Rule,
}

impl Cache {
    #[inline(always)]
    pub fn get(slot: Slot) -> Option<&'static mut Self> {
        // SAFETY: on this CPU only the running program uses its slot.
        CACHES
            .get_ptr_mut(slot as u32)
            .map(|it| unsafe { &mut *it })
    }
}
