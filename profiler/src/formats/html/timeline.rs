//! When each row was seen, for a page: from the timeline, or else from the periods of merged files.
//!
//! Entries are sorted by task and time, in four columns: the row; the microseconds since the last
//! entry's end, zigzag encoded; the weight; and the count of samples. A wait's weight is its length.

use std::time::Duration;

use serde_json::{Value, json};

use super::columns::{Column, push_each};
use crate::profile::{Amount, Profile, StackId, TaskId};

/// With more entries than this, times are rounded until there are not. It keeps a page to about
/// 10 MB of times, and a new range to a moment.
const MAX_ENTRIES: usize = 2_000_000;

#[derive(Clone, Copy)]
struct Entry {
    task: TaskId,
    row: u32,
    /// In microseconds, as all times here are.
    start: u64,
    is_wait: bool,
    amount: Amount,
}

pub struct Timeline {
    entries: Vec<Entry>,
    span: u64,
    /// The start and end of each period, in order, if entries are known only by their periods.
    cells: Vec<[u64; 2]>,
    /// How far an entry may be from its true time, or 0.
    step: u64,
}

impl Timeline {
    /// `rows` has the page's row for each of the profile's samples.
    pub fn of(profile: &Profile, rows: &[u32]) -> Option<Self> {
        let mut timeline = Self {
            entries: Vec::new(),
            span: microseconds(profile.meta.span()),
            cells: Vec::new(),
            step: 0,
        };
        let row_of = |task: TaskId, stack: StackId| Some(rows[profile.index_of(task, stack)?]);
        for timed in profile.timeline() {
            let (start, length) = (timed.nanoseconds / 1000, profile.length_of(timed) / 1000);
            timeline.span = timeline.span.max(start + length.max(1));
            timeline.entries.push(Entry {
                task: timed.task,
                row: row_of(timed.task, timed.stack)?,
                start,
                is_wait: length > 0,
                amount: Amount {
                    samples: timed.is_counted.into(),
                    weight: timed.weight,
                },
            });
        }
        let mut periods: Vec<_> = profile.periods().iter().collect();
        if timeline.entries.is_empty() && periods.len() > 1 {
            periods.sort_by_key(|period| period.start);
            for period in periods {
                let start = microseconds(period.start.duration_since(profile.meta.start?).ok()?);
                let start = timeline.add_cell(start, microseconds(period.length).max(1));
                for sample in &period.samples {
                    timeline.entries.push(Entry {
                        task: sample.task,
                        row: row_of(sample.task, sample.stack)?,
                        start,
                        is_wait: false,
                        amount: sample.amount,
                    });
                }
            }
        }
        timeline.coarsen(MAX_ENTRIES);
        let entries = &mut timeline.entries;
        entries.sort_unstable_by_key(|entry| (entry.task, entry.start, entry.row));
        (!entries.is_empty()).then_some(timeline)
    }

    /// Gives the start of the cell that holds the period. Those of several machines may share one.
    fn add_cell(&mut self, start: u64, length: u64) -> u64 {
        let end = start.saturating_add(length);
        self.span = self.span.max(end);
        if let Some([from, to]) = self.cells.last_mut() {
            if start <= from.midpoint(*to) {
                *to = end.max(*to);
                return *from;
            }
            *to = start.min(*to);
        }
        self.cells.push([start, end]);
        start
    }

    /// Joins the entries of a row that start in one step of time, with ever longer steps.
    fn coarsen(&mut self, most: usize) {
        if self.entries.len() <= most {
            return;
        }
        self.entries
            .sort_unstable_by_key(|entry| (entry.row, entry.start));
        while self.entries.len() > most && self.step < self.span {
            self.step = self.step.saturating_mul(2).max(1000);
            let step = self.step;
            self.entries.dedup_by(|next, kept| {
                let joins = next.row == kept.row && next.start / step == kept.start / step;
                if joins {
                    kept.amount += next.amount;
                }
                joins
            });
            self.cells.dedup_by(|next, kept| {
                let joins = next[0] / step == kept[0] / step;
                if joins {
                    kept[1] = next[1];
                }
                joins
            });
        }
    }

    pub fn header(&self) -> Value {
        json!({ "span": self.span, "cells": self.cells, "step": self.step, "most": MAX_ENTRIES })
    }

    pub fn columns(&self) -> [Column; 4] {
        let (mut columns, mut end) = (Default::default(), 0_u64);
        for entry in &self.entries {
            let gap = entry.start.wrapping_sub(end) as i64;
            let Amount { samples, weight } = entry.amount;
            let length = if entry.is_wait { weight } else { 0 };
            end = entry.start.saturating_add(length);
            let gap = (gap << 1 ^ gap >> 63) as u64;
            push_each(&mut columns, [entry.row.into(), gap, weight, samples]);
        }
        columns
    }
}

fn microseconds(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::Task;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]
        #[test]
        fn coarsening_keeps_each_weight_within_a_step_of_its_time(
            times in prop::collection::vec((0_u32..4, 0_u64..1_000_000, 1_u64..9), 0..300),
            most in 4_usize..200,
        ) {
            let task = Profile::default().task(Task::default());
            let entry = |&(row, start, weight): &(u32, u64, u64)| {
                Entry { task, row, start, is_wait: false, amount: Amount { samples: 1, weight } }
            };
            let exact: Vec<Entry> = times.iter().map(entry).collect();
            let entries = exact.clone();
            let mut timeline = Timeline { entries, span: 1_000_000, cells: Vec::new(), step: 0 };
            timeline.coarsen(most);
            prop_assert!(timeline.entries.len() <= most);
            prop_assert_eq!(timeline.step == 0, exact.len() <= most);
            let by_step = |entries: &[Entry]| {
                let mut sums = std::collections::BTreeMap::<_, Amount>::new();
                for entry in entries {
                    let key = (entry.row, entry.start / timeline.step.max(1));
                    *sums.entry(key).or_default() += entry.amount;
                }
                sums
            };
            prop_assert_eq!(by_step(&timeline.entries), by_step(&exact));
        }
    }
}
