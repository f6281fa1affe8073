//! What the kernel programs that count calls share with their loader.

use bytemuck::{Pod, Zeroable};

/// Bucket `n` of a histogram holds times from `2^n` nanoseconds up to twice that. The first and
/// the last are open at their far ends.
pub const BUCKETS: usize = 40;

/// What is known of one function or system call.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CallStats {
    pub calls: u64,
    /// Of the calls that were seen to end, which are those in `buckets`.
    pub nanoseconds: u64,
    pub longest: u64,
    pub buckets: [u64; BUCKETS],
}

/// What the loader tells the programs before it loads them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counting {
    /// The profiler's PID. Its calls never count.
    pub profiler: u32,
    /// The offset of `real_parent` in `task_struct`.
    pub task_parent: u32,
    pub can_exchange: u32,
    /// `STATS` holds `copies` runs of `slots` entries. The CPUs take the runs in turn.
    pub slots: u32,
    pub copies: u32,
    /// Whether to add up calls by their `Site`, and to work out `Sums::own`.
    pub callers: u32,
    /// How many counters are read at each entry and return.
    pub events: u32,
}

pub const MAX_EVENTS: usize = 4;
pub const AMOUNTS: usize = 1 + MAX_EVENTS;

/// Nanoseconds, then a count for each event.
pub type Amounts = [u64; AMOUNTS];

/// What some calls of one function came to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Sums {
    pub calls: u64,
    /// The calls that the amounts are of.
    pub measured: u64,
    pub total: Amounts,
    /// The total, less that of the probed calls within.
    pub own: Amounts,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.measured += other.measured;
        for index in 0..AMOUNTS {
            self.total[index] += other.total[index];
            self.own[index] += other.own[index];
        }
    }
}

/// Where a function was called from.
///
/// A user address means nothing once its process has ended. So the place is given by its offset in
/// its page and by the code there, which are the same in every process and can be found in the file.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Site {
    pub function: u32,
    /// One more than the slot of a function that had the same frame, and so may have made a tail
    /// call. Otherwise zero.
    pub jumped_from: u32,
    /// The last byte of the call: its address in the kernel, or else its offset in its page.
    pub address: u64,
    /// The bytes from `Site::code_start`.
    pub code: [u8; Site::CODE],
}

impl Site {
    pub const PAGE: u64 = 4096;
    pub const CODE: usize = 32;

    /// The code ends with the call, unless it would then begin in a page that may not be in memory.
    #[inline(always)]
    pub fn code_start(last_byte: u64) -> u64 {
        last_byte - (last_byte % Self::PAGE).min(Self::CODE as u64 - 1)
    }
}

/// Indices in the `HITS` map, which counts how often probes have run.
pub mod hits {
    pub const FUNCTIONS: u32 = 0;
    pub const LINES: u32 = 1;
    /// Added to either, for processes that are no targets.
    pub const OF_OTHERS: u32 = 2;
}

/// Values of the one word in the `STATE` map.
pub mod state {
    pub const STOPPED: u64 = 0;
    pub const RUNNING: u64 = 1;
    /// Becomes `RUNNING` when a target calls exec.
    pub const UNTIL_EXEC: u64 = 2;
    /// Plus a PID: only that process counts, target or not. This is how we measure a probe's cost.
    pub const ONLY: u64 = 1 << 32;
}

/// A uprobe's cookie is the slot of its function's `CallStats`, plus some of these.
pub mod cookie {
    pub const ENTERS: u64 = 1 << 32;
    pub const RETURNS: u64 = 1 << 33;
    /// On an entry: the function's returns have probes too.
    pub const TIMED: u64 = 1 << 34;
    /// On an entry: the function jumps back to it, which is no new call.
    pub const LOOPS: u64 = 1 << 35;
    /// The function runs on a goroutine, whose stack may move.
    pub const GO: u64 = 1 << 36;
    /// On an entry: a tail call may lead from this function to another probed one, or the reverse.
    pub const SHARES_FRAME: u64 = 1 << 37;
    /// The probe only adds one to its slot in `LINES`.
    pub const LINE: u64 = 1 << 38;
}

/// Native system calls have this many slots, by number, and those of 32-bit programs as many
/// after them. The last of each is for every higher number.
pub const SYSCALLS: u32 = 600;

/// A key of the `ERRORS` map.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ErrorKey {
    pub slot: u32,
    pub errno: u32,
}
