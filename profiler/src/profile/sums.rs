//! Self and total amounts by frame, and who calls whom. Recursion counts once in a stack.

use std::{cmp::Reverse, ops::Range};

use super::{Amount, FrameId, View};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub frame: FrameId,
    /// Of the stacks that end in the frame.
    pub own: Amount,
    /// Of the stacks that have it anywhere.
    pub total: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Callers,
    Callees,
}

impl View<'_> {
    /// Every frame with any weight: the greatest self weight first, then the greatest total.
    pub fn sums(&self) -> Vec<Sum> {
        self.totals(0..self.rows.len()).sorted(self)
    }

    pub(super) fn totals(&self, rows: Range<usize>) -> FrameTotals {
        let mut totals = FrameTotals::new(self);
        for (index, row) in self.rows[rows].iter().enumerate() {
            let frames = self.frames_of(row);
            for &frame in frames {
                totals.add(index, frame, row.amount);
            }
            totals.sums[frames[frames.len() - 1] as usize].own += row.amount;
        }
        totals
    }

    /// The direct callers or callees of `frame`, heaviest first. `total` is the amount of the
    /// stacks that have such a call.
    pub fn neighbours(&self, frame: FrameId, direction: Direction) -> Vec<Sum> {
        let mut totals = FrameTotals::new(self);
        for (index, row) in self.rows.iter().enumerate() {
            for call in self.frames_of(row).windows(2) {
                let (this, other) = match direction {
                    Direction::Callers => (call[1], call[0]),
                    Direction::Callees => (call[0], call[1]),
                };
                if this == frame {
                    totals.add(index, other, row.amount);
                }
            }
        }
        totals.sorted(self)
    }

    /// Keeps the rows that have a wanted frame, and makes the outermost such frame their root.
    pub fn rooted_at(mut self, wanted: &[bool], direction: Direction) -> Self {
        self.rows.retain_mut(|row| {
            let frames = &mut self.cells[row.span.clone()];
            let Some(at) = frames.iter().position(|&frame| wanted[frame as usize]) else {
                return false;
            };
            match direction {
                Direction::Callees => row.span.start += at,
                Direction::Callers => {
                    frames[..=at].reverse();
                    row.span.end = row.span.start + at + 1;
                }
            }
            true
        });
        self
    }
}

pub(super) struct FrameTotals {
    /// By frame.
    pub sums: Vec<Sum>,
    /// The row that each frame was last counted in.
    last_row: Vec<usize>,
}

impl FrameTotals {
    fn new(view: &View) -> Self {
        let sum = |frame| Sum {
            frame,
            ..Sum::default()
        };
        Self {
            sums: (0..view.frames.len() as FrameId).map(sum).collect(),
            last_row: vec![usize::MAX; view.frames.len()],
        }
    }

    fn add(&mut self, row: usize, frame: FrameId, amount: Amount) {
        if std::mem::replace(&mut self.last_row[frame as usize], row) != row {
            self.sums[frame as usize].total += amount;
        }
    }

    fn sorted(mut self, view: &View) -> Vec<Sum> {
        self.sums.retain(|sum| sum.total.weight > 0);
        let order = |sum: &Sum| {
            (
                Reverse((sum.own.weight, sum.total.weight)),
                view.frame(sum.frame),
            )
        };
        self.sums.sort_unstable_by_key(order);
        self.sums
    }
}
