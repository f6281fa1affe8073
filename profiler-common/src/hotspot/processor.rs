//! What the step needs to know of the code that HotSpot makes for one processor.

use super::{Walker, Zone};
use crate::{
    jit::{JitMemory, Leaf},
    walk::{Cursor, WalkEnd},
};

/// A frame pointer further than this from a stub's stack pointer is an outer frame's.
pub const LARGEST_STUB_FRAME: u64 = 1024;
/// 255 arguments, and the return address.
pub const LARGEST_ADAPTER_FRAME: u64 = 2064;

/// Where a frame ends.
#[derive(Clone, Copy)]
pub struct Shape {
    /// From the stack pointer to the caller's.
    pub bytes: u64,
    /// How far below the caller's stack pointer its frame pointer is, and the return address. Zero:
    /// still in the register.
    pub saved_fp: u64,
    pub saved_pc: u64,
    pub by_frame_pointer: bool,
}

impl Shape {
    pub const fn sized(bytes: u64) -> Self {
        Self {
            bytes,
            saved_fp: 16,
            saved_pc: 8,
            by_frame_pointer: false,
        }
    }
}

/// A processor's saved registers implement this. The shapes that it gives are likely ones, from the
/// few instructions that the kernel can look at. Without one, user space decodes.
pub trait Processor: Leaf + Sized {
    /// Whether a call leaves its return address in a register.
    const HAS_LINK: bool;
    /// The shape at a function's first instruction.
    const BARE: Shape;
    /// The registers in which the interpreter has its method and its place in the bytecode.
    const METHOD: u8;
    const BYTECODE_POINTER: u8;
    /// How far below its frame pointer an interpreted frame has that place. One more word ends the
    /// part that every frame has.
    const BYTECODE_SLOT: u64;

    #[inline(always)]
    fn is_sp_known(_: &Cursor) -> bool {
        true
    }

    /// Whether the last thawed frame of a virtual thread returns to these eight bytes.
    fn is_return_barrier(code: u64) -> bool;

    /// The method's code begins at `start`, and the cursor is past its verified `entry`.
    fn interrupted_method(
        walker: &mut Walker<Self, impl JitMemory>,
        start: u64,
        entry: u64,
        size: u64,
    ) -> Result<Option<Shape>, WalkEnd>;

    fn interrupted_stub(
        walker: &mut Walker<Self, impl JitMemory>,
        blob: u64,
    ) -> Result<Option<Shape>, WalkEnd>;

    /// For a stub of no fixed size that is in a call.
    #[inline(always)]
    fn calling_stub(_: &Walker<Self, impl JitMemory>) -> Option<Shape> {
        None
    }

    /// How many bytes a frame that is in a call has beyond its size.
    #[inline(always)]
    fn pushed_for_call(_: &mut Walker<Self, impl JitMemory>) -> Result<u64, WalkEnd> {
        Ok(0)
    }

    /// Only for the leaf.
    fn step_adapter(walker: &mut Walker<Self, impl JitMemory>, blob: u64) -> Result<(), WalkEnd>;

    fn leave_interpreter(
        walker: &mut Walker<Self, impl JitMemory>,
        zone: Zone,
    ) -> Result<(), WalkEnd>;
}
