//! What the kernel programs send through their rings.
//!
//! A sample is one record. One that is handed over is led by a `Handover` and its `Page`s, with
//! the same `Tag` but for the kind. Other CPUs' records may come between them.

use bytemuck::{Pod, Zeroable};

use crate::{
    arch::native::Registers,
    tables::SpaceKey,
    walk::{Cursor, WalkEnd},
};

/// The kernel's own limit, unless it has been raised.
pub const MAX_KERNEL_FRAMES: usize = 127;

/// Stacks are copied in aligned pieces of this size, which no machine's pages are smaller than.
pub const PAGE: usize = 4096;

/// The start of every record.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Tag {
    pub kind: u32,
    /// One number for each CPU and program. A source sends one sample at a time.
    pub source: u32,
    /// Nanoseconds on the monotonic clock.
    pub time: u64,
}

impl Tag {
    pub const SAMPLE: u32 = 1;
    pub const HANDOVER: u32 = 2;
    pub const PAGE: u32 = 3;
    /// A `Sample` of a thread that is leaving the CPU. A `Waited` will say for how long.
    pub const WAIT: u32 = 4;
    pub const WAITED: u32 = 5;
    /// A `Sample` of what is ending a wait, and a `Woken` that says which.
    pub const WAKER: u32 = 16;
    pub const WOKEN: u32 = 17;
    /// These two lead the sample of a process with a language runtime. The first is a `ScriptStack`.
    pub const SCRIPT: u32 = 6;
    /// The tag is followed by the low half of each user frame's stack pointer.
    pub const STACK_POINTERS: u32 = 7;
    pub const DESCRIPTION: u32 = 8;
}

/// Followed by its user frames and then its kernel frames, each leaf first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub tag: Tag,
    pub space: SpaceKey,
    /// See `AttachmentKey::lineage`.
    pub lineage: u64,
    /// `ProcessRegions::as_of` of the regions that the walk used, or zero if the kernel had none.
    pub as_of: u64,
    /// How many events the sample stands for. For a wait or a waker, its `Futex`.
    pub period: u64,
    /// How many pages of code the process has. Code that goes or moves is reported in no other way.
    pub code_pages: u64,
    /// Text, ended by a zero.
    pub process_name: [u64; 2],
    pub thread_name: [u64; 2],
    pub tid: u32,
    pub end: WalkEnd,
    pub kernel_frames: u32,
    pub user_frames: u32,
}

/// Where user space takes up a walk.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Handover {
    pub tag: Tag,
    /// The frame after those in the sample.
    pub cursor: Cursor,
    /// As they were in the leaf.
    pub registers: Registers,
    pub code: LeafCode,
}

/// The code round the leaf's instruction. A part that could not be read is zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct LeafCode {
    pub before: [u64; 2],
    pub at: u64,
    pub after: [u64; 5],
}

/// A piece of the stack. Pieces that could not be read are not sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    pub tag: Tag,
    pub address: u64,
    pub bytes: [u8; PAGE],
}

/// How long a thread has been off the CPU under one sample's stack, in all. A later report on the
/// same sample replaces an earlier one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Waited {
    /// The sample's, but for the kind. A time of zero is no sample.
    pub tag: Tag,
    /// Nanoseconds.
    pub blocked: u64,
    pub runnable: u64,
    /// Later waits with the same user stack, which were added here and not sampled themselves.
    pub merged: u64,
}

/// How many stacks a thread can be adding waits to.
pub const STACKS_PER_THREAD: usize = 4;
pub const MAX_THREADS: u32 = 16384;

/// A thread's waits that have not been reported. The loader reads these at the end of a period.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Waits {
    pub stacks: [Waited; STACKS_PER_THREAD],
    pub hashes: [u64; STACKS_PER_THREAD],
    /// When it left the CPU, or zero while it is on one. This follows `stacks` and is cleared
    /// before they grow, so a copy made meanwhile never has a wait twice.
    pub since: u64,
    /// When it could have run again, or zero.
    pub woken: u64,
    /// Which of `stacks` it is waiting in.
    pub current: u32,
    /// Its switches in the present slice of time, and that slice's number.
    pub switches: u32,
    pub slice: u64,
}

impl Waits {
    /// The blocked and runnable parts of the present wait.
    #[inline(always)]
    pub fn so_far(&self, now: u64) -> (u64, u64) {
        let woken = if self.woken == 0 {
            now
        } else {
            self.woken.min(now)
        }
        .max(self.since);
        (woken - self.since, now.saturating_sub(woken))
    }
}

/// A thread that was already off the CPU when sampling began. The loader copies its stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sleeper {
    /// Its key in the map of `Waits`.
    pub task: u64,
    pub stack_top: u64,
    pub thread_pointer: u64,
    pub handover: Handover,
    pub sample: Sample,
    pub kernel_frames: [u64; MAX_KERNEL_FRAMES],
}
