//! The unwind tables that the loader fills, and finding an address's rule in them.

use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap, LruHashMap},
};
use profiler_common::{
    rule::Rule,
    tables::{
        Block, CHUNK_BITS, ChunkKey, ChunkRows, MAX_BLOCKS, MAX_CHUNKS, MAX_REGIONS, MAX_RULES,
        MAX_SPACES, ProcessRegions, ROWS_PER_BLOCK, Region, Row, SpaceKey,
    },
};
use profiler_ebpf::verifier::{Loop, opaque};

/// Ended processes age out. One that is dropped too soon hands over, and is uploaded again.
#[map]
pub static SPACES: LruHashMap<SpaceKey, ProcessRegions> =
    LruHashMap::with_max_entries(MAX_SPACES, 0);

#[map]
static CHUNKS: HashMap<ChunkKey, ChunkRows> = HashMap::with_max_entries(MAX_CHUNKS, 0);

#[map]
static ROWS: Array<Block> = Array::with_max_entries(MAX_BLOCKS, 0);

#[map]
static RULES: Array<Rule> = Array::with_max_entries(MAX_RULES, 0);

/// See `ProcessRegions::epoch`.
#[map]
pub static EPOCH: Array<u32> = Array::with_max_entries(1, 0);

/// A binary search for the last item that starts at or before `wanted`.
#[repr(C)]
pub struct Search {
    /// The generation of the regions being walked.
    pub generation: u64,
    wanted: u64,
    low: u64,
    high: u64,
}

struct Bisect<'a, F> {
    search: &'a mut Search,
    start_of: F,
}

impl<F: Fn(u64) -> u64> Loop for Bisect<'_, F> {
    #[inline(always)]
    fn round(&mut self) -> bool {
        let search = &mut *self.search;
        let middle = (search.low + search.high) / 2;
        if (self.start_of)(middle) <= search.wanted {
            search.low = middle;
        } else {
            search.high = middle;
        }
        search.high - search.low > 1
    }
}

impl Search {
    /// Returns `low` if every item starts after `wanted`.
    #[inline(always)]
    fn run(&mut self, low: u64, high: u64, wanted: u64, start_of: impl Fn(u64) -> u64) -> u64 {
        (self.low, self.high, self.wanted) = (low, high, wanted);
        Bisect {
            search: self,
            start_of,
        }
        .run(CHUNK_BITS + 1);
        self.low
    }
}

#[inline(always)]
fn row(index: u64) -> Option<Row> {
    let block = ROWS.get((index / ROWS_PER_BLOCK as u64) as u32)?;
    Some(block[opaque(index) as usize % ROWS_PER_BLOCK])
}

#[inline(always)]
fn read<T: Copy>(field: &T) -> T {
    // SAFETY: a reference. Volatile, since the loader writes there.
    unsafe { core::ptr::read_volatile(field) }
}

/// The last region that starts at or before the address, or else the first.
#[inline(always)]
fn nearest_region(search: &mut Search, space: &ProcessRegions, address: u64) -> Region {
    let start_of = move |index: u64| space.regions[index as usize % MAX_REGIONS].start;
    let index = search.run(0, space.len, address, start_of);
    let region = &space.regions[index as usize % MAX_REGIONS];
    Region {
        start: read(&region.start),
        end: read(&region.end),
        bias: read(&region.bias),
        file: read(&region.file),
    }
}

/// Returns whether the kernel has been given the rule.
#[inline(never)]
pub fn find_rule(
    search: &mut Search,
    space: &ProcessRegions,
    address: u64,
    rule: &mut Rule,
) -> bool {
    let mut region = nearest_region(search, space, address);
    if region.file == Region::PAGE {
        let Some(page) = SPACES.get_ptr(SpaceKey::of_page(region.bias)) else {
            return false;
        };
        // SAFETY: the pointer is the map's. The loader may write there, which is checked next.
        let page = unsafe { &*page };
        region = nearest_region(search, page, address);
        if u64::from(read(&page.generation)) != search.generation {
            return false;
        }
    }
    if !(region.start..region.end).contains(&address) {
        return false;
    }
    if region.file == Region::NO_FILE {
        *rule = Rule::unpacked(region.bias);
        return true;
    }
    let address = address.wrapping_sub(region.bias);
    let key = ChunkKey {
        file: region.file,
        number: address >> CHUNK_BITS,
    };
    // SAFETY: chunks are only removed when the epoch changes, which the walk checks.
    let Some(rows) = (unsafe { CHUNKS.get(key) }) else {
        return false;
    };
    let offset = address % (1 << CHUNK_BITS);
    let start_of = |index: u64| row(index).map_or(u64::MAX, |row| row.offset.into());
    let index = search.run(rows.start.into(), rows.end.into(), offset, start_of);
    let found = row(index).and_then(|row| RULES.get(row.rule.into()));
    found.map(|found| *rule = *found).is_some()
}
