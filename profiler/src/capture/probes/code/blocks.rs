//! A function's basic blocks, the lines in each, and where the probes that count them go.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    Code, Flow, Instruction, LARGEST_FUNCTION, aarch64, after_stack_check, is_arm, straight_on,
    x86_64,
};
use crate::stacks::symbols::{LineRow, SourceLine};

const UNCLEAN: &str = "not all its code can be decoded, so it cannot be probed safely";
const MAX_PARTS: usize = 8;

/// The function's own code, then the cold parts that it jumps to.
pub fn parts_of(
    code: &dyn Code,
    start: u64,
    is_go: bool,
    is_fragment: &dyn Fn(u64) -> bool,
) -> Result<Vec<Range<u64>>, &'static str> {
    let mut own = code.bounds(start).ok_or("its symbol has no size")?;
    if own.end - own.start > LARGEST_FUNCTION {
        return Err("it is larger than 4 MiB");
    }
    let targets = |range: Range<u64>| {
        let all =
            straight_on(code, range.start).take_while(move |&(address, _)| address < range.end);
        all.filter_map(|(_, instruction)| target_of(&instruction))
    };
    // Go's stack check runs again after the code at the end has grown the stack.
    if is_go && let Some(checked) = after_stack_check(code, start) {
        own = checked
            ..targets(start..checked)
                .min()
                .unwrap_or(own.end)
                .min(own.end);
    }
    let mut parts = vec![own.clone()];
    for part in targets(own).filter_map(|target| code.bounds(target)) {
        let is_new = !parts
            .iter()
            .any(|known| known.start < part.end && part.start < known.end);
        if is_new && is_fragment(part.start) {
            if parts.len() == MAX_PARTS || part.end - part.start > LARGEST_FUNCTION {
                return Err("its cold parts are too many or too large");
            }
            parts.push(part);
        }
    }
    Ok(parts)
}

fn target_of(instruction: &Instruction) -> Option<u64> {
    match instruction.flow {
        Flow::Jump(target) | Flow::Branch(target) => Some(target),
        _ => None,
    }
}

/// Instructions in a row, of one block, in which no other statement begins.
pub(super) struct Stretch {
    /// The last to begin is first.
    pub lines: Vec<SourceLine>,
    pub probe: Option<u64>,
    /// Whether a statement begins in it.
    is_statement: bool,
}

#[derive(Default)]
pub(super) struct Block {
    pub stretches: Vec<Stretch>,
    /// Indices of edges.
    pub incoming: Vec<usize>,
    pub outgoing: Vec<usize>,
    /// It ends in a jump whose targets are not known.
    pub is_switch: bool,
}

pub(super) struct Edge {
    pub from: usize,
    /// None if it leaves the function.
    pub to: Option<usize>,
}

pub struct Blocks {
    /// The entry is first.
    pub(super) blocks: Vec<Block>,
    pub(super) edges: Vec<Edge>,
}

impl Blocks {
    pub fn new(
        code: &dyn Code,
        parts: &[Range<u64>],
        rows: &[LineRow],
    ) -> Result<Self, &'static str> {
        let mut all: Vec<(u64, Instruction)> = Vec::new();
        for part in parts {
            all.extend(
                straight_on(code, part.start).take_while(|&(address, _)| address < part.end),
            );
            if all.last().is_none_or(|(_, last)| last.end != part.end) {
                return Err(UNCLEAN);
            }
        }
        let starts: BTreeSet<u64> = all.iter().map(|&(address, _)| address).collect();
        let is_misplaced = |address: &u64| {
            !starts.contains(address) && parts.iter().any(|part| part.contains(address))
        };
        let mut leaders: BTreeSet<u64> = all
            .iter()
            .filter_map(|(_, instruction)| target_of(instruction))
            .collect();
        if leaders.iter().any(is_misplaced) {
            return Err(UNCLEAN);
        }
        let mut rows: Vec<&LineRow> = rows.iter().collect();
        rows.sort_by_key(|row| row.addresses.start);
        let overlap = rows
            .windows(2)
            .any(|pair| pair[0].addresses.end > pair[1].addresses.start);
        if overlap || rows.iter().any(|row| is_misplaced(&row.addresses.start)) {
            return Err("its line numbers do not fit its instructions");
        }
        leaders.extend(parts.iter().map(|part| part.start));
        let ends_block = |(_, instruction): &&(u64, Instruction)| {
            !matches!(instruction.flow, Flow::Next | Flow::Call)
        };
        leaders.extend(all.iter().filter(ends_block).map(|(_, last)| last.end));

        let runs: Vec<&[(u64, Instruction)]> = all
            .chunk_by(|_, (next, _)| !leaders.contains(next))
            .collect();
        let by_start: BTreeMap<u64, usize> = runs
            .iter()
            .zip(0..)
            .map(|(run, index)| (run[0].0, index))
            .collect();
        let statements = rows.iter().filter(|row| row.is_statement);
        let statements: BTreeSet<u64> = statements.map(|row| row.addresses.start).collect();
        // The statements that begin at an address, or else the one that goes on there.
        let lines_at = |address: u64| {
            let before = &rows[..rows.partition_point(|row| row.addresses.start <= address)];
            let here = before.iter().rev().take_while(move |row| {
                row.addresses.start == address || row.addresses.contains(&address)
            });
            here.map(|row| &row.line)
        };
        let mut this = Self {
            blocks: Vec::new(),
            edges: Vec::new(),
        };
        let mut exclusive = aarch64::Exclusive::default();
        for run in &runs {
            let mut block = Block::default();
            for stretch in run.chunk_by(|(one, _), (next, _)| {
                lines_at(*next).all(|line| lines_at(*one).next() == Some(line))
            }) {
                let (mut probe, mut is_padding) = (None, true);
                for &(address, instruction) in stretch {
                    let bytes = code.bytes(address);
                    let (suits, is_nop) = match is_arm(code) {
                        true => (!exclusive.holds(bytes), aarch64::is_padding(bytes)),
                        false => (x86_64::can_step(bytes), x86_64::is_padding(bytes)),
                    };
                    probe = probe.or((suits && instruction.can_probe).then_some(address));
                    is_padding &= is_nop;
                }
                let mut lines: Vec<SourceLine> = lines_at(stretch[0].0).cloned().collect();
                lines.retain(|_| probe.is_some() || !is_padding);
                let is_statement = stretch
                    .iter()
                    .any(|(address, _)| statements.contains(address));
                block.stretches.push(Stretch {
                    lines,
                    probe,
                    is_statement,
                });
            }
            this.blocks.push(block);
        }
        for (from, run) in runs.iter().enumerate() {
            let (_, last) = run[run.len() - 1];
            this.blocks[from].is_switch = last.flow == Flow::Indirect;
            let goes_on = matches!(last.flow, Flow::Next | Flow::Call | Flow::Branch(_));
            for target in target_of(&last)
                .into_iter()
                .chain(goes_on.then_some(last.end))
            {
                let (edge, to) = (this.edges.len(), by_start.get(&target).copied());
                this.edges.push(Edge { from, to });
                this.blocks[from].outgoing.push(edge);
                if let Some(to) = to {
                    this.blocks[to].incoming.push(edge);
                }
            }
        }
        this.drop_inherited_lines();
        Ok(this)
    }

    /// A block that has no row of its own gets the line of the code before it in the file. That is
    /// its line only if that line leads to it.
    fn drop_inherited_lines(&mut self) {
        for index in 1..self.blocks.len() {
            let Block {
                stretches,
                incoming,
                ..
            } = &self.blocks[index];
            let has_the_line = |&edge: &usize| {
                let before = self.blocks[self.edges[edge].from].stretches.last();
                before.is_some_and(|before| before.lines.first() == stretches[0].lines.first())
            };
            if !(stretches[0].is_statement
                || incoming.is_empty()
                || incoming.iter().any(has_the_line))
            {
                self.blocks[index].stretches[0].lines.clear();
            }
        }
    }

    pub fn probes(&self) -> impl Iterator<Item = u64> {
        let stretches = self.blocks.iter().flat_map(|block| &block.stretches);
        stretches.filter_map(|stretch| stretch.probe)
    }

    pub fn first_line(&self) -> Option<&SourceLine> {
        self.blocks.first()?.stretches.first()?.lines.last()
    }
}
