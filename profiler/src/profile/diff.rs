//! Comparing two profiles, and telling a change from sampling noise.

use anyhow::Result;

use super::{
    Amount, DisplayFrame, GroupBy, Measure, Profile, Role, View, ViewOptions, intern, percent,
};

/// The two-sided 99% point of the normal distribution.
const Z_99: f64 = 2.576;
/// The test needs this many samples with a function, and as many without it. With fewer, one stray
/// sample in a short profile would pass for a change.
const FEWEST_SAMPLES: f64 = 5.0;

/// Two profiles: before, and after.
pub struct Comparison {
    pub sides: [Profile; 2],
    /// Compare weights, not shares.
    pub absolute: bool,
}

/// One weight, before and after.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub weights: [u64; 2],
    /// From 0 to 100.
    pub shares: [f64; 2],
    /// Whether sampling alone could well explain the change: in share, and in weight.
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
    pub fn new(mut sides: [Profile; 2], absolute: bool) -> Result<Self> {
        // Shares need no common unit, only a common subject. Folded counts are taken as samples.
        let of_cpu = |side: &Profile| {
            side.meta.measure.is_cpu_time() || matches!(side.meta.measure, Measure::Counts { .. })
        };
        if absolute || !sides.iter().all(of_cpu) {
            Profile::share_measure(sides.each_mut())?;
        }
        Profile::share_roots(sides.each_mut());
        Ok(Self { sides, absolute })
    }

    /// The rows of both sides, and the index of the first row after.
    pub fn view(&self, options: &ViewOptions, group_by: GroupBy) -> (View<'_>, usize) {
        let mut view = View::new(&self.sides[0], options, group_by);
        let split = view.rows.len();
        view.append(&self.sides[1], options, group_by);

        // Two builds of a program often have two names, and that is no change in where time goes.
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
        (view, split)
    }

    /// Whether both sides say how many samples they have, without which nothing counts as noise.
    pub fn knows_noise(&self) -> bool {
        self.sides
            .iter()
            .all(|side| side.total.samples > 0 || side.total.weight == 0)
    }

    pub fn change(&self, amounts: [Amount; 2]) -> Change {
        let totals = self.sides.each_ref().map(Profile::total);
        let weights = amounts.map(|amount| amount.weight);
        let shares = [0, 1].map(|side| percent(weights[side], totals[side].weight));
        let judged = self.knows_noise();

        // The two-proportion test. Shares are by weight, for samples may stand for unequal times.
        let (n, p) = (
            totals.map(|total| total.samples as f64),
            shares.map(|share| share / 100.0),
        );
        let pooled = (p[0] * n[0] + p[1] * n[1]) / (n[0] + n[1]);
        let spread = (pooled * (1.0 - pooled) * (1.0 / n[0] + 1.0 / n[1]))
            .max(0.0)
            .sqrt();
        let too_few = pooled.min(1.0 - pooled) * (n[0] + n[1]) < FEWEST_SAMPLES;
        let share_is_noise = judged && (too_few || (p[1] - p[0]).abs() <= Z_99 * spread);

        // A count of n samples varies by the square root of n.
        let variance =
            amounts.map(|amount| (amount.weight as f64).powi(2) / amount.samples.max(1) as f64);
        let spread = (variance[0] + variance[1]).sqrt();
        let weight_is_noise = judged && weights[0].abs_diff(weights[1]) as f64 <= Z_99 * spread;
        Change {
            weights,
            shares,
            share_is_noise,
            weight_is_noise,
        }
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
        let (view, split) = self.view(options, GroupBy::Name);
        let [before, after] = [0..split, split..view.rows.len()].map(|rows| view.totals(rows).sums);
        let pairs = before.iter().zip(&after);
        let mut differences: Vec<Difference> = pairs
            .filter(|(before, after)| before.total.weight > 0 || after.total.weight > 0)
            .map(|(before, after)| Difference {
                frame: view.frame(before.frame).clone(),
                own: self.change([before.own, after.own]),
                total: self.change([before.total, after.total]),
            })
            .collect();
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
