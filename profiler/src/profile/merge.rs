//! Bringing profiles to one unit, and adding them together.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::{Amount, Measure, Profile, Task, rebuild::Carrier};

impl Measure {
    /// The measure that holds both, and what each one's weights must be multiplied by.
    pub(super) fn common(&self, other: &Self) -> Result<(Self, [u64; 2])> {
        use Measure::{Counts, CpuTime, Events};
        let both = [self, other];
        Ok(match (self, other) {
            _ if self == other => (self.clone(), [1, 1]),
            _ if self.is_cpu_time() && other.is_cpu_time() => {
                let factors = both.map(|measure| measure.nanoseconds().unwrap_or(1));
                (Self::cpu_nanoseconds(), factors)
            }
            (Events { name, .. }, Events { name: same, .. }) if name == same => {
                let name = name.clone();
                (Events { name, period: 0 }, [1, 1])
            }
            (Counts { decimals: a }, Counts { decimals: b }) => {
                let decimals = *a.max(b);
                let factors = both.map(|measure| 10_u64.pow(decimals) / measure.divisor());
                (Counts { decimals }, factors)
            }
            (cpu @ CpuTime { .. }, Counts { decimals: 0 })
            | (Counts { decimals: 0 }, cpu @ CpuTime { .. }) => (cpu.clone(), [1, 1]),
            _ => {
                let [first, second] = both.map(|measure| match measure {
                    Counts { .. } => "counts of no stated unit".to_owned(),
                    _ if measure.name() == measure.unit() => measure.name().to_owned(),
                    _ => format!("{} in {}", measure.name(), measure.unit()),
                });
                let remedy = match both.iter().any(|measure| matches!(measure, Counts { .. })) {
                    true => "If they are the same, convert the other to folded stacks first",
                    false => "Use profiles that were recorded in the same way",
                };
                bail!("their units differ: {first}, and {second}. {remedy}")
            }
        })
    }
}

impl Profile {
    /// Changes every weight, as when the unit changes.
    pub fn reweigh(&mut self, measure: Measure, change: impl Fn(u64) -> u64) {
        self.meta.measure = measure;
        self.total = Amount::default();
        for amount in self.amounts.values_mut() {
            amount.weight = change(amount.weight);
            self.total += *amount;
        }
        for moment in &mut self.timeline {
            moment.weight = change(moment.weight);
        }
    }

    /// Gives two profiles the same measure, or says why not.
    pub(super) fn share_measure(mut both: [&mut Self; 2]) -> Result<()> {
        let (measure, factors) = both[0].meta.measure.common(&both[1].meta.measure)?;
        let totals =
            [0, 1].map(|side| u128::from(both[side].total.weight) * u128::from(factors[side]));
        if totals[0].saturating_add(totals[1]) > u64::MAX.into() {
            bail!("their counts add up to more than 64 bits can hold");
        }
        for (profile, factor) in both.iter_mut().zip(factors) {
            if let (Measure::Counts { .. }, Measure::CpuTime { frequency }) =
                (&profile.meta.measure, &measure)
            {
                profile.notes.push(format!(
                    "folded counts are taken as samples at {frequency} Hz"
                ));
            }
            profile.reweigh(measure.clone(), |weight| weight.saturating_mul(factor));
        }
        Ok(())
    }

    /// Whether it says whose its stacks are. Folded files do not.
    pub fn knows_tasks(&self) -> bool {
        self.samples()
            .any(|sample| self.task_of(sample.task).is_known())
    }

    /// Takes each stack's first frame for the name of its process, as it is in our folded files.
    pub fn with_roots_as_processes(&self) -> Self {
        self.rebuilt(&|_, _| true, |task, stack| {
            let (task, stack) = (self.task_of(task), self.stack_of(stack));
            let Some((&root, rest)) = stack.split_first().filter(|_| !task.is_known()) else {
                return Some((task, stack));
            };
            let process = self.name_of(self.location_of(root));
            Some((Task { process, ..task }, rest))
        })
    }

    /// Makes a folded file's stacks line up with those of a profile that knows its processes.
    pub(super) fn share_roots(both: [&mut Self; 2]) {
        let [known, folded] = match both {
            [first, second] if first.knows_tasks() => [first, second],
            [first, second] => [second, first],
        };
        if !known.knows_tasks() || folded.knows_tasks() || !folded.modules.is_empty() {
            return;
        }
        // Other tools' stacks may start at a function, which must stay one.
        let mut functions: FxHashSet<&str> = known
            .locations()
            .map(|location| known.name_of(location))
            .collect();
        for (_, [process, ..]) in &known.tasks {
            functions.remove(known.text_of(*process));
        }
        let mut roots = folded.stacks.iter().filter_map(|stack| stack.first());
        if !roots.any(|&root| functions.contains(folded.name_of(folded.location_of(root)))) {
            *folded = folded.with_roots_as_processes();
        }
    }

    /// Adds another profile to this one. Timelines are dropped, since their clocks differ.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        Self::share_measure([self, &mut other])?;
        Self::share_roots([self, &mut other]);
        self.timeline.clear();
        let mut carrier = Carrier::new(&other, &|_, _| true);
        for sample in other.samples() {
            let task = self.task(other.task_of(sample.task));
            let stack = carrier.stack(self, other.stack_of(sample.stack));
            self.add(task, stack, sample.amount.samples, sample.amount.weight);
        }
        let meta = &mut self.meta;
        meta.duration = meta.duration.saturating_add(other.meta.duration);
        meta.start = meta.start.into_iter().chain(other.meta.start).min();
        if meta.target != other.meta.target {
            meta.target = "several targets".into();
        }
        other.notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut other.notes);
        Ok(())
    }
}
