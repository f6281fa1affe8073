//! Comparing two profiles, or two sets of runs, and telling a change from noise.

use std::ops::Range;

use anyhow::{Context, Result};

use super::{
    Amount, DisplayFrame, GroupBy, Measure, Profile, Role, Sum, View, ViewOptions, intern,
    matching::share_names, noise, percent,
};

/// The two-sided 99% point of the normal distribution.
const Z_99: f64 = 2.576;
/// The test needs this many samples with a function, and as many without it. With fewer, one stray
/// sample in a short profile would pass for a change.
const FEWEST_SAMPLES: f64 = 5.0;

/// Two profiles: before, and after.
pub struct Comparison {
    /// A side of several runs has them added up.
    pub sides: [Profile; 2],
    /// Each side's runs, if it has several.
    several: [Vec<Profile>; 2],
    /// Compare weights, not shares.
    pub absolute: bool,
}

/// One weight, before and after.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The mean of a side's runs.
    pub weights: [u64; 2],
    /// From 0 to 100.
    pub shares: [f64; 2],
    /// Whether chance could well explain the change: in share, and in weight.
    pub share_is_noise: bool,
    pub weight_is_noise: bool,
}

impl Change {
    /// How far the share grew.
    pub fn points(&self) -> f64 {
        self.shares[1] - self.shares[0]
    }
}

pub struct Difference<'a> {
    pub frame: DisplayFrame<'a>,
    pub own: Change,
    pub total: Change,
}

impl Comparison {
    /// Each side has at least one run.
    pub fn new(mut runs: [Vec<Profile>; 2], absolute: bool) -> Result<Self> {
        // Shares need no common unit, only a common subject. Folded counts are taken as samples.
        let of_cpu = |run: &Profile| {
            run.meta.measure.is_cpu_time() || matches!(run.meta.measure, Measure::Counts { .. })
        };
        let needs_one_unit = absolute
            || !runs.iter().flatten().all(of_cpu)
            || runs.iter().any(|runs| runs.len() > 1);
        let mut all = runs.iter_mut().flatten();
        let first = all.next().context("there is nothing to compare")?;
        let mut others: Vec<&mut Profile> = all.collect();
        // The first round brings the first run to the common form, and the second round the others.
        for _ in 0..2 {
            for other in &mut others {
                if needs_one_unit {
                    Profile::share_measure([first, other])?;
                }
                Profile::share_roots([first, other]);
            }
        }
        share_names(&mut runs);

        let mut sides: [Profile; 2] = Default::default();
        for (side, runs) in sides.iter_mut().zip(&mut runs) {
            if runs.len() < 2 {
                *side = runs.pop().context("there is nothing to compare")?;
                continue;
            }
            *side = runs[0].clone();
            for run in &runs[1..] {
                side.merge(run.clone())?;
            }
            side.notes
                .insert(0, format!("{} runs together", runs.len()));
        }
        Ok(Self {
            sides,
            several: runs,
            absolute,
        })
    }

    pub fn runs(&self, side: usize) -> &[Profile] {
        match &self.several[side][..] {
            [] => std::slice::from_ref(&self.sides[side]),
            several => several,
        }
    }

    /// Whether a run cannot tell an interpreter's plumbing from other frames, as a folded file cannot.
    pub fn lacks_modules(&self) -> bool {
        let mut runs = self.runs(0).iter().chain(self.runs(1));
        runs.any(|run| run.modules.is_empty())
    }

    pub fn run_counts(&self) -> [usize; 2] {
        [0, 1].map(|side| self.runs(side).len())
    }

    pub fn has_several_runs(&self) -> bool {
        self.run_counts() != [1, 1]
    }

    /// The rows of every run, by function, and which rows are each run's.
    pub(super) fn view_of_runs(&self, options: &ViewOptions) -> (View<'_>, [Vec<Range<usize>>; 2]) {
        let (mut view, mut rows) = (View::default(), [Vec::new(), Vec::new()]);
        for (side, rows) in rows.iter_mut().enumerate() {
            for run in self.runs(side) {
                let start = view.rows.len();
                view.append(run, options, GroupBy::Name);
                rows.push(start..view.rows.len());
            }
        }
        self.join_roots(&mut view, rows[1][0].start);
        (view, rows)
    }

    /// The rows of both sides, and the index of the first row after.
    pub fn view(&self, options: &ViewOptions, group_by: GroupBy) -> (View<'_>, usize) {
        let mut view = View::new(&self.sides[0], options, group_by);
        let split = view.rows.len();
        view.append(&self.sides[1], options, group_by);
        self.join_roots(&mut view, split);
        (view, split)
    }

    /// Two builds of a program often have two names, and that is no change in where time goes.
    fn join_roots(&self, view: &mut View, split: usize) {
        let is_folded = self
            .sides
            .iter()
            .all(|side| !side.knows_tasks() && side.modules.is_empty());
        let roots = [0..split, split..view.rows.len()].map(|rows| view.only_root(rows));
        if let [Some(before), Some(after)] = roots
            && before != after
            && (view.frame(before).role == Role::Task && view.frame(after).role == Role::Task
                || is_folded && view.rows.iter().any(|row| row.span.len() > 1))
        {
            let name = format!("{} → {}", view.frame(before).name, view.frame(after).name);
            let both = intern(&mut view.frames, DisplayFrame::new(name, Role::Task));
            for row in &view.rows {
                view.cells[row.span.start] = both;
            }
        }
    }

    /// Whether both sides say how many samples they have, without which nothing counts as noise.
    pub fn knows_noise(&self) -> bool {
        self.sides
            .iter()
            .all(|side| side.total.samples > 0 || side.total.weight == 0)
    }

    pub fn change(&self, amounts: [Amount; 2]) -> Change {
        let totals = self.sides.each_ref().map(Profile::total);
        let runs = self.run_counts().map(|count| count as f64);
        let means = [0, 1].map(|side| amounts[side].weight as f64 / runs[side]);
        let shares = [0, 1].map(|side| percent(amounts[side].weight, totals[side].weight));
        let judged = self.knows_noise();

        // The two-proportion test. Shares are by weight, for samples may stand for unequal times.
        let (n, p) = (
            self.sides.each_ref().map(Profile::effective_total),
            shares.map(|share| share / 100.0),
        );
        let pooled = (p[0] * n[0] + p[1] * n[1]) / (n[0] + n[1]);
        let spread = (pooled * (1.0 - pooled) * (1.0 / n[0] + 1.0 / n[1]))
            .max(0.0)
            .sqrt();
        let too_few = pooled.min(1.0 - pooled) * (n[0] + n[1]) < FEWEST_SAMPLES;
        let share_is_noise = judged && (too_few || (p[1] - p[0]).abs() <= Z_99 * spread);

        // A count of n samples varies by the square root of n.
        let samples = |side: usize| self.sides[side].effective_samples(amounts[side]);
        let variance = [0, 1].map(|side| means[side].powi(2) / samples(side).max(1.0));
        let spread = (variance[0] + variance[1]).sqrt();
        let weight_is_noise = judged && (means[1] - means[0]).abs() <= Z_99 * spread;
        let weights = [0, 1].map(|side| {
            let runs = self.run_counts()[side] as u64;
            amounts[side].weight / runs + u64::from(amounts[side].weight % runs * 2 >= runs)
        });
        Change {
            weights,
            shares,
            share_is_noise,
            weight_is_noise,
        }
    }

    /// By how many standard errors the means of several runs may differ by chance.
    pub fn critical_value(&self) -> f64 {
        noise::critical_value(0.005, self.run_counts().iter().sum::<usize>() - 2)
    }

    /// Like [`Self::change`], from each run's amount. It is noise if the runs' spread explains it.
    fn change_of_runs(&self, amounts: [Vec<Amount>; 2], critical_value: f64) -> Change {
        let mut sums = [Amount::default(); 2];
        for (sum, runs) in sums.iter_mut().zip(&amounts) {
            runs.iter().for_each(|&amount| *sum += amount);
        }
        let mut change = self.change(sums);
        if !self.has_several_runs() {
            return change;
        }
        let is_within_spread = |value: fn(u64, u64) -> f64| {
            let sides = [0, 1].map(|side| {
                let runs = amounts[side].iter().zip(self.runs(side));
                let values = runs.map(|(amount, run)| value(amount.weight, run.total.weight));
                values.collect::<Vec<f64>>()
            });
            let moved = noise::mean(&sides[1]) - noise::mean(&sides[0]);
            moved.abs() <= critical_value * noise::standard_error(&sides)
        };
        // Waits are not sampled, so their number is no guide once their spread is known.
        if self.sides[0].meta.measure.is_only_waits() {
            (change.share_is_noise, change.weight_is_noise) = (false, false);
        }
        change.share_is_noise |= is_within_spread(percent);
        change.weight_is_noise |= is_within_spread(|weight, _| weight as f64);
        change
    }

    /// Whether the change is noise, in the terms that were asked for.
    pub fn is_noise(&self, change: &Change) -> bool {
        if self.absolute {
            change.weight_is_noise
        } else {
            change.share_is_noise
        }
    }

    /// Before and after, in the terms that were asked for.
    pub fn values(&self, change: &Change) -> [f64; 2] {
        if self.absolute {
            change.weights.map(|weight| weight as f64)
        } else {
            change.shares
        }
    }

    /// Every function: those that changed beyond noise first, by how far their self weight moved.
    pub fn by_function(&self, options: &ViewOptions) -> Vec<Difference<'_>> {
        let (view, rows) = self.view_of_runs(options);
        let sums =
            rows.map(|runs| Vec::from_iter(runs.into_iter().map(|rows| view.totals(rows).sums)));
        let critical_value = self.critical_value();
        let mut differences = Vec::new();
        for (index, frame) in view.frames.iter().enumerate() {
            let change = |amount: fn(&Sum) -> Amount| {
                let of_side =
                    |runs: &Vec<Vec<Sum>>| runs.iter().map(|run| amount(&run[index])).collect();
                self.change_of_runs(sums.each_ref().map(of_side), critical_value)
            };
            if sums.iter().flatten().any(|run| run[index].total.weight > 0) {
                differences.push(Difference {
                    frame: frame.clone(),
                    own: change(|sum| sum.own),
                    total: change(|sum| sum.total),
                });
            }
        }
        differences.sort_by_cached_key(|difference| {
            // The bits of floats that are not negative are in the floats' order.
            let size = |change| {
                (self.values(change)[1] - self.values(change)[0])
                    .abs()
                    .to_bits()
            };
            let noise = [&difference.own, &difference.total].map(|change| self.is_noise(change));
            let sizes = std::cmp::Reverse([&difference.own, &difference.total].map(size));
            (noise, sizes, difference.frame.clone())
        });
        differences
    }
}
