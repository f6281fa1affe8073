//! From an instruction to its line. A bit marks each instruction at which a new entry of the line
//! table starts, so the count of bits up to an instruction, its rank, numbers its entry.

use super::Offsets;
use crate::script::{Fields, Heap};

/// The first instructions have their ranks written out, seven bits each and nine to a word.
const WRITTEN_OUT: u64 = 54;
/// Then come blocks for 512 instructions each: the rank before the block, the ranks within it
/// before each word of bits but the first, nine bits each, and eight words of bits.
const BLOCK_BYTES: u64 = 80;

/// Zero if `pc` is outside the code, or the line cannot be read.
#[inline(always)]
pub fn line(at: &Offsets, body: &Fields, pc: u64, heap: &mut impl Heap) -> u64 {
    let words = pc.wrapping_sub(body.word(at.body_code)) / 8;
    if words > u64::from(body.int(at.body_words) as u32) {
        return 0;
    }
    let count = u64::from(body.int(at.body_line_count) as u32);
    // `pc` is past the instruction that is running.
    let rank = match count {
        1 => Some(1),
        _ => rank(body.word(at.body_ranks), words.saturating_sub(1), heap),
    };
    let index = rank.unwrap_or(0).wrapping_sub(1);
    if index >= count {
        return 0;
    }
    let entry = index.wrapping_mul(at.line_size.into());
    let entry = heap.word(body.word(at.body_lines).wrapping_add(entry));
    (entry.unwrap_or(0) as i32).max(0) as u64
}

#[inline(always)]
fn rank(table: u64, position: u64, heap: &mut impl Heap) -> Option<u64> {
    let mut word = |offset: u64| heap.word(table.wrapping_add(offset)).ok();
    if position < WRITTEN_OUT {
        return Some(word(position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
    }
    let position = position - WRITTEN_OUT;
    let block = WRITTEN_OUT / 9 * 8 + position / 512 * BLOCK_BYTES;
    let (index, bit) = (position % 512 / 64, position % 64);
    let before_word = match index {
        0 => 0,
        _ => word(block + 8)? >> ((index - 1) * 9) & 0x1ff,
    };
    let in_word = (word(block + 16 + index * 8)? << (63 - bit)).count_ones();
    Some(u64::from(word(block)? as u32) + before_word + u64::from(in_word))
}
