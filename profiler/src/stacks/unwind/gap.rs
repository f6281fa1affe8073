//! How much code must be read around a place that has no unwind data, to see its functions whole.

use std::ops::Range;

use profiler_common::address::ElfAddress;

use super::{
    arch,
    cfi::{Budget, Cfi, Search, Visit},
};
use crate::stacks::binary::Binary;

/// Enough for most functions.
pub const MARGIN: u64 = 16 << 10;
/// The unrolled kernels of numerical libraries need the wider ones.
const MARGINS: [u64; 3] = [MARGIN, 4 * MARGIN, 16 * MARGIN];
/// The most unwind data that is read to find where a gap ends.
const MAX_BYTES: usize = 1 << 20;

pub fn bytes<'a>(binary: &'a Binary, range: &Range<u64>) -> Option<&'a [u8]> {
    binary
        .bytes_at(ElfAddress(range.start))?
        .get(..range.end.checked_sub(range.start)? as usize)
}

/// The part of `code` around `address` that has no unwind data, as far beyond `block` as it takes
/// to pass a return on each side.
pub fn around(
    binary: &Binary,
    cfi: &mut Cfi,
    code: &Range<u64>,
    block: &Range<u64>,
    address: u64,
) -> Range<u64> {
    let mut gap = code.clone();
    let widest = MARGINS[MARGINS.len() - 1];
    gap.start = gap.start.max(block.start.saturating_sub(widest));
    gap.end = gap.end.min(block.end.saturating_add(widest));
    let range = &gap.clone();
    let exclude: Visit = &mut |_, fde| {
        if fde.end_address() <= address {
            gap.start = gap.start.max(fde.end_address());
        } else if fde.initial_address() > address {
            gap.end = gap.end.min(fde.initial_address());
        }
    };
    let search = &mut Search {
        range,
        budget: &mut Budget(MAX_BYTES),
    };
    cfi.search_eh_frame(binary, search, exclude);
    cfi.search_debug_frame(binary, search, false, exclude);

    let has_return = |range: &Range<u64>| bytes(binary, range).is_some_and(arch::has_return);
    let before =
        MARGINS.map(|margin| block.start.saturating_sub(margin).max(gap.start)..block.start);
    let after = MARGINS.map(|margin| block.end..block.end.saturating_add(margin).min(gap.end));
    let start = before
        .into_iter()
        .find(has_return)
        .map_or(gap.start, |margin| margin.start);
    start
        ..after
            .into_iter()
            .find(has_return)
            .map_or(gap.end, |margin| margin.end)
}
