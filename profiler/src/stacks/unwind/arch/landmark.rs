//! What each architecture finds in the assembly with which Go's runtime switches stacks.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    SetsSp,
    Call,
    Return,
    /// Stores a word this far above the stack pointer.
    Notes(i16),
    /// Loads the field of a thread that is at this offset.
    Loads(i16),
    /// Stores the link register at this offset in a goroutine.
    #[cfg_attr(
        not(any(target_arch = "aarch64", test)),
        expect(dead_code, reason = "x86-64 has none")
    )]
    SavesLink(i16),
}

/// An instruction that shows how one of those functions works.
pub struct Landmark {
    pub code: Range<u64>,
    pub role: Role,
}
