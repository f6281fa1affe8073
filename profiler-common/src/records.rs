//! What the kernel programs send through their rings.
//!
//! A sample is one record. One that is handed over is led by a `Handover` and its `Page`s, with
//! the same `Tag` but for the kind. Other CPUs' records may come between them.

use bytemuck::{Pod, Zeroable};

use crate::{
    arch::native::Registers,
    tables::SpaceKey,
    walk::{Cursor, End},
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
}

/// Followed by its kernel frames and then its user frames, each leaf first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub tag: Tag,
    pub space: SpaceKey,
    /// `Space::as_of` of the regions that the walk used, or zero if the kernel had none.
    pub as_of: u64,
    /// How many events the sample stands for.
    pub period: u64,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
    pub tid: u32,
    pub end: End,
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
    /// The eight bytes at the leaf's instruction, or zero.
    pub code: u64,
}

/// A piece of the stack. Pieces that could not be read are not sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    pub tag: Tag,
    pub address: u64,
    pub bytes: [u8; PAGE],
}
