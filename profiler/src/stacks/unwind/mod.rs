//! Unwind data to rules and tables, and finishing the walks that the kernel hands over.

mod arch;
mod cfi;
mod chunk;
mod compact;
mod finish;
mod gap;
mod go;
mod jit;
mod jit_step;
mod precise;
mod recorded;
mod stack_copy;
mod starts;
#[cfg(test)]
mod tests;
mod validate;
mod vast;

use std::{
    mem,
    ops::Range,
    sync::{Arc, Weak},
};

use profiler_common::{
    address::ElfAddress,
    rule::Rule,
    tables::{CHUNK_BITS, Row},
};
use rustc_hash::FxHashMap;

pub use self::{
    arch::{look_ahead, rule_without_frame},
    cfi::next_function,
    jit_step::{Ahead, JitStep},
    recorded::SKIPPED_CALLERS,
    stack_copy::HandedOver,
};
use self::{
    cfi::{Budget, Cfi},
    chunk::Rules,
    starts::Starts,
    vast::{Allowance, Builder, Pieces},
};
use crate::stacks::binary::{Binary, BinaryId};

/// What is kept of all files' rows together, and as much again of what they are made from.
const MAX_BYTES: usize = 32 << 20;

/// Every file's rules, built a chunk at a time as they are asked for.
#[derive(Default)]
pub struct Unwinder {
    rules: Rules,
    files: Files,
    allowance: Allowance,
    builder: Option<Builder>,
    /// The low half of the stack pointer of each frame that the last `finish` added.
    pub stack_pointers: Vec<u32>,
}

#[derive(Default)]
struct Files(FxHashMap<BinaryId, File>);

#[derive(Default)]
struct File {
    binary: Weak<Binary>,
    cfi: Cfi,
    chunks: FxHashMap<u64, Box<[Row]>>,
    /// How many rows the file's chunks have in all.
    rows: usize,
    starts: Starts,
    is_vast: Option<bool>,
    pieces: Option<Box<Pieces>>,
}

impl Files {
    fn get(&mut self, binary: &Arc<Binary>) -> &mut File {
        self.0.entry(binary.id()).or_insert_with(|| File {
            binary: Arc::downgrade(binary),
            ..File::default()
        })
    }
}

impl Unwinder {
    /// The rows of a chunk, and the rules that they number.
    pub fn chunk(&mut self, binary: &Arc<Binary>, number: u64) -> (&[Row], &[Rule]) {
        let file = self.files.get(binary);
        let rows = file.chunks.entry(number).or_insert_with(|| {
            let rows = chunk::build(binary, &mut file.cfi, number, &mut self.rules);
            file.rows += rows.len();
            rows
        });
        (rows, self.rules.all())
    }

    pub fn rule(&mut self, binary: &Arc<Binary>, address: ElfAddress) -> Rule {
        self.affordable_rule(binary, address)
            .unwrap_or(Rule::MISSING)
    }

    fn rule_in_chunk(&mut self, binary: &Arc<Binary>, address: ElfAddress) -> Rule {
        let (rows, rules) = self.chunk(binary, address.0 >> CHUNK_BITS);
        let after = rows.partition_point(|row| row.offset <= address.0 as u16);
        rules[usize::from(rows[after - 1].rule)]
    }

    /// The addresses of the function around an address, if the unwind data says.
    pub fn function_extent(
        &mut self,
        binary: &Arc<Binary>,
        address: ElfAddress,
    ) -> Option<Range<u64>> {
        let cfi = &mut self.files.get(binary).cfi;
        cfi.with_fde_at(binary, address, &mut Budget(usize::MAX), |_, fde| {
            Some(fde.initial_address()..fde.end_address())
        })
    }

    pub fn function_start(
        &mut self,
        binary: &Arc<Binary>,
        address: ElfAddress,
    ) -> Option<ElfAddress> {
        Some(ElfAddress(self.function_extent(binary, address)?.start))
    }

    /// As `function_start`, or else as the instructions suggest. It is good for a name, and not
    /// for placing a probe.
    pub fn likely_function_start(
        &mut self,
        binary: &Arc<Binary>,
        address: ElfAddress,
    ) -> Option<ElfAddress> {
        self.function_start(binary, address).or_else(|| {
            if let Some(start) = self.start_in_piece(binary, address.0) {
                return Some(ElfAddress(start));
            }
            let file = self.files.get(binary);
            file.starts
                .before(binary, &mut file.cfi, address.0)
                .map(ElfAddress)
        })
    }

    /// Forgets the files that no one holds any more, and returns which chunks they had.
    pub fn forget_closed(&mut self) -> Vec<(BinaryId, u64)> {
        let closed = self
            .files
            .0
            .extract_if(|_, file| file.binary.strong_count() == 0);
        closed
            .flat_map(|(id, file)| file.chunks.into_keys().map(move |number| (id, number)))
            .collect()
    }

    /// Keeps the indexes and unpacked sections within bounds. The chunks made from them stay.
    pub fn trim(&mut self) {
        for file in self.files.0.values_mut() {
            if let (Some(pieces), Some(binary)) = (&mut file.pieces, file.binary.upgrade()) {
                pieces.trim(&binary);
            }
        }
        let mut all: Vec<&mut Cfi> = self
            .files
            .0
            .values_mut()
            .map(|file| &mut file.cfi)
            .collect();
        let mut total: usize = all.iter().map(|cfi| cfi.bytes()).sum();
        all.sort_unstable_by_key(|cfi| cfi.bytes());
        // The largest stays, since it is the dearest to make again.
        for cfi in all.into_iter().rev().skip(1) {
            if total > MAX_BYTES {
                total -= mem::take(cfi).bytes();
            }
        }
    }

    /// Whether it is time to replace this with a new one, and the kernel's tables with it.
    pub fn is_full(&self) -> bool {
        let bytes = |file: &File| file.rows * size_of::<Row>() + file.chunks.len() * 64;
        self.rules.is_full() || self.files.0.values().map(bytes).sum::<usize>() > MAX_BYTES
    }
}
