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
