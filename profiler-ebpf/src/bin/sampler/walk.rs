//! Walking a user stack: finding each frame's rule, and feeding the step function.

use core::{ffi::c_void, ptr};

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::{
    arch::native::step,
    records::PAGE,
    rule::{Kind, Rule},
    tables::{CHUNK_BITS, ChunkKey, MAX_REGIONS, ROWS_PER_BLOCK, Region, Row, Space},
    walk::{End, MAX_USER_FRAMES, Memory},
};
use profiler_ebpf::verifier::{Loop, opaque};

use crate::maps::{CACHE_BITS, CHUNKS, Cache, EPOCH, ROWS, RULES, SPACES, Scratch, Slot, current};

/// Adds user frames to the sample, from the cursor on.
#[inline(always)]
pub fn walk(slot: Slot, scratch: &mut Scratch) -> End {
    let (Some(space), Some(cache)) = (SPACES.get_ptr(scratch.sample.space), Cache::get(slot))
    else {
        return End::NO_TABLE;
    };
    // SAFETY: the pointer is the map's. The loader may write there, which is checked below.
    let space = unsafe { &*space };
    let Some(generation) = generation_if_current(space) else {
        return End::NO_TABLE;
    };
    scratch.sample.as_of = space.as_of;
    scratch.search.generation = generation.into();
    scratch.window.fill(scratch.handover.cursor.sp);
    scratch.sample.end = End::TOO_DEEP;
    Walk {
        scratch,
        cache,
        space,
    }
    .run(MAX_USER_FRAMES as u32);

    if generation_if_current(space) != Some(generation) {
        // The loader reused the tables' memory during the walk, so trust none of it.
        scratch.restart();
        return End::NO_TABLE;
    }
    scratch.sample.end
}

#[inline(always)]
fn generation_if_current(space: &Space) -> Option<u32> {
    // SAFETY: fields of a reference. Volatile, since the loader writes there.
    let read = |field: &u32| unsafe { ptr::read_volatile(field) };
    (read(&space.epoch) == current(&EPOCH)).then(|| read(&space.generation))
}

struct Walk<'a> {
    scratch: &'a mut Scratch,
    cache: &'a mut Cache,
    space: &'a Space,
}

/// Each round of `bpf_loop` is a call, which costs more than a step. So a round takes up to this
/// many easy steps, and then one of any kind.
const EASY_STEPS: usize = 31;

#[inline(always)]
fn cache_slot(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize
}

impl Walk<'_> {
    /// Takes a step if its rule is plain and cached, and the window has the frame.
    #[inline(always)]
    fn easy_step(&mut self) -> bool {
        let scratch = &mut *self.scratch;
        let cursor = &mut scratch.handover.cursor;
        let address = cursor.instruction();
        let cached = &self.cache.0[cache_slot(address)];
        let is_easy = cached.address == address
            && cached.generation == scratch.search.generation
            && (cached.rule.kind == Kind::SP || cached.rule.kind == Kind::FP)
            && step(&cached.rule, cursor, &mut AlreadyRead(&scratch.window)).is_ok();
        if is_easy {
            scratch.push_frame(address);
        }
        is_easy
    }
}

impl Loop for Walk<'_> {
    #[inline(always)]
    fn round(&mut self) -> bool {
        if (self.scratch.sample.user_frames as usize) < MAX_USER_FRAMES - EASY_STEPS {
            (0..EASY_STEPS).all(|_| self.easy_step());
        }
        let scratch = &mut *self.scratch;
        let address = scratch.handover.cursor.instruction();
        let cached = &mut self.cache.0[cache_slot(address)];
        if cached.address != address || cached.generation != scratch.search.generation {
            cached.generation = 0;
            if !find_rule(&mut scratch.search, self.space, address, &mut cached.rule) {
                scratch.sample.end = End::NO_TABLE;
                return false;
            }
            cached.address = address;
            cached.generation = scratch.search.generation;
        }
        scratch.push_frame(scratch.handover.cursor.frame(&cached.rule));
        let stepped = step(
            &cached.rule,
            &mut scratch.handover.cursor,
            &mut scratch.window,
        );
        if let Err(end) = stepped {
            scratch.sample.end = end;
        }
        stepped.is_ok() && (scratch.sample.user_frames as usize) < MAX_USER_FRAMES
    }
}

/// A binary search for the last item that starts at or before `wanted`.
#[repr(C)]
pub struct Search {
    /// Of the space being walked.
    generation: u64,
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

/// Returns whether the kernel has been given the rule.
#[inline(never)]
fn find_rule(search: &mut Search, space: &Space, address: u64, rule: &mut Rule) -> bool {
    let region_at = |index: u64| &space.regions[index as usize % MAX_REGIONS];
    let start_of = move |index: u64| space.regions[index as usize % MAX_REGIONS].start;
    let region = region_at(search.run(0, space.len, address, start_of));
    if !(region.start..region.end).contains(&address) {
        return false;
    }
    if region.file >= Region::TRAMPOLINES {
        *rule = match region.file {
            Region::NO_FILE => Rule::FRAME_POINTER,
            _ => Rule::TRAMPOLINE,
        };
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
    let start_of = |index: u64| row(index).map_or(u64::MAX, |it| it.offset.into());
    let index = search.run(rows.start.into(), rows.end.into(), offset, start_of);
    let found = row(index).and_then(|it| RULES.get(it.rule.into()));
    found.map(|found| *rule = *found).is_some()
}

/// The piece of the stack that was read last. One read serves many frames.
#[repr(C)]
pub struct Window {
    start: u64,
    len: u64,
    words: [u64; PAGE / 8],
}

impl Window {
    /// Reads to the end of the address's page, since the next may be unreadable.
    #[inline(never)]
    fn fill(&mut self, address: u64) {
        let address = address & !7;
        let len = opaque(PAGE as u64 - address % PAGE as u64);
        let into = self.words.as_mut_ptr().cast();
        // SAFETY: the helper checks the source, and the words have room.
        let read = len <= PAGE as u64
            && unsafe { bpf_probe_read_user(into, len as u32, address as *const c_void) } == 0;
        (self.start, self.len) = (address, if read { len } else { 0 });
    }
}

struct AlreadyRead<'a>(&'a Window);

impl Memory for AlreadyRead<'_> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, End> {
        let offset = address.wrapping_sub(self.0.start);
        if offset >= self.0.len || !offset.is_multiple_of(8) {
            return Err(End::UNREADABLE);
        }
        Ok(self.0.words[(offset / 8) as usize % self.0.words.len()])
    }

    #[inline(always)]
    fn code(&mut self, _: u64) -> u64 {
        0
    }
}

impl Memory for Window {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, End> {
        if address.wrapping_sub(self.start) >= self.len {
            self.fill(address);
        }
        AlreadyRead(self).word(address)
    }

    #[inline(always)]
    fn code(&mut self, address: u64) -> u64 {
        read_user(address).unwrap_or(0)
    }
}

#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    // SAFETY: the helper checks the address.
    unsafe { aya_ebpf::helpers::bpf_probe_read_user(address as *const u64) }.ok()
}
