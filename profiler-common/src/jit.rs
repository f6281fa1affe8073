//! What the steps of all JIT runtimes share. Their frames lie on the native stack, but an address
//! does not name them: it is in an interpreter, or in code that will be freed and replaced. So each
//! such frame is followed, in a sample's frames, by one or two words that identify it.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    arch::{aarch64, x86_64},
    rule::Rule,
    walk::{Cursor, WalkEnd},
};

/// The top two bits of an identity's word. No address on either processor has them.
const MARK: u64 = 0b10 << IDENTITY_BITS;
pub const IDENTITY_BITS: u32 = 62;

/// Whether this word of a sample's frames belongs to the address before it.
#[inline(always)]
pub fn is_identity(word: u64) -> bool {
    word >> IDENTITY_BITS == MARK >> IDENTITY_BITS
}

/// A frame as a runtime's step found it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct JitFrame {
    pub address: u64,
    /// `IDENTITY_BITS` each, with a meaning that is the runtime's own. They hold a cookie: a value
    /// that differs once the memory has been given to another function.
    pub identity: [u64; 2],
}

impl JitFrame {
    pub const MAX_WORDS: usize = 3;

    /// Gives the words that stand for it among a sample's frames.
    #[inline(always)]
    pub fn write(&self, mut push: impl FnMut(u64)) {
        push(self.address);
        push(self.identity[0] | MARK);
        if self.identity[1] != 0 {
            push(self.identity[1] | MARK);
        }
    }

    /// The frame that `words` begin with, if it has an identity.
    pub fn read(words: &[u64]) -> Option<Self> {
        let identity = |index: usize| {
            let word = *words.get(index)?;
            is_identity(word).then_some(word & !MARK)
        };
        Some(Self {
            address: *words.first()?,
            identity: [identity(1)?, identity(2).unwrap_or(0)],
        })
    }
}

/// The registers of a sample's first frame, on one processor.
pub trait Leaf {
    fn word(&self, index: u8) -> u64;

    fn start(&self) -> Cursor;

    /// A return address, less anything that the processor adds to it.
    fn code_address(word: u64) -> u64;

    /// Whether this is the first frame. Only that knows its registers: one that a signal
    /// interrupted does not.
    #[inline(always)]
    fn is_at(&self, cursor: &Cursor) -> bool {
        let leaf = self.start();
        (cursor.pc ^ leaf.pc) | (cursor.sp ^ leaf.sp) | cursor.returning == 0
    }
}

impl Leaf for x86_64::Registers {
    #[inline(always)]
    fn word(&self, index: u8) -> u64 {
        self.0[usize::from(index) % 16]
    }

    #[inline(always)]
    fn start(&self) -> Cursor {
        self.cursor()
    }

    #[inline(always)]
    fn code_address(word: u64) -> u64 {
        word
    }
}

impl Leaf for aarch64::Registers {
    #[inline(always)]
    fn word(&self, index: u8) -> u64 {
        self.0[usize::from(index) % 32]
    }

    #[inline(always)]
    fn start(&self) -> Cursor {
        self.cursor()
    }

    #[inline(always)]
    fn code_address(word: u64) -> u64 {
        aarch64::code_address(word)
    }
}

/// How many bytes of an object `JitMemory::load` reads.
pub const OBJECT_BYTES: usize = 384;

/// The target as a runtime's step sees it. In a handover the stack is a copy, and the rest is live.
pub trait JitMemory {
    /// A word of the stack.
    fn stack(&mut self, address: u64) -> Result<u64, WalkEnd>;

    /// Eight bytes of the runtime's code or data, at any alignment.
    fn peek(&mut self, address: u64) -> Result<u64, WalkEnd>;

    /// Reads the start of an object, since one read costs less than one for each field.
    fn load(&mut self, address: u64) -> Result<(), WalkEnd>;

    /// Eight bytes of the object that was loaded last, or zero beyond it.
    fn loaded(&self, offset: u64) -> u64;

    /// The rule at `pc`, from the instructions that follow it within `code`. `size` is that of the
    /// function's usual frame, or zero. The kernel cannot decode, and says `WalkEnd::NO_TABLE`.
    fn infer(&mut self, pc: u64, code: Range<u64>, size: u64) -> Result<Rule, WalkEnd>;
}
