//! `--focus`, `--ignore`, `--hide`, `--show` and `--pid`.

use std::borrow::Cow;

use regex::Regex;

use super::{Location, Profile, Role, StackId, TaskId, ViewOptions, percent, rebuild::Carrier};

impl Profile {
    pub fn filtered(&self, options: &ViewOptions) -> Cow<'_, Self> {
        let filters = &options.filters;
        if filters.focus.is_empty()
            && filters.ignore.is_empty()
            && filters.hide.is_empty()
            && filters.show.is_empty()
            && filters.pids.is_empty()
        {
            return Cow::Borrowed(self);
        }
        let focus = self.search(&filters.focus, options);
        let ignore = self.search(&filters.ignore, options);
        let keep = |location: &Location, line| {
            // Without its markers, a cut stack would pass for a whole one, and a wait for work.
            let is_shown = filters.show.is_empty()
                || self.is_field_marker(location)
                || self.is_cause(location)
                || self.matches(&filters.show, location, line);
            is_shown && !self.matches(&filters.hide, location, line)
        };
        let (mut kept, mut carrier) = (self.emptied(), Carrier::new(self, &keep));
        kept.add_all(self, |to, task, stack| {
            let wanted = (filters.pids.is_empty()
                || filters.pids.contains(&self.task_of(task).pid))
                && (filters.focus.is_empty() || focus(task, stack))
                && !ignore(task, stack);
            wanted.then(|| (carrier.task(to, task), carrier.stack(to, stack)))
        });
        if kept.total.weight != self.total.weight {
            kept.notes.push(format!(
                "filters kept {:.2}% of {}",
                percent(kept.total.weight, self.total.weight),
                self.meta.measure.quantity(self.total.weight)
            ));
        }
        Cow::Owned(kept)
    }

    /// A test of whether a stack has a match, in the frames that name its task or in any other.
    fn search(
        &self,
        patterns: &[Regex],
        options: &ViewOptions,
    ) -> impl Fn(TaskId, StackId) -> bool {
        let in_location = |location: &Location| {
            (0..location.lines.len()).any(|n| self.matches(patterns, location, n))
        };
        let locations: Vec<bool> = self.locations().map(in_location).collect();
        let in_task = |index| {
            let roots = self.task_of(TaskId(index as u32)).roots(options);
            let found = |name: &str| patterns.iter().any(|pattern| pattern.is_match(name));
            roots.iter().any(|root| found(&root.name))
        };
        let tasks: Vec<bool> = (0..self.tasks.len()).map(in_task).collect();
        move |task, stack| {
            tasks[task.index()]
                || !patterns.is_empty()
                    && self
                        .frames_of(stack)
                        .any(|location| locations[location.index()])
        }
    }

    fn matches(&self, patterns: &[Regex], location: &Location, line: usize) -> bool {
        let name = self.text_of(location.lines[line].function);
        let role = Role::of(location.kind, line > 0);
        patterns.iter().any(|pattern| role.matches(pattern, name))
    }
}
