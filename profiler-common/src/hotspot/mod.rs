//! The step out of a frame in HotSpot's code cache.

pub mod aarch64;
mod blob;
mod identity;
mod interpreter;
mod layout;
mod processor;
#[cfg(test)]
mod tests;
pub mod x86_64;

pub use self::{
    blob::{BlobKind, find_blob},
    identity::{Identity, Step},
    interpreter::{Method, read_method},
    layout::{Field, Heap, Layout, MAX_HEAPS, MAX_ZONES, Zone},
    processor::Processor,
};
use crate::{
    jit::{JitFrame, JitMemory},
    rule::Rule,
    walk::{Cursor, WalkEnd},
};

/// Its place in `script::PROGRAMS`.
pub const PROGRAM: u32 = 4;

/// Describes the frame at `cursor`, which `layout` covers, and moves to its caller's. After an error
/// the cursor is as it was, and `frame` says as much as is known.
#[inline(always)]
pub fn step(
    layout: &Layout,
    leaf: &impl Processor,
    cursor: &mut Cursor,
    memory: &mut impl JitMemory,
    frame: &mut JitFrame,
) -> Result<(), WalkEnd> {
    *frame = JitFrame {
        address: cursor.instruction(),
        identity: Identity::Unknown.pack(),
    };
    let mut walker = Walker {
        layout,
        leaf,
        cursor,
        memory,
        frame,
    };
    if layout.is_interpreter(walker.cursor.pc) {
        walker.step_interpreter()
    } else {
        walker.step_blob()
    }
}

pub struct Walker<'a, P, M> {
    layout: &'a Layout,
    /// The registers of the sample's first frame.
    leaf: &'a P,
    cursor: &'a mut Cursor,
    memory: &'a mut M,
    frame: &'a mut JitFrame,
}

impl<P: Processor, M: JitMemory> Walker<'_, P, M> {
    #[inline(always)]
    fn is_leaf(&self) -> bool {
        self.leaf.is_at(self.cursor)
    }

    /// The eight bytes before the cursor, and the eight at it.
    #[inline(always)]
    fn code_around(&mut self) -> Result<(u64, u64), WalkEnd> {
        let pc = self.cursor.pc;
        Ok((self.memory.peek(pc.wrapping_sub(8))?, self.memory.peek(pc)?))
    }

    #[inline(always)]
    fn identify(&mut self, identity: Identity) {
        self.frame.identity = identity.pack();
    }

    /// Java code is only ever called from the code cache.
    #[inline(always)]
    fn return_to_java(&mut self, pc: u64, sp: u64, fp: u64) -> Result<(), WalkEnd> {
        if !self.layout.covers(pc) {
            return Err(WalkEnd::BAD_FRAME);
        }
        self.cursor.return_to(pc, sp, fp, Rule::BASE_LOST)
    }
}
