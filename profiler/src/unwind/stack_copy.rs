//! The copy of a stack that came with a handover.

use profiler_common::{
    records::PAGE,
    walk::{End, Memory},
};

use crate::kernel::HandedOver;

pub struct StackCopy<'a>(pub &'a HandedOver);

impl Memory for StackCopy<'_> {
    fn word(&mut self, address: u64) -> Result<u64, End> {
        if !address.is_multiple_of(8) {
            return Err(End::BAD_FRAME);
        }
        let offset = address as usize % PAGE;
        let page = self.0.pages.binary_search(&(address - offset as u64));
        let word = page
            .ok()
            .and_then(|it| self.0.bytes.get(it * PAGE + offset..)?.first_chunk());
        word.map(|it| u64::from_ne_bytes(*it))
            .ok_or(End::NOT_COPIED)
    }

    fn code(&mut self, address: u64) -> u64 {
        let handover = &self.0.handover;
        if address == handover.registers.cursor().pc {
            handover.code
        } else {
            0
        }
    }
}
