//! The state of a stack walk, and the ways in which one ends.

use bytemuck::{Pod, Zeroable};

use crate::rule::{Kind, Rule};

/// The most user frames that a stack has. A deeper one keeps its leaf side.
pub const MAX_USER_FRAMES: usize = 2048;

/// The registers that compact rules need, as they are in one frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Cursor {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, where there is one. Only an interrupted frame knows it.
    pub lr: u64,
    /// 1 when `pc` is a return address, 0 when the instruction there was interrupted.
    pub returning: u64,
    /// Where a callee saved the base register. Zero: it is as in the leaf. Odd: it is lost.
    pub base_at: u64,
    /// What the walk has been through, as bits.
    pub marks: u64,
    /// Go's `g`, once a frame has shown it.
    pub goroutine: u64,
    /// Where the walk last was on Go's system stack.
    pub system_sp: u64,
}

/// A caller that is further than this below its callee is on another stack. A nearer one is false.
const NEAREST_OTHER_STACK: u64 = 16 << 10;

impl Cursor {
    /// It has moved down, so no copy of the leaf's stack has all its frames.
    pub const CHANGED_STACKS: u64 = 1;
    pub const PASSED_GO_CALLBACK: u64 = 2;
    pub const PASSED_GO_SCHEDULER: u64 = 4;
    /// It took an interrupted function's frame pointer on trust.
    pub const TRUSTED_LEAF: u64 = 8;

    /// At an interrupted instruction, where a walk starts.
    #[inline(always)]
    pub fn at_leaf(pc: u64, sp: u64, fp: u64, lr: u64) -> Self {
        Self {
            pc,
            sp,
            fp,
            lr,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn has(&self, mark: u64) -> bool {
        self.marks & mark != 0
    }

    /// An address inside the instruction that the frame is at. A return address lies after its
    /// call, which is in another function when the call never returns.
    #[inline(always)]
    pub fn instruction(&self) -> u64 {
        self.pc.wrapping_sub(self.returning)
    }

    /// The address that names the frame. No call precedes the code that a handler returns to.
    #[inline(always)]
    pub fn frame(&self, rule: &Rule) -> u64 {
        if rule.kind == Kind::SIGNAL {
            self.pc
        } else {
            self.instruction()
        }
    }

    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.returning == 0
    }

    /// Moves to the caller, if it can be one. Stacks grow down, and only an interrupted function
    /// can have nothing on the stack. `base` is as `Rule::operand`.
    #[inline(always)]
    pub fn return_to(&mut self, pc: u64, sp: u64, fp: u64, base: i16) -> Result<(), WalkEnd> {
        if sp < self.sp.wrapping_add(self.returning) {
            if self.sp.wrapping_sub(sp) < NEAREST_OTHER_STACK {
                return Err(WalkEnd::BAD_FRAME);
            }
            self.marks |= Self::CHANGED_STACKS;
        }
        self.move_to(pc, sp, fp)?;
        if base != 0 {
            self.base_at = sp.wrapping_add(base as u64);
        }
        Ok(())
    }

    /// Moves to a caller that may be anywhere.
    #[inline(always)]
    pub fn switch_to(&mut self, pc: u64, sp: u64, fp: u64) -> Result<(), WalkEnd> {
        if sp < self.sp {
            self.marks |= Self::CHANGED_STACKS;
        }
        self.move_to(pc, sp, fp)?;
        self.base_at = Rule::BASE_LOST as u64;
        Ok(())
    }

    #[inline(always)]
    fn move_to(&mut self, pc: u64, sp: u64, fp: u64) -> Result<(), WalkEnd> {
        if pc == 0 {
            return Err(WalkEnd::BAD_FRAME);
        }
        (self.pc, self.sp, self.fp, self.lr, self.returning) = (pc, sp, fp, 0, 1);
        Ok(())
    }
}

/// The target's memory: itself in the kernel, a copy in user space.
pub trait Memory {
    /// A word of the stack.
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd>;

    /// A word that is not among the frames that come next.
    #[inline(always)]
    fn distant_word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.word(address)
    }

    /// A word of the leaf's `Registers`.
    #[inline(always)]
    fn register(&mut self, _word: usize) -> Result<u64, WalkEnd> {
        Err(WalkEnd::COMPLEX_RULE)
    }

    /// The eight bytes of code at an interrupted instruction, or zero.
    fn code(&mut self, address: u64) -> u64;
}

/// Why a walk ended.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct WalkEnd(u32);

impl WalkEnd {
    /// It reached the thread's first frame.
    pub const ROOT: Self = Self(0);
    /// There was nothing to walk: a kernel thread, or a task in mid-exec or late exit.
    pub const NO_USER_HALF: Self = Self(1);
    /// The kernel has not been given the table for this code. User space goes on.
    pub const NO_TABLE: Self = Self(2);
    /// The rule is `Kind::COMPLEX`. User space starts again, with all the registers.
    pub const COMPLEX_RULE: Self = Self(3);
    pub const NO_RULE: Self = Self(4);
    pub const NO_FRAME_POINTER: Self = Self(5);
    pub const NOT_CODE: Self = Self(6);
    pub const BAD_FRAME: Self = Self(7);
    pub const UNREADABLE: Self = Self(8);
    pub const TOO_DEEP: Self = Self(9);
    pub const THIRTY_TWO_BIT: Self = Self(10);
    pub const RING_FILLING: Self = Self(11);
    pub const NOT_COPIED: Self = Self(12);
    pub const CODE_REPLACED: Self = Self(13);
    pub const MAPPINGS_LOST: Self = Self(14);
    pub const UNSAFE_KERNEL: Self = Self(15);
    pub const NO_FILE: Self = Self(16);
    /// A JIT runtime's step could not be sure of the caller.
    pub const JIT_FRAME: Self = Self(17);

    pub fn is_complete(self) -> bool {
        self == Self::ROOT || self == Self::NO_USER_HALF
    }

    /// Whether it ended as it would if its last step had been a wrong one.
    pub fn may_have_strayed(self) -> bool {
        (Self::NO_RULE..=Self::UNREADABLE).contains(&self) || self == Self::NOT_COPIED
    }

    #[inline(always)]
    pub fn needs_user_space(self) -> bool {
        self == Self::NO_TABLE || self == Self::COMPLEX_RULE
    }
}
