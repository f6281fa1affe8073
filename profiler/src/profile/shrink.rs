//! Making a profile smaller, for a store that has limits. Every total stays as it was.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Location, Profile, Sample, Stack, Task, percent, rebuild::Carrier};

const OTHER: &str = "[other]";
const PRUNED: &str = "[pruned]";

impl Profile {
    /// With no addresses, and with tasks told apart by process name and cgroup alone. Only the
    /// heaviest such pairs keep their names.
    pub fn coarsened(&self, most_tasks: usize) -> Self {
        let key = |task| {
            let Task {
                process, cgroup, ..
            } = self.task_of(task);
            Task {
                process,
                cgroup,
                ..Task::default()
            }
        };
        let mut weights: FxHashMap<Task, u64> = FxHashMap::default();
        for sample in self.samples() {
            let weight = weights.entry(key(sample.task)).or_default();
            *weight = weight.saturating_add(sample.amount.weight);
        }
        let mut heaviest: Vec<Task> = weights.keys().copied().collect();
        heaviest.sort_by_key(|task| (Reverse(weights[task]), task.process, task.cgroup));
        let kept: FxHashSet<Task> = heaviest.into_iter().take(most_tasks).collect();
        let other = Task {
            process: OTHER,
            ..Task::default()
        };

        let (mut fewer, mut carrier) = (self.emptied(), Carrier::new(self, &|_, _| true));
        fewer.add_all(self, |to, task, stack| {
            let task = to.task(*kept.get(&key(task)).unwrap_or(&other));
            Some((task, carrier.stack(to, stack)))
        });
        fewer.with_locations(|to, _, location| {
            let lines = location
                .lines
                .iter()
                .map(|&ids| to.line(&fewer.line_of(ids)));
            Some(Location {
                address: 0,
                lines: lines.collect(),
                ..*location
            })
        })
    }

    /// With at most this many stacks, or as few as its tasks allow. The heaviest stay whole, and the
    /// others keep as many of their outer frames as fit, and end in `[pruned]`.
    pub fn pruned(&self, most: usize) -> Self {
        let mut light: Vec<Sample> = self.samples().collect();
        light.sort_by_key(|sample| Reverse(sample.amount.weight));
        let whole = light.drain(..light.len().min(most / 2));
        let whole: FxHashSet<_> = whole.map(|sample| (sample.task, sample.stack)).collect();
        let fits = |&depth: &usize| {
            let outer = light.iter().map(|sample| {
                let stack = self.stack_of(sample.stack);
                let locations = &stack.locations[..depth.min(stack.locations.len())];
                (
                    sample.task,
                    stack.locations.len() > depth,
                    Stack { locations, ..stack },
                )
            });
            outer.collect::<FxHashSet<_>>().len() <= most - whole.len()
        };
        let depths = [128, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1].into_iter();
        let depth = depths
            .filter(|&depth| depth <= most)
            .find(fits)
            .unwrap_or(0);

        let (mut pruned, mut carrier) = (self.emptied(), Carrier::new(self, &|_, _| true));
        let mut weight = 0_u64;
        pruned.add_all(self, |to, task, id| {
            let stack = self.stack_of(id);
            if whole.contains(&(task, id)) || stack.locations.len() <= depth {
                return Some((carrier.task(to, task), carrier.stack(to, id)));
            }
            weight = weight.saturating_add(self.amounts[&(task, id)].weight);
            let outer = carrier.frames(to, stack.locations[..depth].iter().copied());
            let marker = to.marker(PRUNED);
            let locations = &[to.stack_of(outer).locations, &[marker]].concat()[..];
            Some((
                carrier.task(to, task),
                to.insert_stack(Stack { locations, ..stack }),
            ))
        });
        if weight > 0 {
            let share = percent(weight, self.total.weight);
            pruned.note(format!(
                "light stacks, {share:.1}% in all, are cut to {depth} frames"
            ));
        }
        pruned
    }
}
