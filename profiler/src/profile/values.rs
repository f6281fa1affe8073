//! Several values for each sample, such as a heap's objects and bytes.
//!
//! One is selected: it is `meta.measure`, and every sample's weight. The others travel with it.

use super::{Amount, Measure, Profile, StackId, TaskId};

/// A value that is not selected.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub measure: Measure,
    /// By sample. Samples past the end have 0.
    pub weights: Vec<u64>,
}

impl Profile {
    /// Names the values of an empty profile. `selected` is an index into `measures`.
    pub fn set_measures(&mut self, mut measures: Vec<Measure>, selected: usize) {
        self.meta.measure = measures.remove(selected);
        self.selected = selected;
        let column = |measure| Column {
            measure,
            weights: Vec::new(),
        };
        self.columns = measures.into_iter().map(column).collect();
    }

    pub fn measures(&self) -> Vec<&Measure> {
        let mut measures: Vec<_> = self.columns.iter().map(|column| &column.measure).collect();
        measures.insert(self.selected, &self.meta.measure);
        measures
    }

    /// Where `meta.measure` is in [`Self::measures`].
    pub fn selected(&self) -> usize {
        self.selected
    }

    /// Like [`Self::add`], with a value for each of [`Self::measures`].
    pub fn add_values(&mut self, task: TaskId, stack: StackId, samples: u64, values: &[u64]) {
        let weight = values[self.selected];
        let index = self.add_amount(task, stack, Amount { samples, weight });
        let others = values[..self.selected]
            .iter()
            .chain(&values[self.selected + 1..]);
        for (column, &value) in self.columns.iter_mut().zip(others) {
            if column.weights.len() <= index {
                column.weights.resize(index + 1, 0);
            }
            column.weights[index] = column.weights[index].saturating_add(value);
        }
    }

    /// One value of the sample at an index of [`Self::samples`].
    pub fn value_of(&self, sample: usize, measure: usize) -> u64 {
        if measure == self.selected {
            return self.amounts[sample].weight;
        }
        let column = &self.columns[measure - usize::from(measure > self.selected)];
        column.weights.get(sample).copied().unwrap_or(0)
    }

    /// Leaves two profiles the values that both have, in the first one's order.
    pub(super) fn share_columns([first, second]: [&mut Self; 2]) {
        let mut theirs = std::mem::take(&mut second.columns);
        let (selected, mut dropped) = (std::mem::take(&mut first.selected), Vec::new());
        for (index, column) in std::mem::take(&mut first.columns).into_iter().enumerate() {
            match theirs
                .iter()
                .position(|other| other.measure == column.measure)
            {
                Some(at) => {
                    first.selected += usize::from(index < selected);
                    first.columns.push(column);
                    second.columns.push(theirs.remove(at));
                }
                None => dropped.push(column),
            }
        }
        second.selected = first.selected;
        for column in dropped.iter().chain(&theirs) {
            first.note(format!(
                "{} is left out, since not every profile has it",
                column.measure.name()
            ));
        }
    }
}
