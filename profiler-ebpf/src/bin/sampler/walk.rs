//! Walking a user stack: finding each frame's rule, and feeding the step function.

use core::ptr;

use profiler_common::{
    arch::native::{may_lack_frame, step},
    rule::Kind,
    tables::ProcessRegions,
    walk::{Cursor, MAX_USER_FRAMES, WalkEnd},
};
use profiler_ebpf::verifier::Loop;

use crate::{
    jit::{Jit, step_jit},
    maps::current,
    scratch::{CACHE_BITS, Cache, Scratch, Slot},
    tables::{EPOCH, SPACES, find_rule},
    window::{AlreadyRead, Live, read_leaf_code},
};

/// Adds user frames to the sample, from the cursor on.
#[inline(always)]
pub fn walk(slot: Slot, scratch: &mut Scratch, jit: impl Jit) -> WalkEnd {
    let (Some(space), Some(cache)) = (SPACES.get_ptr(scratch.sample.space), Cache::get(slot))
    else {
        return WalkEnd::NO_TABLE;
    };
    // SAFETY: the pointer is the map's. The loader may write there, which is checked below.
    let space = unsafe { &*space };
    let Some(generation) = generation_if_current(space) else {
        return WalkEnd::NO_TABLE;
    };
    scratch.sample.as_of = space.as_of;
    scratch.search.generation = generation.into();
    scratch.window.fill(scratch.handover.cursor.sp);
    scratch.sample.end = WalkEnd::TOO_DEEP;
    Walk {
        scratch,
        cache,
        space,
        jit,
    }
    .run(MAX_USER_FRAMES as u32);

    if generation_if_current(space) != Some(generation) {
        // The loader reused the tables' memory during the walk, so trust none of it.
        scratch.restart();
        return WalkEnd::NO_TABLE;
    }
    if scratch.handover.cursor.has(Cursor::TRUSTED_LEAF) {
        doubt_leaf(scratch);
    }
    scratch.sample.end
}

#[inline(never)]
fn doubt_leaf(scratch: &mut Scratch) {
    read_leaf_code(&mut scratch.handover);
    if may_lack_frame(&scratch.handover.code) {
        scratch.restart();
        scratch.sample.end = WalkEnd::COMPLEX_RULE;
    }
}

#[inline(always)]
fn generation_if_current(space: &ProcessRegions) -> Option<u32> {
    // SAFETY: fields of a reference. Volatile, since the loader writes there.
    let read = |field: &u32| unsafe { ptr::read_volatile(field) };
    (read(&space.epoch) == current(&EPOCH)).then(|| read(&space.generation))
}

struct Walk<'a, J> {
    scratch: &'a mut Scratch,
    cache: &'a mut Cache,
    space: &'a ProcessRegions,
    jit: J,
}

/// Each round of `bpf_loop` is a call, which costs more than a step. So a round takes up to this
/// many easy steps, and then one of any kind.
const EASY_STEPS: usize = 31;

#[inline(always)]
fn cache_slot(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize
}

impl<J> Walk<'_, J> {
    /// Takes a step if its rule is plain and cached, and the window has the frame.
    #[inline(always)]
    fn easy_step(&mut self) -> bool {
        let scratch = &mut *self.scratch;
        let cursor = &mut scratch.handover.cursor;
        let (address, sp) = (cursor.instruction(), cursor.sp);
        let cached = &self.cache.0[cache_slot(address)];
        let is_easy = cached.address == address
            && cached.generation == scratch.search.generation
            && (cached.rule.kind == Kind::SP || cached.rule.kind == Kind::FP)
            && step(&cached.rule, cursor, &mut AlreadyRead(&scratch.window)).is_ok();
        if is_easy {
            scratch.push_frame(address, sp);
        }
        is_easy
    }
}

impl<J: Jit> Loop for Walk<'_, J> {
    #[inline(always)]
    fn round(&mut self) -> bool {
        // A runtime's step takes the part of the verifier's budget that these would.
        if J::IS_PLAIN && (self.scratch.sample.user_frames as usize) < MAX_USER_FRAMES - EASY_STEPS
        {
            (0..EASY_STEPS).all(|_| self.easy_step());
        }
        let scratch = &mut *self.scratch;
        let address = scratch.handover.cursor.instruction();
        if self.jit.covers(address) {
            return step_jit(self.jit, scratch);
        }
        let cached = &mut self.cache.0[cache_slot(address)];
        if cached.address != address || cached.generation != scratch.search.generation {
            cached.generation = 0;
            if !find_rule(&mut scratch.search, self.space, address, &mut cached.rule) {
                scratch.sample.end = WalkEnd::NO_TABLE;
                return false;
            }
            cached.address = address;
            cached.generation = scratch.search.generation;
        }
        if self.jit.takes(&cached.rule) {
            return step_jit(self.jit, scratch);
        }
        let cursor = &scratch.handover.cursor;
        scratch.push_frame(cursor.frame(&cached.rule), cursor.sp);
        let stepped = step(
            &cached.rule,
            &mut scratch.handover.cursor,
            &mut Live {
                window: &mut scratch.window,
                registers: &scratch.handover.registers,
            },
        );
        if let Err(end) = stepped {
            scratch.sample.end = end;
        }
        stepped.is_ok() && (scratch.sample.user_frames as usize) < MAX_USER_FRAMES
    }
}
