//! What the kernel programs tell of the end of a wait: who ended it, and on which futex.

use bytemuck::{Pod, Zeroable};

use crate::{arch::native::Registers, records::Tag};

/// The values of `Sampling::wakers`.
pub mod wakers {
    pub const NONE: u64 = 0;
    pub const ALL: u64 = 1;
    /// Only those that are waking a futex. Waits for a CPU are not sampled.
    pub const OF_FUTEXES: u64 = 2;
}

/// A waker's sample may stand for its repeats for this many nanoseconds.
pub const REUSE_FOR: u64 = 10_000_000;

/// The blocked part of one wait has ended, at the tag's time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Woken {
    pub tag: Tag,
    /// The wait's sample, and the waker's. A time of zero is no sample.
    pub wait: Tag,
    pub waker: Tag,
    /// When the wait began.
    pub since: u64,
    /// As in `Waited`, less this wait's time.
    pub blocked_before: u64,
    pub merged: u64,
    /// When one of these records, or a wait's sample, last found no room.
    pub last_loss: u64,
}

pub const RECENT_BITS: u32 = 5;

/// Each CPU's working memory for wakers.
#[repr(C)]
pub struct Waking {
    /// The task that is being woken, only for as long as a tail call takes.
    pub task: u64,
    /// The sample that is being taken is a waker's.
    pub is_waker: u64,
    /// Where the tracepoint's arguments are on the kernel's stack.
    pub arguments: u64,
    pub record: Woken,
    /// The wakers that this CPU has sent lately.
    pub recent: [Recent; 1 << RECENT_BITS],
}

#[repr(C)]
pub struct Recent {
    pub hash: u64,
    pub time: u64,
}

/// The `futex` call that a thread is in, or zero: the word's address, under a byte of flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Futex(pub u64);

impl Futex {
    pub const WAIT: u64 = 0;
    pub const WAKE: u64 = 1;
    pub const LOCK_PI: u64 = 6;
    pub const UNLOCK_PI: u64 = 7;
    pub const WAIT_BITSET: u64 = 9;
    pub const LOCK_PI2: u64 = 13;

    const ADDRESS_BITS: u32 = 56;
    const PRIVATE: u64 = 0x80;
    const EXPECTS_TWO: u64 = 0x40;
    const OPERATION: u64 = 0xf;

    #[inline(always)]
    pub fn of(registers: &Registers) -> Self {
        let [number, address, operation, value] = Registers::SYSTEM_CALL;
        let words = &registers.0;
        match words[number] == Registers::FUTEX {
            true => Self::new(words[address], words[operation], words[value] as u32),
            false => Self(0),
        }
    }

    /// From the call's first three arguments.
    #[inline(always)]
    pub fn new(address: u64, operation: u64, value: u32) -> Self {
        let expects_two = if value == 2 { Self::EXPECTS_TWO } else { 0 };
        let flags = operation & (Self::PRIVATE | Self::OPERATION) | expects_two;
        Self(Self(address).address() | flags << Self::ADDRESS_BITS)
    }

    #[inline(always)]
    fn flags(self) -> u64 {
        self.0 >> Self::ADDRESS_BITS
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 & ((1 << Self::ADDRESS_BITS) - 1)
    }

    #[inline(always)]
    pub fn operation(self) -> u64 {
        self.flags() & Self::OPERATION
    }

    /// Whether other processes may use the same word.
    pub fn is_shared(self) -> bool {
        self.flags() & Self::PRIVATE == 0
    }

    /// Whether it sleeps only while the word is 2, which in a plain mutex says that it is contended.
    pub fn expects_two(self) -> bool {
        self.flags() & Self::EXPECTS_TWO != 0
    }

    /// Whether it is the call with which a lock is given up.
    #[inline(always)]
    pub fn is_release(self) -> bool {
        matches!(self.operation(), Self::WAKE | Self::UNLOCK_PI)
    }
}
