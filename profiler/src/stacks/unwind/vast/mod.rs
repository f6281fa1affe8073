//! Vast files with next to no unwind data, such as a browser's.
//!
//! Inferring a chunk takes as long as a thousand handovers, and a browser passes through a thousand
//! chunks in its first second. So a walk reads only the *piece* around each address, which is about
//! one function, and the kernel gets a chunk only once that is hot. Another thread builds it.

mod builder;
mod prologue;

use std::{ops::Range, sync::Arc};

use profiler_common::{
    address::ElfAddress,
    rule::Rule,
    tables::{CHUNK_BITS, Row},
};
use rustc_hash::FxHashMap;

pub use self::builder::Builder;
use super::{
    File, Unwinder, arch,
    cfi::{Budget, Search},
    gap, starts,
};
use crate::stacks::binary::Binary;

/// A vast file has at least this much code, and this many times more code than unwind data.
/// Compilers write a byte of that for about every ten of code.
const LEAST_CODE: u64 = 4 << 20;
const CODE_PER_UNWIND_BYTE: u64 = 200;
/// How many rounds of handovers must lack a chunk before it is built.
const HOT: u32 = 500;
/// How many bytes of code walks may infer: at first or after a lull, and more at each allowance.
const MOST_ALLOWED: u64 = 6 << 20;
const ALLOWANCE: u64 = 128 << 10;
/// What a chunk counts for, with its margins.
const CHUNK_COST: u64 = (1 << CHUNK_BITS) + 2 * gap::MARGIN;
/// One pass over a function costs this many times less than inference.
const PASSES_PER_INFERENCE: u64 = 32;
/// How many rules and starts are kept of one file's pieces.
const MAX_KEPT: usize = 400_000;

/// What has been worked out of a vast file.
#[derive(Default)]
pub struct Pieces {
    rules: FxHashMap<u64, Rule>,
    /// By the start of each piece that was inferred: its rules, in order.
    spans: FxHashMap<u64, Vec<Span>>,
    /// The same for its functions.
    starts: FxHashMap<u64, Vec<u64>>,
    kept: usize,
    /// By chunk: how often the kernel has lacked it.
    misses: FxHashMap<u64, u32>,
}

struct Span {
    start: u64,
    rule: Rule,
}

/// How many more bytes may be inferred, if there is a limit.
#[derive(Default)]
pub struct Allowance(Option<u64>);

impl Allowance {
    fn spend(&mut self, bytes: u64) -> Option<()> {
        if let Some(left) = &mut self.0 {
            *left = left.checked_sub(bytes)?;
        }
        Some(())
    }
}

impl Pieces {
    fn rule(
        &mut self,
        code: &[u8],
        start: u64,
        address: u64,
        allowance: &mut Allowance,
    ) -> Option<Rule> {
        if !self.spans.contains_key(&start) {
            allowance.spend((address - start) / PASSES_PER_INFERENCE)?;
            if prologue::is_framed(code, start, address) {
                return Some(prologue::FRAMED);
            }
            allowance.spend(code.len() as u64)?;
            let spans = infer(code, start);
            self.kept += spans.len();
            self.spans.insert(start, spans);
        }
        let spans = &self.spans[&start];
        let before = &spans[..spans.partition_point(|span| span.start <= address)];
        Some(before.last().map_or(Rule::MISSING, |span| span.rule))
    }

    pub fn trim(&mut self, binary: &Binary) {
        binary.release_pages();
        if self.kept + self.rules.len() > MAX_KEPT {
            *self = Self::default();
        }
    }
}

fn infer(code: &[u8], start: u64) -> Vec<Span> {
    let mut rules = vec![Rule::MISSING; code.len()];
    let offset = |address: u64| (address.saturating_sub(start) as usize).min(code.len());
    arch::infer(code, start, None, &mut |span: Range<u64>, rule| {
        if let Some(rules) = rules.get_mut(offset(span.start)..offset(span.end)) {
            rules.fill(rule);
        }
    });
    let mut spans: Vec<Span> = Vec::new();
    for (start, rule) in (start..).zip(rules) {
        if spans.last().is_none_or(|last| last.rule != rule) {
            spans.push(Span { start, rule });
        }
    }
    spans
}

impl File {
    /// `None` unless the file is vast.
    pub(super) fn pieces(&mut self, binary: &Binary) -> Option<&mut Pieces> {
        let is_vast = *self.is_vast.get_or_insert_with(|| {
            let code = binary
                .segments()
                .iter()
                .filter(|segment| segment.executable);
            let code = code.map(|segment| segment.file_size).max().unwrap_or(0);
            let is_little = |bytes: u64| bytes < code / CODE_PER_UNWIND_BYTE;
            let index = binary.eh_frame_hdr().map_or(0, |index| index.data.len());
            let is_candidate = cfg!(target_arch = "x86_64")
                && binary.machine() == arch::MACHINE
                && binary.is_64_bit()
                && code >= LEAST_CODE
                && is_little(4 * index as u64)
                && is_little(
                    binary
                        .raw_section(".eh_frame")
                        .map_or(0, |section| section.size),
                )
                && binary.go().is_none();
            is_candidate && {
                let (range, budget) = (&(0..0), &mut Budget(0));
                (self.cfi).search_debug_frame(
                    binary,
                    &mut Search { range, budget },
                    true,
                    &mut |_, _| {},
                );
                is_little(self.cfi.bytes() as u64)
            }
        });
        is_vast.then(|| self.pieces.get_or_insert_default().as_mut())
    }
}

impl Unwinder {
    /// Adds to what walks may infer in vast files. Until this is first called, there is no limit.
    pub fn allow_inference(&mut self) {
        let more = self.allowance.0.map(|left| left + ALLOWANCE);
        self.allowance.0 = Some(more.unwrap_or(u64::MAX).min(MOST_ALLOWED));
    }

    pub fn is_vast(&mut self, binary: &Arc<Binary>) -> bool {
        self.files.get(binary).pieces(binary).is_some()
    }

    /// As `rule`, but `None` if that would take more inference than is allowed now.
    pub fn affordable_rule(&mut self, binary: &Arc<Binary>, address: ElfAddress) -> Option<Rule> {
        let file = self.files.get(binary);
        if file.pieces(binary).is_none() || file.chunks.contains_key(&(address.0 >> CHUNK_BITS)) {
            return Some(self.rule_in_chunk(binary, address));
        }
        if let Some(&rule) = file.pieces(binary)?.rules.get(&address.0) {
            return Some(rule);
        }
        let has_data = self.function_extent(binary, address).is_some();
        let piece = (!has_data)
            .then(|| prologue::piece_around(binary, address.0))
            .flatten();
        let pieces = self.files.get(binary).pieces(binary)?;
        let rule = match &piece {
            Some(piece) => gap::bytes(binary, piece)
                .and_then(|code| pieces.rule(code, piece.start, address.0, &mut self.allowance)),
            None if self.allowance.spend(CHUNK_COST).is_some() => {
                return Some(self.rule_in_chunk(binary, address));
            }
            None => None,
        };
        let Some(rule) = rule else {
            let misses = pieces.misses.entry(address.0 >> CHUNK_BITS).or_default();
            *misses = (HOT - 1).max(*misses);
            return None;
        };
        let rule = if binary.is_intact() {
            rule
        } else {
            Rule::MISSING
        };
        pieces.rules.insert(address.0, rule);
        Some(rule)
    }

    /// As `chunk`, for one that the kernel lacked. That of a vast file is `None` until it is hot,
    /// and has been built.
    pub fn chunk_if_ready(
        &mut self,
        binary: &Arc<Binary>,
        number: u64,
    ) -> Option<(&[Row], &[Rule])> {
        self.take_built_chunks();
        let file = self.files.get(binary);
        if !file.chunks.contains_key(&number)
            && let Some(pieces) = file.pieces(binary)
        {
            let misses = pieces.misses.entry(number).or_default();
            *misses = misses.saturating_add(1);
            if *misses == HOT
                && !self
                    .builder
                    .get_or_insert_with(Builder::start)
                    .order(binary, number)
            {
                *misses = 0;
            }
            return None;
        }
        Some(self.chunk(binary, number))
    }

    fn take_built_chunks(&mut self) {
        for mut built in self
            .builder
            .iter()
            .flat_map(|builder| builder.built.try_iter())
        {
            let Some(file) = self.files.0.get_mut(&built.file) else {
                continue;
            };
            for row in &mut built.rows {
                row.rule = self.rules.number(built.rules.all()[usize::from(row.rule)]);
            }
            file.rows += built.rows.len();
            file.chunks.entry(built.number).or_insert(built.rows);
        }
    }

    /// Where the function around an address starts, if the file is vast and has a piece there.
    pub(super) fn start_in_piece(&mut self, binary: &Arc<Binary>, address: u64) -> Option<u64> {
        let pieces = self.files.get(binary).pieces(binary)?;
        let piece = prologue::piece_around(binary, address)?;
        let code = gap::bytes(binary, &piece)?;
        if address == piece.start || prologue::is_framed(code, piece.start, address) {
            return Some(piece.start);
        }
        let starts = pieces.starts.entry(piece.start).or_insert_with(|| {
            let starts = starts::find(code, piece.start);
            pieces.kept += starts.len() + 4;
            starts
        });
        let before = &starts[..starts.partition_point(|&start| start <= address)];
        Some(before.last().copied().unwrap_or(piece.start))
    }
}
