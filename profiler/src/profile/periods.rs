//! Which of several merged recordings each sample came from: a coarse timeline, for files with none.

use std::time::{Duration, SystemTime};

use super::{Profile, Sample, StackId, TaskId};

/// One of the recordings that a profile was merged from.
#[derive(Clone, Debug)]
pub struct Period {
    pub start: SystemTime,
    pub length: Duration,
    pub samples: Vec<Sample>,
}

impl Period {
    /// The same period in another profile. `carry` gives a sample's ids there, or drops it.
    pub(super) fn carried(
        &self,
        carry: impl Fn(TaskId, StackId) -> Option<(TaskId, StackId)>,
    ) -> Self {
        let samples = self.samples.iter().filter_map(|&sample| {
            let (task, stack) = carry(sample.task, sample.stack)?;
            Some(Sample {
                task,
                stack,
                ..sample
            })
        });
        Self {
            samples: samples.collect(),
            ..*self
        }
    }
}

impl Profile {
    /// Makes the whole profile one period, which merges and filters then keep apart from others.
    pub fn keep_as_period(&mut self) {
        let period = self.meta.start.map(|start| Period {
            start,
            length: self.meta.span(),
            samples: self.samples().collect(),
        });
        self.periods = period.into_iter().collect();
    }

    /// In no particular order. It is empty unless every sample is in one.
    pub fn periods(&self) -> &[Period] {
        let samples = self.periods.iter().flat_map(|period| &period.samples);
        let weight = samples.fold(0, |sum, sample| sample.amount.weight.saturating_add(sum));
        match weight == self.total.weight {
            true => &self.periods,
            false => &[],
        }
    }
}
