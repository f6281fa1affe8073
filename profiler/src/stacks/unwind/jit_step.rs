//! What finishing a walk needs of a JIT runtime, and what such a runtime needs of the decoder.

use profiler_common::{
    arch::native::Registers,
    jit::JitFrame,
    rule::Rule,
    walk::{Cursor, Memory, WalkEnd},
};

/// The step that the kernel takes through a runtime's frames, over the live process.
pub trait JitStep {
    /// Whether the step takes the frames at this address.
    fn covers(&self, _address: u64) -> bool {
        false
    }

    /// Whether it takes those that have this rule, at any other address.
    fn takes(&self, _rule: &Rule) -> bool {
        false
    }

    /// It fills in `frame` even when it fails.
    fn step(
        &self,
        leaf: &Registers,
        cursor: &mut Cursor,
        stack: &mut dyn Memory,
        frame: &mut JitFrame,
    ) -> Result<(), WalkEnd>;
}

/// What the instructions after an address show of its frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ahead {
    /// Known if they reach the function's end.
    pub rule: Option<Rule>,
    /// Otherwise, how many bytes they pop that they did not push, if that can be told.
    pub pushed: Option<u64>,
}
