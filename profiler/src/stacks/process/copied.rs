//! Code that a program has copied to anonymous memory at its own address, to have it on huge pages.
//!
//! The file's other segments are still around it, which says where to look. It counts as the file's
//! only if it has the file's bytes.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use profiler_common::{address::ElfAddress, records::PAGE};

use super::{Backing, Mapping};
use crate::{
    stacks::binary::{Binaries, Binary},
    sys::procfs::Mapped,
};

/// How far a file's other segments may be from its code: one huge page.
pub const NEAR: u64 = 2 << 20;
/// A larger copy is compared in this many pages, spread evenly over it.
const PAGES_COMPARED: u64 = 32;

/// Splits a mapping into the part that is a copy of one of `nearby`, and the rest.
pub fn recognise<'a>(
    mapping: Mapping,
    tid: u32,
    nearby: impl IntoIterator<Item = &'a Backing>,
) -> Vec<Mapping> {
    let original = |backing: &Backing| {
        let Backing::File { binary, bias } = backing else {
            return None;
        };
        let code = binary
            .segments()
            .iter()
            .filter(|segment| segment.executable);
        let mut shared = code.take(16).map(|segment| {
            let start = segment.address.0.wrapping_add(*bias);
            let end = start.saturating_add(segment.file_size);
            start.max(mapping.range.start)..end.min(mapping.range.end)
        });
        let copy =
            shared.find(|range| !range.is_empty() && has_bytes_of(tid, range, binary, *bias))?;
        Some(Mapping::new(copy, backing.clone()))
    };
    let copy = if mapping.backing.is_elf() {
        None
    } else {
        nearby.into_iter().take(16).find_map(original)
    };
    let Some(copy) = copy else {
        return vec![mapping];
    };
    let page = PAGE as u64;
    let rest = [
        0..copy.range.start / page * page,
        copy.range.end.next_multiple_of(page)..u64::MAX,
    ];
    rest.into_iter()
        .filter_map(|range| mapping.part(range))
        .chain([copy])
        .collect()
}

fn has_bytes_of(tid: u32, range: &Range<u64>, binary: &Binary, bias: u64) -> bool {
    let Ok(memory) = File::open(format!("/proc/{tid}/mem")) else {
        return false;
    };
    let stride = ((range.end - range.start) / PAGES_COMPARED).max(PAGE as u64);
    let last = range.end.saturating_sub(PAGE as u64).max(range.start);
    let mut buffer = [0; PAGE];
    range
        .clone()
        .step_by(stride as usize)
        .chain([last])
        .all(|address| {
            let found = &mut buffer[..PAGE.min((range.end - address) as usize)];
            let expected = binary.bytes_at(ElfAddress(address.wrapping_sub(bias)));
            memory.read_exact_at(found, address).is_ok()
                && expected.is_some_and(|bytes| bytes.starts_with(found))
        })
}

/// The ways in which the files on either side of `mapped` may have been loaded. `all` are the
/// process's mappings of any kind, in order.
pub fn files_beside(
    binaries: &mut Binaries,
    pid: u32,
    mapped: &Mapped,
    all: &[Mapped],
) -> Vec<Backing> {
    let at = all.partition_point(|other| other.start < mapped.start);
    // Loaders fill the room between segments with more of the file, or leave it empty.
    let beside = all[at.saturating_sub(1)..].iter().take(3).filter(|other| {
        let distance = other
            .start
            .saturating_sub(mapped.end)
            .max(mapped.start.saturating_sub(other.end));
        other.inode != 0 && other.start != mapped.start && distance <= NEAR
    });
    let mut backings = Vec::new();
    for other in beside {
        let binary = binaries.open(pid, other, 0);
        for segment in binary.segments() {
            let file_start = other.start.wrapping_sub(other.offset);
            let bias = file_start
                .wrapping_add(segment.offset.0)
                .wrapping_sub(segment.address.0);
            let backing = Backing::File {
                binary: binary.clone(),
                bias,
            };
            if !backings.contains(&backing) && backings.len() < 16 {
                backings.push(backing);
            }
        }
    }
    backings
}
