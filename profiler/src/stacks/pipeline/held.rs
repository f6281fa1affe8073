//! Letting go of the files behind an interval's frames, once those are named and no process maps
//! them. A file that we hold keeps its disk space after it is deleted, and keeps its mount busy.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::stacks::{
    binary::{Binary, BinaryId},
    symbols::CodeAddress,
};

/// For each file, which of the interval's frames hold it.
#[derive(Default)]
pub struct HeldFiles(FxHashMap<BinaryId, Vec<u32>>);

fn file_of(frame: &mut CodeAddress) -> Option<&mut Arc<Binary>> {
    match frame {
        CodeAddress::File { binary, .. } => Some(binary),
        _ => None,
    }
}

impl HeldFiles {
    pub fn add(&mut self, frame: &CodeAddress, index: usize) {
        if let CodeAddress::File { binary, .. } = frame {
            self.0.entry(binary.id()).or_default().push(index as u32);
        }
    }

    pub fn release(&mut self, frames: &mut [CodeAddress]) {
        self.0.retain(|_, holders| {
            // `Binaries` has one reference. Any other is an address space's, or a naming job's.
            let is_unused = |binary: &Arc<Binary>| Arc::strong_count(binary) <= holders.len() + 1;
            let binary = file_of(&mut frames[holders[0] as usize]);
            let Some(binary) = binary.filter(|binary| is_unused(binary) && binary.is_in_the_way())
            else {
                return true;
            };
            let released = binary.without_contents();
            for &index in holders.iter() {
                if let Some(binary) = file_of(&mut frames[index as usize]) {
                    *binary = Arc::clone(&released);
                }
            }
            false
        });
    }
}
