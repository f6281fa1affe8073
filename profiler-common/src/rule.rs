//! The compact unwind rule: how to get from a frame at some instruction to its caller's frame.

use bytemuck::{Pod, Zeroable};

/// How a rule finds the canonical frame address (CFA), which is the caller's stack pointer.
///
/// Not an enum, because the kernel program reads it from memory that it cannot vouch for.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Kind(u16);

impl Kind {
    /// Nothing is known about this instruction.
    pub const MISSING: Self = Self(0);
    /// The outermost frame of a thread.
    pub const ROOT: Self = Self(1);
    /// Only the whole unwind data and all the registers can say.
    pub const COMPLEX: Self = Self(2);
    /// `sp + cfa`.
    pub const SP: Self = Self(3);
    /// `fp + cfa`.
    pub const FP: Self = Self(4);
    /// The word at `fp + cfa`, with the caller's `fp` at `fp`: a realigned stack.
    pub const AT_FP: Self = Self(5);
    /// The word at `sp + operand`, plus `cfa`: code that parks the stack pointer.
    pub const AT_SP: Self = Self(6);
    /// A lazy-binding stub, which has pushed a word from byte `cfa` of its 16 on.
    pub const PLT: Self = Self(7);
    /// The return from a signal handler. The kernel saved the interrupted registers here.
    pub const SIGNAL: Self = Self(8);
    /// No unwind data, so assume that the code keeps a frame pointer.
    pub const FRAME_POINTER: Self = Self(9);
    /// Code that has moved to another stack, and left the frame pointer on the old one.
    pub const STACK_SWITCH: Self = Self(10);
    /// One of the stubs that `python -X perf` puts between its frames on x86-64.
    pub const TRAMPOLINE: Self = Self(11);
    /// Word `operand` of the registers, plus `cfa`.
    pub const REGISTER: Self = Self(12);
    /// As `AT_SP`, but that word points to the parked one: the first frame of an OCaml fiber.
    pub const THROUGH_SP: Self = Self(13);
    /// The return address has been popped into word `operand` of the registers. On arm64 that is the
    /// link register, and nothing is known of the stack pointer.
    pub const POPPED: Self = Self(14);
    /// The goroutine's saved stack pointer, plus `cfa`. `operand` is where a thread has its goroutine.
    pub const GO_SYSTEM_STACK: Self = Self(15);
    /// The goroutine's saved registers are the caller's. `operand` is as above, and `ra` is where a
    /// goroutine has its link register.
    pub const GO_MORESTACK: Self = Self(16);
    /// The system stack's saved stack pointer, plus `cfa`. `operand` is as above.
    pub const GO_CALLBACK: Self = Self(17);
    /// The stack pointer that was noted beside the goroutine at `sp + operand`, plus `cfa`.
    pub const GO_CALL_TO_C: Self = Self(18);
    /// `sp + cfa`, in code that gives the thread another goroutine than its callers served.
    pub const GO_SCHEDULER: Self = Self(19);
    /// The code of Ruby's YJIT on x86-64, if it returns into the interpreter, and otherwise as
    /// `FRAME_POINTER`. `cfa` and `ra` say where the interpreter is: see `Rule::yjit`.
    pub const YJIT: Self = Self(20);
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Rule {
    pub kind: Kind,
    /// As the kind says. Otherwise where the caller's base register is, from the CFA. Zero: still
    /// in its register.
    pub operand: i16,
    pub cfa: i32,
    /// Where the caller's frame pointer is, from the CFA. Zero: still in its register.
    pub fp: i32,
    /// Where the return address is, from the CFA. Zero: still in the link register.
    pub ra: i32,
}

impl Rule {
    /// The `operand` of code that may have changed the base register. No saved word lies there.
    pub const BASE_LOST: i16 = 1;

    pub const MISSING: Self = Self::plain(Kind::MISSING);
    pub const ROOT: Self = Self::plain(Kind::ROOT);
    pub const COMPLEX: Self = Self::plain(Kind::COMPLEX);
    pub const SIGNAL: Self = Self::plain(Kind::SIGNAL);
    pub const FRAME_POINTER: Self = Self::plain(Kind::FRAME_POINTER);
    pub const STACK_SWITCH: Self = Self::plain(Kind::STACK_SWITCH);
    pub const TRAMPOLINE: Self = Self::plain(Kind::TRAMPOLINE);

    /// For an interpreter whose code has this address and size, which are kept in units of 64 KiB.
    pub fn yjit(start: u64, size: u64) -> Self {
        Self {
            cfa: ((start >> 16) as i16).into(),
            ra: ((size >> 16) as i16).wrapping_add(2).into(),
            ..Self::plain(Kind::YJIT)
        }
    }

    /// One word for the rule of a whole region, unless its frame is too large for that.
    pub fn packed(self) -> Option<u64> {
        let part = |value: i32| Some(u64::from(i16::try_from(value).ok()? as u16));
        Some(
            u64::from(self.kind.0)
                | part(self.cfa)? << 16
                | part(self.fp)? << 32
                | part(self.ra)? << 48,
        )
    }

    #[inline(always)]
    pub fn unpacked(word: u64) -> Self {
        Self {
            cfa: ((word >> 16) as i16).into(),
            fp: ((word >> 32) as i16).into(),
            ra: ((word >> 48) as i16).into(),
            ..Self::plain(Kind(word as u16))
        }
    }

    const fn plain(kind: Kind) -> Self {
        Self {
            kind,
            operand: Self::BASE_LOST,
            cfa: 0,
            fp: 0,
            ra: 0,
        }
    }
}
