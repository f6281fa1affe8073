//! Building the rows of one chunk of a file, from the best source that covers each address.

use std::ops::Range;

use gimli::UnwindContext;
use profiler_common::{
    address::ElfAddress,
    rule::Rule,
    tables::{CHUNK_BITS, MAX_RULES, Row},
};
use rustc_hash::FxHashMap;

use super::{
    arch,
    cfi::{Budget, Cfi, Fde, Frames, Search},
    gap::{self, MARGIN},
    go,
};
use crate::stacks::binary::Binary;

/// Most files have a little start-up code with no unwind data. More suggests a stripped section.
const LARGE_GAP: u64 = 1024;

/// The most unwind data that is read for a chunk. Real files need a hundredth of it.
const MAX_BYTES: usize = 4 << 20;

/// The distinct rules, by number.
pub struct Rules {
    all: Vec<Rule>,
    numbers: FxHashMap<Rule, u16>,
}

impl Default for Rules {
    fn default() -> Self {
        let mut rules = Self {
            all: Vec::new(),
            numbers: FxHashMap::default(),
        };
        rules.number(Rule::COMPLEX);
        rules
    }
}

impl Rules {
    pub fn all(&self) -> &[Rule] {
        &self.all
    }

    pub fn is_full(&self) -> bool {
        self.all.len() == MAX_RULES as usize
    }

    /// A rule's number. If the table has no room for it, its code is left to the precise walk.
    pub fn number(&mut self, rule: Rule) -> u16 {
        if let Some(&number) = self.numbers.get(&rule) {
            return number;
        }
        if self.is_full() {
            return self.numbers[&Rule::COMPLEX];
        }
        let number = self.all.len() as u16;
        self.all.push(rule);
        self.numbers.insert(rule, number);
        number
    }
}

/// A rule's number for every address in a range. Later writes win.
struct Canvas<'a> {
    start: u64,
    numbers: Vec<u16>,
    rules: &'a mut Rules,
}

const BLANK: u16 = u16::MAX;

impl Canvas<'_> {
    fn paint(&mut self, within: &Range<u64>, range: Range<u64>, rule: Rule) {
        let (start, end) = (range.start.max(within.start), range.end.min(within.end));
        if start < end {
            let span = (start - self.start) as usize..(end - self.start) as usize;
            self.numbers[span].fill(self.rules.number(rule));
        }
    }

    fn paint_fde<'a>(
        &mut self,
        within: &Range<u64>,
        frames: &Frames<'a>,
        fde: &Fde<'a>,
        context: &mut UnwindContext<usize>,
    ) {
        let mut last = Rule::MISSING;
        frames.rows(fde, context, |row| {
            last = arch::rule(frames, fde, row);
            self.paint(
                within,
                row.start_address()..row.end_address().min(fde.end_address()),
                last,
            );
            row.end_address() < within.end
        });
        if last == Rule::SIGNAL {
            // A sample in the system call that ends the trampoline is just past its end.
            self.paint(
                within,
                fde.end_address()..fde.end_address().saturating_add(1),
                last,
            );
        }
    }

    /// The stretches of addresses that have one rule, each with the number of that rule.
    fn runs(&self, within: &Range<u64>) -> impl Iterator<Item = (Range<u64>, u16)> {
        let span = (within.start - self.start) as usize..(within.end - self.start) as usize;
        let mut at = within.start;
        self.numbers[span].chunk_by(u16::eq).map(move |run| {
            let start = at;
            at += run.len() as u64;
            (start..at, run[0])
        })
    }

    fn gaps(&self, within: &Range<u64>) -> Vec<Range<u64>> {
        self.runs(within)
            .filter(|&(_, rule)| rule == BLANK)
            .map(|(range, _)| range)
            .collect()
    }
}

/// Always starts with a row at offset zero. Addresses that no source covers get `Rule::MISSING`.
pub fn build(binary: &Binary, cfi: &mut Cfi, number: u64, rules: &mut Rules) -> Box<[Row]> {
    let missing = rules.number(Rule::MISSING);
    let start = number << CHUNK_BITS;
    let chunk = start..start.saturating_add(1 << CHUNK_BITS);
    let mut canvas = Canvas {
        start: start.saturating_sub(MARGIN),
        numbers: vec![BLANK; (1 << CHUNK_BITS) + 2 * MARGIN as usize],
        rules,
    };
    let usable = binary.is_64_bit() && binary.machine() == arch::MACHINE;
    for segment in binary
        .segments()
        .iter()
        .filter(|segment| usable && segment.executable)
        .take(16)
    {
        let code = segment.address.0..segment.address.0.saturating_add(segment.file_size);
        if code.start < chunk.end && chunk.start < code.end {
            paint_segment(&mut canvas, binary, cfi, &code, &chunk);
        }
    }
    // `_start` says that it is the root only after its first instruction, a landing pad.
    if let Some(ElfAddress(entry)) = binary.entry().filter(|entry| chunk.contains(&entry.0)) {
        let second = canvas.numbers[(entry - canvas.start) as usize + 4];
        if canvas.rules.all().get(usize::from(second)) == Some(&Rule::ROOT) {
            canvas.paint(&chunk, entry..entry.saturating_add(4), Rule::ROOT);
        }
    }
    if !binary.is_intact() {
        canvas.numbers.fill(BLANK);
    }
    let mut rows: Vec<Row> = (canvas.runs(&chunk))
        .map(|(range, rule)| Row {
            offset: range.start as u16,
            rule: if rule == BLANK { missing } else { rule },
        })
        .collect();
    rows.dedup_by_key(|row| row.rule);
    rows.into()
}

fn paint_segment(
    canvas: &mut Canvas,
    binary: &Binary,
    cfi: &mut Cfi,
    code: &Range<u64>,
    chunk: &Range<u64>,
) {
    let (mut context, mut budget) = (UnwindContext::new(), Budget(MAX_BYTES));
    let mut paint_known = |canvas: &mut Canvas, cfi: &mut Cfi, range: &Range<u64>| {
        cfi.search_eh_frame(
            binary,
            &mut Search {
                range,
                budget: &mut budget,
            },
            &mut |frames, fde| {
                canvas.paint_fde(range, frames, fde, &mut context);
            },
        );
        go::rules(binary, range, &mut |span, rule| {
            canvas.paint(range, span, rule)
        });
        let mut gaps = canvas.gaps(range);
        gaps.retain(|gap| !is_padding(binary, gap));
        for gap in &gaps {
            let is_large = gap.end - gap.start >= LARGE_GAP && binary.go().is_none();
            cfi.search_debug_frame(
                binary,
                &mut Search {
                    range: gap,
                    budget: &mut budget,
                },
                is_large,
                &mut |frames, fde| {
                    canvas.paint_fde(gap, frames, fde, &mut context);
                },
            );
        }
        gaps.iter()
            .flat_map(|gap| canvas.gaps(gap))
            .collect::<Vec<_>>()
    };
    let instructions = binary.code_in(code);
    let inside = code.start.max(chunk.start)..code.end.min(chunk.end);
    for mut gap in paint_known(canvas, cfi, &inside) {
        // A gap at the chunk's edge may go on beyond it.
        if gap.start == chunk.start {
            let before = paint_known(canvas, cfi, &(code.start.max(canvas.start)..gap.start));
            gap.start = before
                .last()
                .filter(|blank| blank.end == gap.start)
                .map_or(gap.start, |blank| blank.start);
        }
        if gap.end == chunk.end {
            let after = paint_known(
                canvas,
                cfi,
                &(gap.end..code.end.min(gap.end.saturating_add(MARGIN))),
            );
            gap.end = after
                .first()
                .filter(|blank| blank.start == gap.end)
                .map_or(gap.end, |blank| blank.end);
        }
        let canvas_end = chunk.end.saturating_add(MARGIN);
        if (gap.start == canvas.start || gap.end == canvas_end) && binary.go().is_none() {
            gap = gap::around(binary, cfi, code, chunk, gap.start.max(chunk.start));
        }
        gap = gap.start.max(instructions.start)..gap.end.min(instructions.end);
        if let Some(bytes) = gap::bytes(binary, &gap) {
            let entry = binary.entry().map(|entry| entry.0);
            // One byte early, for a signal trampoline at the very start.
            let within = gap.start.saturating_sub(1).max(canvas.start)..gap.end.min(canvas_end);
            arch::infer(bytes, gap.start, entry, &mut |span, rule| {
                canvas.paint(&within, span, rule)
            });
        }
    }
}

/// Whether a gap only aligns the next function.
fn is_padding(binary: &Binary, gap: &Range<u64>) -> bool {
    gap.end - gap.start < 16 && gap::bytes(binary, gap).is_none_or(arch::is_padding)
}
