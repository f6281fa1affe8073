//! How much a file may ask of us. Each limit is far above real use, and `docs/formats.md` lists them.

use anyhow::{Result, ensure};

use crate::profile::{FrameId, Profile, grouped};

const MIB: u64 = 1 << 20;

/// The most bytes in a file, once it is unpacked.
pub const FILE_BYTES: u64 = 16 << 30;
/// The most bytes in a line of text, or in one record of a pprof file.
pub const LINE_BYTES: usize = 16 << 20;
/// Gzip may expand to `GZIP_FREELY` bytes, and past that to `GZIP_RATIO` times its own size.
pub const GZIP_FREELY: u64 = 64 * MIB;
pub const GZIP_RATIO: u64 = 300;
/// The same for `perf record -z`, whose copies of stacks are much alike.
pub const ZSTD_RATIO: u64 = 3000;
const DEPTH: usize = 250_000;
const MEMORY: u64 = 2048 * MIB;

/// A running estimate of the memory that a file will take, read and shown.
#[derive(Default)]
pub struct Budget {
    /// The bytes that are needed beside the profile itself.
    spent: u64,
    samples: usize,
}

impl Budget {
    /// Charges for an entry in one of the reader's tables, which owns `bytes` more on the heap.
    pub fn entry(&mut self, bytes: usize) -> Result<()> {
        self.spent += 64 + bytes as u64;
        check_memory(self.spent)
    }

    /// Call after adding to the profile.
    pub fn watch(&self, profile: &Profile) -> Result<()> {
        check_memory(self.spent + profile.footprint() as u64)
    }

    /// Call after adding a sample. A new one is charged for its frames, which a view will copy.
    pub fn sample(&mut self, profile: &Profile, frames: usize) -> Result<()> {
        check_depth(frames)?;
        let samples = profile.samples().len();
        if std::mem::replace(&mut self.samples, samples) != samples {
            self.entry(size_of::<FrameId>() * frames)?;
        }
        self.watch(profile)
    }
}

fn check_memory(bytes: u64) -> Result<()> {
    let most = MEMORY >> 30;
    ensure!(
        bytes <= MEMORY,
        "the profile needs more than the limit of {most} GiB of memory. Split the file"
    );
    Ok(())
}

pub fn check_depth(frames: usize) -> Result<()> {
    ensure!(
        frames <= DEPTH,
        "a stack is deeper than the limit of {} frames",
        grouped(DEPTH as u64)
    );
    Ok(())
}

/// For a stack whose text is held until its count comes.
pub fn check_stack(frames: usize, bytes: usize) -> Result<()> {
    check_depth(frames)?;
    check_memory(4 * bytes as u64)
}

pub const TOO_HEAVY: &str = "the counts add up to more than 64 bits can hold. Scale them down";
