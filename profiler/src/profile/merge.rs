//! Bringing profiles to one unit, and adding them together.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::{Absorb, Amount, Measure, Meta, Profile, rebuild::Carrier};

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
        for timed in &mut self.timeline {
            timed.weight = change(timed.weight);
        }
        for sample in self
            .periods
            .iter_mut()
            .flat_map(|period| &mut period.samples)
        {
            sample.amount.weight = change(sample.amount.weight);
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
            match factor {
                1 => profile.meta.measure = measure.clone(),
                _ => profile.reweigh(measure.clone(), |weight| weight.saturating_mul(factor)),
            }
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
        let (mut rooted, mut carrier) = (self.emptied(), Carrier::new(self, &|_, _| true));
        rooted.add_all(self, |to, task, stack| {
            let (mut task, mut frames) = (self.task_of(task), self.frames_of(stack));
            if !task.is_known()
                && let Some(root) = frames.next()
            {
                task.process = self.name_of(self.location_of(root));
            }
            Some((carrier.changed_task(to, task), carrier.frames(to, frames)))
        });
        rooted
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
        for task in &known.tasks {
            functions.remove(known.text_of(task.process));
        }
        let mut roots = (0..folded.stacks.len() as u32)
            .filter_map(|stack| folded.frames_of(super::StackId(stack)).next());
        let starts_at_a_function =
            roots.any(|root| functions.contains(folded.name_of(folded.location_of(root))));
        if !starts_at_a_function {
            *folded = folded.with_roots_as_processes();
        }
    }

    /// Adds another profile to this one. The timeline is kept if both have one, and a start.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        Self::share_measure([self, &mut other])?;
        Self::share_roots([self, &mut other]);
        Self::share_columns([self, &mut other]);
        Self::share_clock([self, &mut other]);
        let mut carrier = Carrier::new(&other, &|_, _| true);
        self.add_all(&other, |to, task, stack| {
            Some((carrier.task(to, task), carrier.stack(to, stack)))
        });
        self.meta.merge(&other.meta);
        self.summary.absorb(other.summary);
        other.notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut other.notes);
        Ok(())
    }
}

impl Meta {
    fn merge(&mut self, other: &Self) {
        let ends = [&*self, other].map(|meta| meta.start?.checked_add(meta.span()));
        self.start = self.start.into_iter().chain(other.start).min();
        let end = ends.into_iter().flatten().max();
        self.elapsed = end
            .zip(self.start)
            .and_then(|(end, start)| end.duration_since(start).ok());
        self.duration = self.duration.saturating_add(other.duration);
        if self.target != other.target {
            self.target = "several targets".into();
        }
        if self.host.is_empty() || other.host.is_empty() {
            self.host.clear();
        } else if self.host != other.host {
            self.host = "several hosts".into();
        }
    }
}
