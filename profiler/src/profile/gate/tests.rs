//! The gate's rates of false alarms and of catches, by seeded simulation.

use super::{Cost, Verdict};

const FUNCTIONS: usize = 40;
const TRIALS: usize = 2000;

/// SplitMix64: a seed must give the same figures whatever becomes of a library.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((mixed ^ (mixed >> 31)) >> 11) + 1) as f64 / (1_u64 << 53) as f64
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

/// A program whose Nth function has a weight in proportion to 1/N, on a machine of unsteady speed.
#[derive(Clone, Copy, Debug)]
struct Experiment {
    runs: [usize; 2],
    samples: f64,
    /// The standard deviation of a run's speed, and of each function's on top of that.
    unsteadiness: f64,
    /// One run in this many is a third slower.
    outliers: f64,
    /// What the later side multiplies all the functions by, and the second one on top of that.
    all: f64,
    second: f64,
    limit: f64,
}

const USUAL: Experiment = Experiment {
    runs: [10, 10],
    samples: 2000.0,
    unsteadiness: 0.03,
    outliers: f64::INFINITY,
    all: 1.0,
    second: 1.0,
    limit: 5.0,
};

impl Experiment {
    fn fails(&self, random: &mut Random) -> bool {
        let harmonic: f64 = (1..=FUNCTIONS).map(|rank| 1.0 / rank as f64).sum();
        // The whole comes first.
        let mut costs = vec![Cost::default(); FUNCTIONS + 1];
        for (side, runs) in self.runs.into_iter().enumerate() {
            for _ in 0..runs {
                let is_outlier = random.uniform() < 1.0 / self.outliers;
                let speed = (self.unsteadiness * random.normal()).exp()
                    * if is_outlier { 4.0 / 3.0 } else { 1.0 };
                let mut counts = vec![0.0];
                for rank in 1..=FUNCTIONS {
                    let change = match (side, rank) {
                        (0, _) => 1.0,
                        (_, 2) => self.all * self.second,
                        _ => self.all,
                    };
                    let own = (self.unsteadiness * random.normal()).exp();
                    let expected = self.samples / harmonic / rank as f64 * speed * own * change;
                    let count = expected + expected.sqrt() * random.normal();
                    counts.push(count.round().max(0.0));
                    counts[0] += counts[rank];
                }
                for (cost, count) in costs.iter_mut().zip(counts) {
                    cost.runs[side].push(count);
                    cost.sampling_variance += count / (runs * runs) as f64;
                }
            }
        }
        Verdict::new(&costs.remove(0), costs, self.limit).fails()
    }

    fn percent_failing(&self) -> f64 {
        let mut random = Random(1);
        let failures = (0..TRIALS).filter(|_| self.fails(&mut random)).count();
        let percent = 100.0 * failures as f64 / TRIALS as f64;
        println!("{percent:.2}% fail: {self:?}");
        percent
    }
}

/// A limit of 0 leaves only the test of noise to prevent a failure.
#[test]
fn under_1_percent_of_unchanged_pairs_fail() {
    for (runs, unsteadiness, outliers) in [
        ([1, 1], 0.0, f64::INFINITY),
        ([3, 3], 0.1, f64::INFINITY),
        ([5, 1], 0.03, f64::INFINITY),
        ([5, 5], 0.03, 10.0),
        ([10, 10], 0.03, f64::INFINITY),
    ] {
        let experiment = Experiment {
            runs,
            unsteadiness,
            outliers,
            limit: 0.0,
            ..USUAL
        };
        assert!(experiment.percent_failing() < 1.0);
    }
}

#[test]
fn a_regression_of_10_percent_is_caught() {
    let slower = Experiment { all: 1.1, ..USUAL };
    assert!(slower.percent_failing() > 98.0);
    let steadier = Experiment {
        runs: [5, 5],
        unsteadiness: 0.01,
        ..slower
    };
    assert!(steadier.percent_failing() > 95.0);
}

#[test]
fn one_function_is_caught_though_the_total_is_within_the_limit() {
    let experiment = Experiment {
        second: 1.35,
        ..USUAL
    };
    assert!(experiment.percent_failing() > 95.0);
}

#[test]
fn a_speed_up_never_fails_though_a_function_grows() {
    let experiment = Experiment {
        runs: [3, 3],
        all: 0.7,
        second: 2.0,
        ..USUAL
    };
    assert_eq!(experiment.percent_failing(), 0.0);
}
