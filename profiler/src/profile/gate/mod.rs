//! The gate on cost: whether the total weight, or a function's, grew beyond a limit and beyond noise.

#[cfg(test)]
mod tests;

use super::{
    Comparison, Measure, Profile, Role, ViewOptions,
    noise::{NORMAL, critical_value, mean, standard_error},
};

/// The chance that the total fails by luck. All the functions together have the same again.
const FALSE_ALARMS: f64 = 0.004;
/// A function matters if its growth is at least this part of the total before.
const MATTERS: f64 = 0.01;

/// The weight of the whole or of one function, in each run before and after.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    /// Empty for the whole.
    pub name: String,
    pub runs: [Vec<f64>; 2],
    /// What sampling alone adds to the variance of the difference of the means.
    pub sampling_variance: f64,
    /// How far the mean self weight grew, which tells a culprit from its callers.
    pub own_growth: f64,
}

/// Mean weights of one run.
#[derive(Clone, Debug)]
pub struct Growth {
    pub name: String,
    pub before: f64,
    pub after: f64,
    /// Chance could explain a growth of up to this weight.
    pub noise: f64,
}

pub struct Verdict {
    /// In percent.
    pub limit: f64,
    pub total: Growth,
    /// Those that fail, with the largest growth in self weight first.
    pub functions: Vec<Growth>,
}

impl Growth {
    /// Infinite for something that grew from nothing.
    pub fn percent(&self) -> f64 {
        self.part(self.after - self.before)
    }

    pub fn noise_percent(&self) -> f64 {
        self.part(self.noise)
    }

    fn part(&self, weight: f64) -> f64 {
        match weight {
            0.0 => 0.0,
            _ => 100.0 * weight / self.before,
        }
    }

    /// The margin keeps a growth of exactly the limit from failing by a rounding error.
    fn exceeds(&self, limit: f64) -> bool {
        self.percent() > limit + 1e-9
    }

    fn fails(&self, limit: f64) -> bool {
        self.exceeds(limit) && self.after - self.before > self.noise
    }

    /// `100 samples to 150 samples (+50.0%, noise 12.0%)`.
    pub fn describe(&self, measure: &Measure) -> String {
        let [before, after] =
            [self.before, self.after].map(|weight| measure.quantity(weight.round() as u64));
        match self.before {
            0.0 => format!("{before} to {after}"),
            _ => format!(
                "{before} to {after} ({:+.1}%, noise {:.1}%)",
                self.percent(),
                self.noise_percent()
            ),
        }
    }
}

/// How many standard errors a growth must exceed, of the runs' spread and of sampling.
struct Bar {
    spread: f64,
    sampling: f64,
}

impl Bar {
    fn new(chance: f64, runs: usize) -> Self {
        Self {
            spread: critical_value(chance, runs.saturating_sub(2)),
            sampling: critical_value(chance, NORMAL),
        }
    }

    /// A few runs with few samples can agree by luck, so sampling noise is a floor.
    fn growth(&self, cost: &Cost) -> Growth {
        let spread = self.spread * standard_error(&cost.runs);
        Growth {
            name: cost.name.clone(),
            before: mean(&cost.runs[0]),
            after: mean(&cost.runs[1]),
            noise: spread.max(self.sampling * cost.sampling_variance.sqrt()),
        }
    }
}

impl Verdict {
    pub fn new(whole: &Cost, mut functions: Vec<Cost>, limit: f64) -> Self {
        let runs = whole.runs[0].len() + whole.runs[1].len();
        let total = Bar::new(FALSE_ALARMS, runs).growth(whole);
        let least = MATTERS * total.before;
        // A function that is new may only be renamed. If it is new work, its callers have grown.
        functions.retain(|cost| {
            let [before, after] = cost.runs.each_ref().map(|runs| mean(runs));
            total.after >= total.before && before > 0.0 && before.max(after) >= least
        });
        // A chain of callers with the same weights has one chance to fail, not several.
        let bits = |cost: &Cost| cost.runs.concat().into_iter().map(f64::to_bits).collect();
        let distinct: super::Set<Vec<u64>> = functions.iter().map(bits).collect();
        let bar = Bar::new(FALSE_ALARMS / distinct.len().max(1) as f64, runs);
        functions.sort_by(|a, b| b.own_growth.total_cmp(&a.own_growth));
        let mut functions: Vec<Growth> = functions.iter().map(|cost| bar.growth(cost)).collect();
        functions.retain(|growth| growth.fails(limit) && growth.after - growth.before >= least);
        Self {
            limit,
            total,
            functions,
        }
    }

    pub fn fails(&self) -> bool {
        self.total.fails(self.limit) || !self.functions.is_empty()
    }

    /// It passes, though noise could hide a growth beyond the limit, or explain one that was seen.
    pub fn is_unsure(&self) -> bool {
        let total = &self.total;
        let could_hide = total.noise_percent() > self.limit
            && total.part(total.after - total.before + total.noise) > self.limit;
        !self.fails() && could_hide
    }

    /// The outcome and the total, in a sentence or two.
    pub fn describe(&self, measure: &Measure) -> String {
        let (limit, total) = (self.limit, self.total.describe(measure));
        if self.fails() {
            return format!("Slower by more than {limit}%, beyond noise. Total: {total}.");
        }
        let advice = match self.is_unsure() {
            true => " The noise is larger than the limit: compare more runs, or longer ones.",
            false => "",
        };
        format!("Not shown to be slower by more than {limit}%. Total: {total}.{advice}")
    }
}

impl Comparison {
    /// `limit` is in percent. The comparison is of weights.
    pub fn verdict(&self, options: &ViewOptions, limit: f64) -> Verdict {
        // Lines move with every edit.
        let options = ViewOptions {
            lines: false,
            ..options.clone()
        };
        let (view, rows) = self.view_of_runs(&options);
        let nothing = Cost {
            runs: self.run_counts().map(|count| vec![0.0; count]),
            ..Cost::default()
        };
        let (mut whole, mut costs) = (nothing.clone(), vec![nothing; view.frames.len()]);
        let mut last_row = vec![usize::MAX; costs.len()];
        for (side, rows) in rows.iter().enumerate() {
            let count = rows.len() as f64;
            for (run, (profile, rows)) in self.runs(side).iter().zip(rows).enumerate() {
                for (index, sample) in rows.clone().zip(profile.samples()) {
                    let variance = sampling_variance(profile, sample) / (count * count);
                    let add = |cost: &mut Cost| {
                        cost.runs[side][run] += sample.amount.weight as f64;
                        cost.sampling_variance += variance;
                    };
                    add(&mut whole);
                    let frames = view.frames_of(&view.rows[index]);
                    let is_code = |frame: &&u32| view.frame(**frame).role != Role::Marker;
                    if let Some(&leaf) = frames.iter().rfind(is_code) {
                        let sign = [-1.0, 1.0][side];
                        costs[leaf as usize].own_growth +=
                            sign * sample.amount.weight as f64 / count;
                    }
                    for &frame in frames {
                        if std::mem::replace(&mut last_row[frame as usize], index) != index {
                            add(&mut costs[frame as usize]);
                        }
                    }
                }
            }
        }
        let frames = view.frames.iter().zip(costs);
        let functions = frames.filter(|(frame, _)| frame.role != Role::Marker);
        let functions = functions.map(|(frame, cost)| Cost {
            name: frame.label(),
            ..cost
        });
        Verdict::new(&whole, functions.collect(), limit)
    }
}

/// A count of n samples varies by the square root of n. Waits are all timed, and not sampled.
fn sampling_variance(profile: &Profile, sample: super::Sample) -> f64 {
    let is_exact = profile.is_waiting(sample.stack)
        || matches!(profile.meta.measure, Measure::Events { period: 1, .. });
    match profile.effective_samples(sample.amount) {
        samples if samples == 0.0 || is_exact => 0.0,
        samples => (sample.amount.weight as f64).powi(2) / samples,
    }
}
