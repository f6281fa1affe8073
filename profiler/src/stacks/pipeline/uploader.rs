//! Uploading what the kernel lacked when it handed a stack over, so that it need not do so again.
//!
//! The kernel walks with tables that are always a little out of date, and that change under it. Five
//! things keep a stale table from giving a wrong stack:
//!
//! - **`as_of`.** A process's regions carry the time at which they were true, and each sample repeats
//!   it. A frame in code that was mapped later was stepped over with the wrong rule, so `resolve` cuts
//!   the stack there.
//! - **Generation.** Each upload of regions has a new number. It keys the per-CPU cache of rules, and a
//!   walk that ends under another number than it began with is thrown away and handed over. So is one
//!   that meets a page of regions with another number.
//! - **Epoch.** Rows are only ever appended, until their map is full and all start afresh under a new
//!   epoch. Regions of an older epoch count as absent.
//! - **`SETTLING`.** Code that has just replaced other code is left out of the regions for a while, so
//!   that its samples are handed over whole and not cut.
//! - **`GRACE`**, in the reader. A replaced mapping is remembered for that long after the last sample
//!   that could have been taken in it, so that a late sample still finds the code of its own time.

use std::{mem, ops::RangeInclusive, sync::Arc};

use anyhow::Result;
use profiler_common::{
    records::Sample,
    rule::Rule,
    tables::{CHUNK_BITS, ChunkKey, MAX_PAGED_REGIONS, MAX_REGIONS, Region, SpaceKey},
    walk::WalkEnd,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{KernelTables, ProcessState};
use crate::stacks::{
    binary::Binary,
    process::{AddressSpace, Backing, Mapping, Processes},
    unwind::Unwinder,
};

/// Code that took the place of other code may go as quickly. The kernel learns of that late, and
/// its walks in between are cut short. So such code is handed over until it has stayed this long.
const SETTLING: u64 = 1_000_000_000;

/// About a millisecond's work, so that the rings are not kept waiting.
const CHUNKS_AT_A_TIME: usize = 4;

/// Once this many files of a process are wanted whole, its stacks are too large to copy wherever they
/// go. So all its small files are uploaded, and none has to cost a stack first.
const MANY_WHOLE: usize = 8;
const SMALL_FILE: u64 = 4 << CHUNK_BITS;
/// The kernel may drop a page of regions with no sign but handovers, so those renew them this often.
const PAGES_RENEWED: u64 = 1_000_000_000;

/// What the kernel has of one address space.
#[derive(Default)]
pub struct UploadedState {
    key: Option<SpaceKey>,
    /// An address in each mapping that stacks have passed through, the most recently new one last.
    wanted: Vec<u64>,
    /// The start of each mapping whose whole table has been asked for.
    wanted_whole: FxHashSet<u64>,
    /// When the regions were last uploaded.
    at: u64,
    /// How many mappings it had when all its small files were last asked for.
    mappings_swept: usize,
}

#[derive(Default)]
pub struct TableUploader {
    chunks: FxHashMap<ChunkKey, Arc<Binary>>,
    spaces: FxHashSet<u32>,
    /// Files whose tables are to be uploaded whole, a few chunks at a time.
    whole: Vec<PendingFile>,
}

struct PendingFile {
    binary: Arc<Binary>,
    /// The chunks that are still to go.
    numbers: RangeInclusive<u64>,
}

fn is_settled(mapping: &Mapping, now: u64) -> bool {
    !mapping.replaces || now > mapping.since + SETTLING
}

fn chunks_of(mapping: &Mapping) -> Option<PendingFile> {
    let Backing::File { binary, bias } = &mapping.backing else {
        return None;
    };
    let [first, last] = [mapping.range.start, mapping.range.end - 1]
        .map(|address| address.wrapping_sub(*bias) >> CHUNK_BITS);
    Some(PendingFile {
        binary: Arc::clone(binary),
        numbers: first..=last,
    })
}

impl TableUploader {
    /// Whether `upload` has more to do.
    pub fn is_busy(&self) -> bool {
        !self.whole.is_empty()
    }

    /// The process's regions in the kernel may be out of date.
    pub fn refresh(&mut self, pid: u32) {
        self.spaces.insert(pid);
    }

    /// Notes what the kernel would have needed to walk `frames`.
    ///
    /// If the copy of the stack was too short, the next copy will be too, when the walk meets
    /// its next new chunk. So the kernel then gets the whole table of each file.
    pub fn record_miss(
        &mut self,
        space: &mut AddressSpace<ProcessState>,
        sample: &Sample,
        frames: &[u64],
        end: WalkEnd,
    ) {
        let mut uploaded = mem::take(&mut space.extra.uploaded);
        uploaded.key = Some(sample.space);
        // The kernel has never had the space, has dropped it, or has one that is out of date.
        let mut changed =
            (sample.as_of == 0 || end == WalkEnd::CODE_REPLACED) && sample.tag.time > uploaded.at;
        let mut last: Option<&Mapping> = None;
        for &address in frames {
            if !last.is_some_and(|mapping| mapping.range.contains(&address)) {
                last = space
                    .find(address, u64::MAX)
                    .filter(|mapping| is_settled(mapping, sample.tag.time));
                if let Some(mapping) = last {
                    if end == WalkEnd::NOT_COPIED
                        && uploaded.wanted_whole.insert(mapping.range.start)
                    {
                        self.whole.extend(chunks_of(mapping));
                    }
                    let is_new = !uploaded
                        .wanted
                        .iter()
                        .any(|wanted| mapping.range.contains(wanted));
                    uploaded.wanted.extend(is_new.then_some(address));
                    changed |= is_new
                        || uploaded.at <= mapping.since + u64::from(mapping.replaces) * SETTLING;
                }
            }
            if let Some(Backing::File { binary, bias }) = last.map(|mapping| &mapping.backing) {
                let number = address.wrapping_sub(*bias) >> CHUNK_BITS;
                let key = ChunkKey {
                    file: binary.id().0.into(),
                    number,
                };
                self.chunks.entry(key).or_insert_with(|| Arc::clone(binary));
            }
        }
        if end == WalkEnd::NOT_COPIED && uploaded.wanted_whole.len() >= MANY_WHOLE {
            changed |= self.want_small_files(space.mappings(), &mut uploaded);
        }
        changed |=
            uploaded.wanted.len() > MAX_REGIONS && sample.tag.time > uploaded.at + PAGES_RENEWED;
        space.extra.uploaded = uploaded;
        if changed {
            self.refresh(sample.space.pid);
        }
    }

    /// Returns whether there may have been more of them.
    fn want_small_files(&mut self, mappings: &[Mapping], uploaded: &mut UploadedState) -> bool {
        if mem::replace(&mut uploaded.mappings_swept, mappings.len()) == mappings.len() {
            return false;
        }
        let mut starts = Vec::new();
        for mapping in mappings.iter().take(MAX_PAGED_REGIONS) {
            if mapping.range.end - mapping.range.start <= SMALL_FILE
                && let Some(file) = chunks_of(mapping)
                && uploaded.wanted_whole.insert(mapping.range.start)
            {
                self.whole.push(file);
                starts.push(mapping.range.start);
            }
        }
        // They are the first to give way to mappings that stacks have passed through.
        uploaded.wanted.splice(..0, starts);
        true
    }

    /// `processes` is up to date as of `now`.
    pub fn upload(
        &mut self,
        processes: &mut Processes<ProcessState>,
        unwinder: &mut Unwinder,
        now: u64,
        tables: Option<&mut impl KernelTables>,
    ) {
        if !tables
            .as_ref()
            .is_some_and(|tables| tables.has_room_to_spare())
        {
            self.whole.clear();
        }
        for _ in 0..CHUNKS_AT_A_TIME {
            let Some(PendingFile { binary, numbers }) = self.whole.last_mut() else {
                break;
            };
            match numbers.next().filter(|_| !unwinder.is_vast(binary)) {
                Some(number) => {
                    let file = binary.id().0.into();
                    self.chunks
                        .insert(ChunkKey { file, number }, Arc::clone(binary));
                    self.whole.pop_if(|file| file.numbers.is_empty());
                }
                None => drop(self.whole.pop()),
            }
        }
        with_tables(tables, |tables| {
            for (&key, binary) in &self.chunks {
                if !tables.has_chunk(key)
                    && let Some((rows, rules)) = unwinder.chunk_if_ready(binary, key.number)
                {
                    tables.insert_chunk(key, rows, rules)?;
                }
            }
            for &pid in &self.spaces {
                if let Some(space) = processes.current(pid)
                    && let Some(key) = space.extra.uploaded.key
                {
                    space.extra.uploaded.at = now;
                    tables.insert_regions(key, &regions(space, now), now)?;
                }
            }
            Ok(())
        });
        self.chunks.clear();
        self.spaces.clear();
    }
}

/// Stacks stay right if this fails: the kernel goes on handing them over.
pub fn with_tables<T: KernelTables>(
    tables: Option<&mut T>,
    change: impl FnOnce(&mut T) -> Result<()>,
) {
    if let Some(Err(error)) = tables.map(change) {
        log::warn!(
            "cannot update the kernel's unwind tables, so stacks cost more to walk: {error:#}"
        );
    }
}

/// Keeps the unwinder's memory, and the kernel's, to the files that are in use.
pub fn tidy(unwinder: &mut Unwinder, tables: Option<&mut impl KernelTables>) {
    let closed = unwinder.forget_closed();
    unwinder.trim();
    if unwinder.is_full() {
        *unwinder = Unwinder::default();
        with_tables(tables, KernelTables::clear);
    } else {
        let mut keys = closed.into_iter().map(|(id, number)| ChunkKey {
            file: id.0.into(),
            number,
        });
        with_tables(tables, |tables| {
            keys.try_for_each(|key| tables.remove_chunk(key))
        });
    }
}

/// The most recently wanted mappings that the kernel has room for.
fn regions(space: &mut AddressSpace<ProcessState>, now: u64) -> Vec<Region> {
    let mut wanted = mem::take(&mut space.extra.uploaded.wanted);
    let (mut regions, mut starts) = (Vec::<Region>::new(), FxHashSet::default());
    wanted.reverse();
    wanted.retain(|&address| {
        let found = space
            .position(address)
            .and_then(|at| region(space, at, now));
        let found =
            found.filter(|region| regions.len() < MAX_PAGED_REGIONS && starts.insert(region.start));
        regions.extend(found);
        found.is_some()
    });
    wanted.reverse();
    space.extra.uploaded.wanted = wanted;
    regions.sort_unstable_by_key(|region| region.start);
    regions
}

fn region(space: &AddressSpace<ProcessState>, at: usize, now: u64) -> Option<Region> {
    let mappings = space.mappings();
    let mapping = Some(&mappings[at]).filter(|mapping| is_settled(mapping, now))?;
    let (start, end) = (mapping.range.start, mapping.range.end);
    match &mapping.backing {
        Backing::File { binary, bias } => Some(Region {
            start,
            end,
            bias: *bias,
            file: binary.id().0.into(),
        }),
        Backing::Jit => {
            // Runtimes map their code in many small pieces, close together. Those make one region.
            let joins = |pair: &&[Mapping]| {
                pair.iter()
                    .all(|mapping| mapping.backing == Backing::Jit && is_settled(mapping, now))
                    && pair[0].is_shared == pair[1].is_shared
                    && pair[1].range.start - pair[0].range.end <= 64 << 10
            };
            let first = mappings[..=at].windows(2).rev().take_while(joins).last();
            let last = mappings[at..].windows(2).take_while(joins).last();
            Some(Region {
                start: first.map_or(start, |pair| pair[0].range.start),
                end: last.map_or(end, |pair| pair[1].range.end),
                bias: space.jit_rule(mapping).packed()?,
                file: Region::NO_FILE,
            })
        }
        Backing::Trampolines => Some(Region {
            start,
            end,
            bias: Rule::TRAMPOLINE.packed()?,
            file: Region::NO_FILE,
        }),
        Backing::Unknown => None,
    }
}
