//! The copy of a stack that came with a handover.

use profiler_common::{
    records::{Handover, PAGE},
    walk::{Memory, WalkEnd},
};

/// A walk for user space to finish.
pub struct HandedOver {
    pub handover: Handover,
    /// The address of each piece of `bytes`, rising.
    pub pages: Vec<u64>,
    pub bytes: Vec<u8>,
}

pub struct StackCopy<'a>(pub &'a HandedOver);

impl Memory for StackCopy<'_> {
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        if !address.is_multiple_of(8) {
            return Err(WalkEnd::BAD_FRAME);
        }
        let offset = address as usize % PAGE;
        let page = self.0.pages.binary_search(&(address - offset as u64));
        let word = page
            .ok()
            .and_then(|page| self.0.bytes.get(page * PAGE + offset..)?.first_chunk());
        word.map(|bytes| u64::from_ne_bytes(*bytes))
            .ok_or(WalkEnd::NOT_COPIED)
    }

    fn register(&mut self, word: usize) -> Result<u64, WalkEnd> {
        let word = self.0.handover.registers.0.get(word);
        word.copied().ok_or(WalkEnd::NO_RULE)
    }

    fn code(&mut self, address: u64) -> u64 {
        let handover = &self.0.handover;
        if address == handover.registers.cursor().pc {
            handover.code.at
        } else {
            0
        }
    }
}
