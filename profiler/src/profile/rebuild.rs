//! Copying samples from one profile into another, changing them on the way.

use super::{Line, Location, LocationId, Profile, StackId, Task, TaskId};

/// Carries locations, stacks and tasks across, each once.
pub(super) struct Carrier<'a> {
    from: &'a Profile,
    /// Whether a line stays. A location goes with its last line.
    keep: &'a dyn Fn(&Location, usize) -> bool,
    locations: Vec<Option<Option<LocationId>>>,
    buffer: Vec<LocationId>,
}

impl<'a> Carrier<'a> {
    pub fn new(from: &'a Profile, keep: &'a dyn Fn(&Location, usize) -> bool) -> Self {
        Self {
            from,
            keep,
            locations: vec![None; from.locations.len()],
            buffer: Vec::new(),
        }
    }

    pub fn stack(&mut self, to: &mut Profile, stack: &[LocationId]) -> StackId {
        let (from, keep) = (self.from, self.keep);
        let carry = |id: &LocationId| {
            *self.locations[id.index()].get_or_insert_with(|| {
                let location = from.location_of(*id);
                let kept = (0..location.lines.len()).filter(|&line| keep(location, line));
                let lines: Vec<Line> = kept
                    .map(|line| from.line_of(location.lines[line]))
                    .collect();
                let module = location.module.map(|module| from.module_of(module).clone());
                let module = module.map(|module| to.insert_module(module));
                let stays = !lines.is_empty();
                stays.then(|| to.location(location.kind, module, location.address, &lines))
            })
        };
        self.buffer.clear();
        self.buffer.extend(stack.iter().filter_map(carry));
        to.stack(&self.buffer)
    }
}

impl Profile {
    /// A copy, in which `change` gives each sample its task and the part of its stack to keep, or
    /// drops it.
    pub(super) fn rebuilt<'a>(
        &'a self,
        keep: &dyn Fn(&Location, usize) -> bool,
        change: impl Fn(TaskId, StackId) -> Option<(Task<'a>, &'a [LocationId])>,
    ) -> Self {
        let mut to = Self::new(self.meta.clone());
        to.notes.clone_from(&self.notes);
        let mut carrier = Carrier::new(self, keep);
        let mut carry = |to: &mut Self, task, stack| {
            let (task, stack) = change(task, stack)?;
            Some((to.task(task), carrier.stack(to, stack)))
        };
        for sample in self.samples() {
            if let Some((task, stack)) = carry(&mut to, sample.task, sample.stack) {
                to.add(task, stack, sample.amount.samples, sample.amount.weight);
            }
        }
        for moment in &self.timeline {
            if let Some((task, stack)) = carry(&mut to, moment.task, moment.stack) {
                to.add_to_timeline(moment.nanoseconds, task, stack, moment.weight);
            }
        }
        to
    }
}
