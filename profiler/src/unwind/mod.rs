//! Unwind data to rules and tables, and finishing the walks that the kernel hands over.

mod arch;
mod cfi;
mod chunk;
mod finish;
mod go;
mod precise;
mod stack_copy;
#[cfg(test)]
mod tests;

use profiler_common::{
    address::ElfAddress,
    rule::Rule,
    tables::{CHUNK_BITS, Row},
};
use rustc_hash::FxHashMap;

use self::{cfi::Cfi, chunk::Rules};
use crate::binary::{Binary, BinaryId};

/// What is kept of all files together, before starting afresh.
const MOST_BYTES: usize = 48 << 20;

/// Every file's rules, built a chunk at a time as they are asked for.
#[derive(Default)]
pub struct Unwinder {
    rules: Rules,
    files: FxHashMap<BinaryId, Cfi>,
    chunks: FxHashMap<(BinaryId, u64), Box<[Row]>>,
    bytes: usize,
}

impl Unwinder {
    /// The rows of a chunk, and the rules that they number.
    pub fn chunk(&mut self, binary: &Binary, number: u64) -> (&[Row], &[Rule]) {
        let rows = self.chunks.entry((binary.id(), number)).or_insert_with(|| {
            let before = self.files.get(&binary.id()).map_or(0, Cfi::bytes);
            let cfi = self.files.entry(binary.id()).or_default();
            let rows = chunk::build(binary, cfi, number, &mut self.rules);
            self.bytes += size_of_val(&*rows) + 64 + cfi.bytes() - before;
            rows
        });
        (rows, self.rules.all())
    }

    pub fn rule(&mut self, binary: &Binary, address: ElfAddress) -> Rule {
        let (rows, rules) = self.chunk(binary, address.0 >> CHUNK_BITS);
        let after = rows.partition_point(|it| it.offset <= address.0 as u16);
        rules[usize::from(rows[after - 1].rule)]
    }

    /// Where the function around an address starts, if the unwind data says.
    pub fn function_start(&mut self, binary: &Binary, address: ElfAddress) -> Option<ElfAddress> {
        let cfi = self.files.entry(binary.id()).or_default();
        cfi.with_fde_at(binary, address, |_, fde| {
            Some(ElfAddress(fde.initial_address()))
        })
    }

    /// Whether it is time to replace this with a new one, and the kernel's tables with it.
    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES || self.rules.is_full()
    }
}
