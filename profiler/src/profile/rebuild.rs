//! Copying samples from one profile into another, changing them on the way.

use super::{Label, Line, Location, LocationId, Profile, StackId, Task, TaskId, TimedSample};

/// Whether the line at an index stays in its location. A location goes with its last line.
type KeepLine<'a> = &'a dyn Fn(&Location, usize) -> bool;

/// Carries locations, stacks and tasks across, each once.
pub(super) struct Carrier<'a> {
    from: &'a Profile,
    keep: KeepLine<'a>,
    /// These three are by the old id, and hold the new one once it is known.
    locations: Vec<Option<Option<LocationId>>>,
    stacks: Vec<Option<StackId>>,
    tasks: Vec<Option<TaskId>>,
    buffer: Vec<LocationId>,
}

impl<'a> Carrier<'a> {
    pub fn new(from: &'a Profile, keep: KeepLine<'a>) -> Self {
        Self {
            from,
            keep,
            locations: vec![None; from.locations.len()],
            stacks: vec![None; from.stacks.len()],
            tasks: vec![None; from.tasks.len()],
            buffer: Vec::new(),
        }
    }

    pub fn task(&mut self, to: &mut Profile, id: TaskId) -> TaskId {
        let task =
            self.tasks[id.index()].unwrap_or_else(|| self.changed_task(to, self.from.task_of(id)));
        *self.tasks[id.index()].insert(task)
    }

    pub fn changed_task(&self, to: &mut Profile, task: Task) -> TaskId {
        let carry = |label: &Label| {
            let [key, text, unit] =
                [label.key, label.text, label.unit].map(|id| to.text(self.from.text_of(id)));
            Label {
                key,
                text,
                unit,
                ..*label
            }
        };
        let labels: &[Label] = &task.labels.iter().map(carry).collect::<Vec<_>>();
        to.task(Task { labels, ..task })
    }

    pub fn stack(&mut self, to: &mut Profile, id: StackId) -> StackId {
        let stack =
            self.stacks[id.index()].unwrap_or_else(|| self.frames(to, self.from.frames_of(id)));
        *self.stacks[id.index()].insert(stack)
    }

    /// `frames` include the markers, so that `--hide` reaches those too.
    pub fn frames(
        &mut self,
        to: &mut Profile,
        frames: impl Iterator<Item = LocationId>,
    ) -> StackId {
        let (from, keep) = (self.from, self.keep);
        let carry = |id: LocationId| {
            *self.locations[id.index()].get_or_insert_with(|| {
                let location = from.location_of(id);
                let kept = (0..location.lines.len()).filter(|&line| keep(location, line));
                let lines: Box<[_]> = kept
                    .map(|line| to.line(&from.line_of(location.lines[line])))
                    .collect();
                let module = location.module.map(|module| from.module_of(module).clone());
                let module = module.map(|module| to.insert_module(module));
                let stays = !lines.is_empty();
                stays.then(|| {
                    to.insert_location(Location {
                        module,
                        lines,
                        ..*location
                    })
                })
            })
        };
        self.buffer.clear();
        frames.filter_map(carry).for_each(|id| self.buffer.push(id));
        to.stack(&self.buffer)
    }
}

impl Profile {
    /// The same samples, with other lines for the locations that `lines_of` gives some.
    pub fn with_lines<'a>(
        &self,
        mut lines_of: impl FnMut(LocationId, &Location) -> Option<Vec<Line<'a>>>,
    ) -> Self {
        self.with_locations(|to, id, location| {
            let lines = lines_of(id, location)?;
            Some(Location {
                lines: lines.iter().map(|line| to.line(line)).collect(),
                ..*location
            })
        })
    }

    /// The same samples, with the locations that `change` gives. Its texts are to be those of the new
    /// profile. The module stays.
    pub(super) fn with_locations(
        &self,
        mut change: impl FnMut(&mut Self, LocationId, &Location) -> Option<Location>,
    ) -> Self {
        let (mut changed, mut carrier) = (self.emptied(), Carrier::new(self, &|_, _| true));
        for (old, index) in self.locations().zip(0..) {
            if let Some(mut new) = change(&mut changed, LocationId(index), old) {
                let module = old.module.map(|id| self.module_of(id).clone());
                new.module = module.map(|module| changed.insert_module(module));
                carrier.locations[index as usize] = Some(Some(changed.insert_location(new)));
            }
        }
        changed.add_all(self, |to, task, stack| {
            Some((carrier.task(to, task), carrier.stack(to, stack)))
        });
        changed
    }

    /// A profile with this one's description and kinds of value, and no samples.
    pub(super) fn emptied(&self) -> Self {
        let mut empty = Self::new(self.meta.clone());
        empty.notes.clone_from(&self.notes);
        empty.summary.clone_from(&self.summary);
        empty.set_measures(
            self.measures().into_iter().cloned().collect(),
            self.selected,
        );
        empty
    }

    /// Adds the samples of `from`, which has the same kinds of value, with their times. `carry`
    /// gives each sample its task and stack here, or drops it.
    pub(super) fn add_all(
        &mut self,
        from: &Self,
        mut carry: impl FnMut(&mut Self, TaskId, StackId) -> Option<(TaskId, StackId)>,
    ) {
        let (mut carried, mut values) = (Vec::new(), Vec::new());
        for (index, sample) in from.samples().enumerate() {
            let ids = carry(self, sample.task, sample.stack);
            if let Some((task, stack)) = ids {
                values.clear();
                values
                    .extend((0..=from.columns.len()).map(|measure| from.value_of(index, measure)));
                self.add_values(task, stack, sample.amount.samples, &values);
            }
            if !from.timeline.is_empty() || !from.periods.is_empty() {
                carried.push(ids);
            }
        }
        for period in &from.periods {
            let carry = |task, stack| carried[from.index_of(task, stack)?];
            self.periods.push(period.carried(carry));
        }
        for timed in &from.timeline {
            let index = from.index_of(timed.task, timed.stack);
            if let Some((task, stack)) = index.and_then(|index| carried[index]) {
                self.timeline.push(TimedSample {
                    task,
                    stack,
                    ..*timed
                });
            }
        }
    }
}
