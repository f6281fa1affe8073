//! What a page knows of its profile: a line of JSON, and then columns of numbers.
//!
//! | Columns | One entry for each | Fields |
//! |---|---|---|
//! | 6 | Line of a location, outermost first | function, file, line, module, language, flags |
//! | 5 | Row, sorted by stack | task, state, samples, frames shared with the last row, frames added |
//! | 1 | Added frame | location |
//! | 1 for each value | Row | weight |
//! | 4 | Timed entry | see `timeline.rs` |

use std::{
    borrow::Cow,
    io::{self, Write},
};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::{
    about,
    columns::{Column, push_each},
    sources,
    timeline::Timeline,
};
use crate::{
    formats::printable,
    profile::{
        Comparison, GroupBy, Kind, Location, Profile, Role, Task, ThreadState, ViewOptions, waiting,
    },
};

type Set<T> = IndexSet<T, FxBuildHasher>;

/// A line's flags have this above two bits for its kind.
const INLINED: u64 = 4;
/// The marker of a waker or a holder. Above this is the line's `waiting::rank`.
const CAUSE: u64 = 8;

pub struct Payload {
    header: Value,
    columns: Vec<Column>,
}

impl Payload {
    pub fn of_profile(profile: &Profile, options: &ViewOptions) -> Self {
        let mut tables = Tables::default();
        let rows = tables.add(profile, None, true);
        let mut payload = tables.finish(&[profile], options);
        payload.header["sides"] = json!([about::side(profile, &profile.measures())]);
        payload.header["selected"] = profile.selected().into();
        if profile.meta.measure.has_waits() {
            let idle = rows.iter().zip(profile.idle_threads().samples);
            let idle = idle.filter_map(|(&row, is_idle)| is_idle.then_some(row));
            payload.header["idleRows"] = idle.collect();
        }
        if let Some(timeline) = Timeline::of(profile, &rows) {
            payload.header["time"] = timeline.header();
            payload.columns.extend(timeline.columns());
        }
        payload
    }

    pub fn of_comparison(comparison: &Comparison, options: &ViewOptions) -> Self {
        let root = shared_root(comparison);
        let mut tables = Tables::default();
        let sides = comparison.sides.each_ref();
        let rows = [0, 1].map(|side| {
            let runs = comparison.runs(side).iter();
            let rows = runs.map(|run| tables.add(run, root.as_deref(), false).len());
            rows.collect::<Vec<_>>()
        });
        let mut payload = tables.finish(&sides, options);
        payload.header["sides"] = json!(sides.map(|side| about::side(side, &[&side.meta.measure])));
        payload.header["runs"] = json!(rows);
        payload.header["criticalValue"] = comparison.critical_value().into();
        payload.header["defaults"]["absolute"] = comparison.absolute.into();
        payload
    }

    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(format!("{}\n", self.header).as_bytes())?;
        for column in &self.columns {
            to.write_all(&column.encoded())?;
            // Each column gets a block, and so a code, of its own.
            to.flush()?;
        }
        Ok(())
    }
}

/// The one name that a comparison gives to the process of both sides, such as `old → new`.
fn shared_root(comparison: &Comparison) -> Option<String> {
    let (view, _) = comparison.view(&ViewOptions::default(), GroupBy::Picture);
    let mut roots = view.rows.iter().map(|row| view.frames_of(row)[0]);
    let first = roots.next()?;
    let frame = view.frame(first);
    (frame.role == Role::Task && roots.all(|root| root == first)).then(|| frame.name.to_string())
}

#[derive(Default)]
struct Tables<'a> {
    texts: Set<&'a str>,
    /// Each is its lines' fields. The page has no use for addresses, so many locations become one.
    locations: Set<Vec<[u64; 6]>>,
    tasks: Set<Task<'a>>,
    rows: [Column; 5],
    frames: Column,
    values: Vec<Column>,
}

impl<'a> Tables<'a> {
    /// Gives the row of each of the profile's samples. `root` renames every process.
    fn add(&mut self, profile: &'a Profile, root: Option<&'a str>, all_values: bool) -> Vec<u32> {
        let locations = profile.locations();
        let locations: Vec<u32> = locations
            .map(|location| self.location(profile, location))
            .collect();
        let samples: Vec<_> = profile.samples().collect();
        let stacks = samples.iter().map(|sample| {
            // In a folded file, the process is the first frame.
            let skipped = root.is_some() && !profile.task_of(sample.task).is_known();
            let frames = profile.frames_of(sample.stack).skip(skipped.into());
            frames.map(|id| locations[id.index()]).collect()
        });
        let stacks: Vec<Vec<u32>> = stacks.collect();
        let mut order: Vec<usize> = (0..samples.len()).collect();
        order.sort_by_key(|&index| &stacks[index]);

        let measures = match all_values {
            true => 0..profile.measures().len(),
            false => profile.selected()..profile.selected() + 1,
        };
        self.values.resize_with(measures.len(), Column::default);
        let (mut rows, mut last): (_, &[u32]) = (vec![0; samples.len()], &[]);
        for (row, index) in order.into_iter().enumerate() {
            let (sample, stack) = (samples[index], &stacks[index]);
            let task = profile.task_of(sample.task);
            let (task, _) = self.tasks.insert_full(Task {
                process: root.unwrap_or(task.process),
                labels: &[],
                ..task
            });
            let state = match profile.stack_of(sample.stack).state {
                ThreadState::Running => 0,
                ThreadState::Runnable => 1,
                ThreadState::Blocked => 2,
            };
            let shared = stack.iter().zip(last).take_while(|(a, b)| a == b).count();
            let added = &stack[shared..];
            let [task, shared, count] = [task, shared, added.len()].map(|number| number as u64);
            let fields = [task, state, sample.amount.samples, shared, count];
            push_each(&mut self.rows, fields);
            added.iter().for_each(|&id| self.frames.push(id.into()));
            for (column, measure) in self.values.iter_mut().zip(measures.clone()) {
                column.push(profile.value_of(index, measure));
            }
            (rows[index], last) = (row as u32, stack);
        }
        rows
    }

    fn location(&mut self, profile: &'a Profile, location: &'a Location) -> u32 {
        let kind = match location.kind {
            Kind::User => 0,
            Kind::Kernel => 1,
            Kind::Jit => 2,
            Kind::Marker => 3,
        };
        let language = location.language.name().unwrap_or_default();
        let lines = location.lines.iter().enumerate().map(|(depth, &ids)| {
            let line = profile.line_of(ids);
            let texts = [
                line.function,
                line.file,
                profile.path_of(location),
                language,
            ];
            let [function, file, module, language] =
                texts.map(|text| self.texts.insert_full(text).0 as u64);
            let mut flags = kind | if depth > 0 { INLINED } else { 0 };
            if profile.is_cause(location) {
                flags |= CAUSE;
            } else if profile.meta.measure.has_waits() {
                flags |= 2 * CAUSE * waiting::rank(profile, location, depth);
            }
            [function, file, line.line.into(), module, language, flags]
        });
        let lines = lines.collect();
        self.locations.insert_full(lines).0 as u32
    }

    fn finish(self, sides: &[&Profile], options: &ViewOptions) -> Payload {
        let mut lines: [Column; 6] = Default::default();
        for &fields in self.locations.iter().flatten() {
            push_each(&mut lines, fields);
        }
        let texts: Vec<Cow<str>> = self.texts.iter().map(|text| printable(text)).collect();
        let tasks = self.tasks.iter().map(|task| {
            json!({
                "pid": task.pid,
                "tid": task.tid,
                "process": printable(task.process),
                "thread": printable(task.thread),
                "cgroup": printable(task.cgroup),
            })
        });
        let header = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "title": options.title.as_deref().map(printable),
            "texts": texts,
            "tasks": tasks.collect::<Vec<_>>(),
            "selected": 0,
            "sources": options.read_source.map(|read| sources::excerpts(sides, read)),
            "defaults": {
                "flip": options.inverted,
                "reverse": options.reverse,
                "inlined": !options.no_inline,
                "lines": options.lines,
                "runtime": options.runtime_frames,
                "splitProcesses": options.split_pid,
                "splitThreads": options.split_thread,
            },
        });
        let columns = lines.into_iter().chain(self.rows).chain([self.frames]);
        Payload {
            header,
            columns: columns.chain(self.values).collect(),
        }
    }
}
