//! The settings and counters that the programs share with the loader.

use aya_ebpf::{
    macros::map,
    maps::{Array, PerCpuArray},
};
use profiler_common::config::{Sampling, counter};

#[unsafe(no_mangle)]
// SAFETY: all its fields are numbers.
pub static SAMPLING: Sampling = unsafe { core::mem::zeroed() };

/// Zero while sampling is stopped. Tracepoints run their programs even so.
#[map]
pub static RUNNING: Array<u32> = Array::with_max_entries(1, 0);

#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::WORDS, 0);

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
