//! The frames of a language runtime: a second list, beside a sample's native frames.
//!
//! A [`Walker`] runs in the kernel for each sample, and in user space for threads that are asleep
//! already, and for tests. The first time that it meets a function it also sends a [`Description`],
//! since the function, or its process, may be gone by the time that user space looks.

pub mod php;
pub mod python;
pub mod ruby;

use bytemuck::{Pod, Zeroable};

use crate::{arch::native::Registers, records::Tag, tables::SpaceKey};

/// A deeper script keeps its leaf side.
pub const MAX_SCRIPT_FRAMES: usize = 1024;
/// A step may find nothing to show, so a walk has more steps than frames.
pub const MAX_STEPS: u32 = 4 * MAX_SCRIPT_FRAMES as u32;

/// The runtimes that have kernel programs of their own, by `Attachment::program`. The programs'
/// names end in these. The first stands for the plain programs.
pub const PROGRAMS: [&str; 6] = ["", "python", "ruby", "php", "java", "node"];

/// Which processes an [`Attachment`] is for.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct AttachmentKey {
    /// Where the process's first stack began. A fork keeps this and an exec changes it, so a new
    /// child finds its parent's runtime with no help from user space.
    pub lineage: u64,
    /// Zero for any process of the lineage that has no entry of its own.
    pub pid: u64,
}

pub const MAX_ATTACHMENTS: u32 = 1024;

/// What the kernel knows of a runtime in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Attachment {
    /// A hash of the rest. Frames that were found with another process's attachment are dropped.
    pub id: u64,
    /// An index into [`PROGRAMS`].
    pub program: u64,
    /// The runtime's addresses and offsets, in a form of its own.
    pub layout: [u64; 128],
}

impl Attachment {
    pub fn new<T: Pod>(program: u32, layout: &T) -> Self {
        let mut attachment = Self::zeroed();
        attachment.program = program.into();
        *view_mut(&mut attachment.layout) = *layout;
        attachment.id = attachment.layout.into_iter().fold(program.into(), mix) | 1;
        attachment
    }

    #[inline(always)]
    pub fn layout<T: Pod>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<[u64; 128]>()) };
        bytemuck::from_bytes(&bytemuck::bytes_of(&self.layout)[..size_of::<T>()])
    }
}

/// The start of some words, as a `T`.
#[inline(always)]
pub fn view_mut<T: Pod, const N: usize>(words: &mut [u64; N]) -> &mut T {
    const { assert!(size_of::<T>() <= 8 * N) };
    bytemuck::from_bytes_mut(&mut bytemuck::cast_slice_mut(words)[..size_of::<T>()])
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_mul(0xf135_7aea_2e62_a9c5)
}

/// Makes a function's identity one process's alone.
#[inline(always)]
pub fn salt(space: &SpaceKey) -> u64 {
    mix(
        mix(1, space.started),
        u64::from(space.pid) << 32 | u64::from(space.execs),
    )
}

/// Frames come in groups, each of which one native frame runs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ScriptFrame {
    /// Differs for any two functions that should be named differently, even if one took the
    /// other's address. Zero is no frame, but only the end of a group.
    pub function: u64,
    /// Where in the function it is, in the runtime's own terms.
    pub position: u64,
    /// If this is its group's outermost frame: an address within the native frame that runs the
    /// group, or `NEXT_EVALUATOR`. Otherwise zero.
    pub anchor: u64,
}

impl ScriptFrame {
    /// The group leaves nothing on the native stack, and is paired with an evaluator by counting.
    pub const NEXT_EVALUATOR: u64 = 1;
}

/// Why a walk of script frames ended.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct ScriptEnd(u32);

impl ScriptEnd {
    /// It reached the outermost frame, or the thread runs no script.
    pub const ROOT: Self = Self(0);
    /// The frames so far are right, and there are more.
    pub const TOO_DEEP: Self = Self(1);
    /// A check failed, as it does when a frame is half built. None of the frames is kept.
    pub const TORN: Self = Self(2);
    /// Memory could not be read. None of the frames is kept.
    pub const UNREADABLE: Self = Self(3);
    /// No walk was made, since the kernel did not know of the runtime yet.
    pub const NOT_WALKED: Self = Self(4);
    /// The frames do not fit the native ones.
    pub const MISPLACED: Self = Self(5);
    /// Not an end, but a frame whose name could not be read.
    pub const UNNAMED: Self = Self(6);
    /// A virtual thread keeps some of its frames in the heap.
    pub const FROZEN: Self = Self(7);
}

/// A record that leads a sample, with the same `Tag` but for the kind. Followed by its frames,
/// leaf first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ScriptStack {
    pub tag: Tag,
    /// `Attachment::id`.
    pub attachment: u64,
    pub end: ScriptEnd,
    pub len: u32,
}

/// A function that is still in use is described again in each period of this power of two of
/// nanoseconds, so user space can forget the rest without telling the kernel.
pub const DESCRIPTION_PERIOD_BITS: u32 = 33;

pub const PARTS: usize = 3;
/// The most that is copied of each part.
pub const MAX_PART: usize = 8 << 10;

/// A range of the target's memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Part {
    pub address: u64,
    pub len: u64,
}

/// What it takes to name a function. As a record, it is followed by the bytes of its parts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Description {
    pub tag: Tag,
    pub function: u64,
    /// Numbers of the runtime's choosing, such as the first line.
    pub facts: [u64; 4],
    /// Such as the name, the file and the table of lines.
    pub parts: [Part; PARTS],
    /// How much of each part follows: nothing if it could not be read, and `MAX_PART` at most.
    pub copied: [u64; PARTS],
}

/// The thread whose frames are wanted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// The thread pointer, from which thread-local data is found.
    pub pointer: u64,
    /// As they were when it last ran user code.
    pub registers: Registers,
}

/// The start of a structure of the target's. One read serves all its fields.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Fields(pub [u64; 32]);

impl Fields {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    /// Offsets are in bytes, and fields are aligned.
    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        self.0[offset as usize / 8 % self.0.len()]
    }

    #[inline(always)]
    pub fn int(&self, offset: u32) -> i32 {
        (self.word(offset) >> (offset % 8 * 8)) as i32
    }

    #[inline(always)]
    pub fn byte(&self, offset: u32) -> u8 {
        self.int(offset) as u8
    }
}

/// The target's memory, none of which can be trusted. In the kernel each read costs a call, and
/// fails for a page that the process has not touched.
pub trait Heap {
    fn word(&mut self, address: u64) -> Result<u64, ScriptEnd>;

    /// Reads `len` bytes, which is `Fields::SIZE` at most. The rest of `into` stays as it was.
    fn read(&mut self, address: u64, len: u64, into: &mut Fields) -> Result<(), ScriptEnd>;
}

/// A walk in progress through one runtime's frames, from the leaf. It lives in a map, holds 2 KiB
/// at most, and starts as the last walk left it.
pub trait Walker: Pod {
    /// An index into [`PROGRAMS`].
    const PROGRAM: u32;
    /// What is in the [`Attachment`].
    type Layout: Pod;

    fn begin(
        &mut self,
        layout: &Self::Layout,
        thread: &Thread,
        heap: &mut impl Heap,
    ) -> Result<(), ScriptEnd>;

    /// The next frame. One that is all zeros is left out. The host mixes the [`salt`] into its
    /// function, and an anchor with no function goes to the frame before, if that has none.
    fn step(
        &mut self,
        layout: &Self::Layout,
        heap: &mut impl Heap,
    ) -> Result<ScriptFrame, ScriptEnd>;

    /// Fills in the facts and the parts of the function that `step` has just returned.
    fn describe(&mut self, layout: &Self::Layout, heap: &mut impl Heap, into: &mut Description);
}

/// A record, as both hosts build it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ScriptFrames {
    pub stack: ScriptStack,
    pub frames: [ScriptFrame; MAX_SCRIPT_FRAMES],
}

impl ScriptFrames {
    /// Adds what a step found.
    #[inline(always)]
    pub fn push(&mut self, frame: ScriptFrame) -> Result<(), ScriptEnd> {
        let len = self.stack.len as usize;
        if frame.function == 0 {
            let last = &mut self.frames[len.wrapping_sub(1) % MAX_SCRIPT_FRAMES];
            if frame.anchor == 0 {
                return Ok(());
            } else if len != 0 && last.anchor == 0 {
                last.anchor = frame.anchor;
                return Ok(());
            }
        }
        if len >= MAX_SCRIPT_FRAMES {
            return Err(ScriptEnd::TOO_DEEP);
        }
        self.frames[len % MAX_SCRIPT_FRAMES] = frame;
        self.stack.len += 1;
        Ok(())
    }
}

/// A function's identity in one process. It is never zero.
#[inline(always)]
pub fn salted(function: u64, salt: u64) -> u64 {
    mix(salt, function).max(1)
}
