//! The timeline, in a few bytes for each entry.
//!
//! Entries are sorted by task and time, and kept in columns, which gzip packs well:
//!
//! - `samples`: the index of the entry's sample in the file, doubled, plus 1 if it is not counted.
//! - `gaps`: microseconds since the end of the block's previous entry, zigzag encoded.
//! - `weights`: in the unit that the file's measure comment implies.

use std::io::{self, Write};

use anyhow::Result;
use bytes::Buf;
use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};

use super::messages as pb;
use crate::{
    formats::input::limits::Budget,
    profile::{Amount, Profile, Sample, TimedSample},
};

/// Keeps a block far below the limit on a record's size.
const BLOCK_ENTRIES: usize = 1 << 16;

pub fn write(profile: &Profile, to: &mut impl Write) -> io::Result<()> {
    let mut entries: Vec<&TimedSample> = profile.timeline().iter().collect();
    entries.sort_by_key(|timed| (timed.task, timed.nanoseconds));
    for block in entries.chunks(BLOCK_ENTRIES) {
        let [mut samples, mut gaps, mut weights]: [Vec<u8>; 3] = Default::default();
        let mut end = 0;
        for timed in block {
            let Some(index) = profile.index_of(timed.task, timed.stack) else {
                continue;
            };
            let start = (timed.nanoseconds / 1000) as i64;
            let gap = start - end;
            end = start + (profile.length_of(timed) / 1000) as i64;
            encode_varint(
                (index as u64) << 1 | u64::from(!timed.is_counted),
                &mut samples,
            );
            encode_varint((gap << 1 ^ gap >> 63) as u64, &mut gaps);
            encode_varint(timed.weight, &mut weights);
        }
        let block = pb::TimelineBlock {
            samples: samples.into(),
            gaps: gaps.into(),
            weights: weights.into(),
        };
        let part = pb::Profile {
            timeline: vec![block],
            ..pb::Profile::default()
        };
        to.write_all(&part.encode_to_vec())?;
    }
    Ok(())
}

/// Gives the profile its timeline. `indices` has the profile's index for each of the file's samples.
/// Returns false, and adds nothing, unless the entries add up to exactly the samples.
pub fn read(
    blocks: &[pb::TimelineBlock],
    indices: &[Option<usize>],
    profile: &mut Profile,
    budget: &mut Budget,
) -> Result<bool> {
    // An entry has at least a byte in each column.
    let entries: usize = blocks
        .iter()
        .map(|block| block.samples.iter().filter(|&&byte| byte < 0x80).count())
        .sum();
    budget.entry(entries * size_of::<TimedSample>())?;
    let Some(timeline) = decode(blocks, indices, profile) else {
        return Ok(false);
    };
    timeline
        .into_iter()
        .for_each(|timed| profile.add_to_timeline(timed));
    Ok(true)
}

fn decode(
    blocks: &[pb::TimelineBlock],
    indices: &[Option<usize>],
    profile: &Profile,
) -> Option<Vec<TimedSample>> {
    let samples: Vec<Sample> = profile.samples().collect();
    let mut sums = vec![Amount::default(); samples.len()];
    let mut timeline = Vec::new();
    for mut block in blocks.iter().cloned() {
        let mut end = 0_u64;
        while block.samples.has_remaining() {
            let number = decode_varint(&mut block.samples).ok()?;
            let gap = decode_varint(&mut block.gaps).ok()?;
            let weight = decode_varint(&mut block.weights).ok()?;
            let start = end.checked_add_signed((gap >> 1) as i64 ^ -((gap & 1) as i64))?;
            let is_counted = number & 1 == 0;
            let Some(index) = *indices.get((number >> 1) as usize)? else {
                // The profile leaves out a sample whose values are all 0.
                end = start;
                continue;
            };
            let Sample { task, stack, .. } = samples[index];
            let timed = TimedSample {
                nanoseconds: start.checked_mul(1000)?,
                task,
                stack,
                weight,
                is_counted,
            };
            end = start + profile.length_of(&timed) / 1000;
            sums[index] += Amount {
                samples: is_counted.into(),
                weight,
            };
            timeline.push(timed);
        }
    }
    let mut pairs = samples.iter().zip(sums);
    pairs
        .all(|(sample, sum)| sample.amount.weight == sum.weight)
        .then_some(timeline)
}
