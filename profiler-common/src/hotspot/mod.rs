//! The step out of a frame in HotSpot's code cache, on x86-64.

mod blob;
mod identity;
mod interpreter;
mod layout;
#[cfg(test)]
mod tests;

pub use self::{
    blob::{BlobKind, find_blob},
    identity::{Identity, Step},
    interpreter::{Method, read_method},
    layout::{Field, Heap, Layout, MAX_HEAPS, MAX_ZONES, Zone},
};
use crate::{
    arch::native::Registers,
    jit::{JitFrame, JitMemory},
    rule::Rule,
    walk::{Cursor, WalkEnd},
};

/// Its place in `script::PROGRAMS`.
pub const PROGRAM: u32 = 4;

/// Which words of `Registers` these are.
pub mod register {
    pub const R13: u8 = 2;
    pub const RBX: u8 = 5;
    pub const RAX: u8 = 10;
}

/// Describes the frame at `cursor`, which `layout` covers, and moves to its caller's. After an error
/// the cursor is as it was, and `frame` says as much as is known.
#[inline(always)]
pub fn step(
    layout: &Layout,
    leaf: &Registers,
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

struct Walker<'a, M> {
    layout: &'a Layout,
    /// The registers of the sample's first frame.
    leaf: &'a Registers,
    cursor: &'a mut Cursor,
    memory: &'a mut M,
    frame: &'a mut JitFrame,
}

impl<M: JitMemory> Walker<'_, M> {
    /// Only the first frame knows its registers. One that a signal interrupted does not.
    #[inline(always)]
    fn is_leaf(&self) -> bool {
        let leaf = self.leaf.cursor();
        (self.cursor.pc ^ leaf.pc) | (self.cursor.sp ^ leaf.sp) | self.cursor.returning == 0
    }

    #[inline(always)]
    fn register(&self, index: u8) -> u64 {
        self.leaf.0[usize::from(index) % 16]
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
