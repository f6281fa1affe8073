//! The one model of a profile: interned names, locations and stacks, with their weights.
//!
//! [`Profile`] is what was measured. [`ViewOptions`] filters it, a [`View`] turns it into rows of named
//! frames, and [`Sum`] and [`Tree`] add those up. Nothing here knows of Linux or of a file format.

mod diff;
mod filter;
mod measure;
mod merge;
mod options;
mod rebuild;
mod sums;
mod tree;
mod view;

use std::{
    hash::Hash,
    ops::AddAssign,
    time::{Duration, SystemTime},
};

pub use diff::{Change, Comparison};
use indexmap::{IndexMap, IndexSet};
pub use measure::{Measure, grouped, percent, time};
pub use options::{Filters, Query, ViewOptions};
use rustc_hash::FxBuildHasher;
pub use sums::{Direction, Sum};
pub use tree::{Detail, Tree};
pub use view::{DisplayFrame, FrameId, GroupBy, Role, View, file_name};

type Set<T> = IndexSet<T, FxBuildHasher>;

/// The markers that end the stack of a thread that is off the CPU.
pub const WAITING: [&str; 2] = ["[blocked]", "[runnable]"];
pub const UNKNOWN: &str = "[unknown]";

/// Of a long command, a heading shows this many characters.
const LONGEST_TARGET: usize = 70;

/// What was measured, of what, and when.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub measure: Measure,
    pub start: Option<SystemTime>,
    pub duration: Duration,
    pub target: String,
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            /// Ids count up from 0, so they can index a side table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
ids!(TextId, ModuleId, LocationId, TaskId, StackId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    User,
    Kernel,
    Jit,
    /// Not code, but a remark on the stack, such as `[truncated]`.
    Marker,
}

/// A place in a function's source. "" and 0 mean unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl<'a> Line<'a> {
    /// A function whose source is unknown.
    pub fn named(function: &'a str) -> Self {
        Self {
            function,
            ..Self::default()
        }
    }
}

/// A [`Line`], interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineIds {
    pub function: TextId,
    pub file: TextId,
    pub line: u32,
}

/// A file of code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    /// In hexadecimal; empty if unknown.
    pub build_id: String,
    /// Other tools keep run-time addresses, and this says where the file was mapped. Without it,
    /// addresses are the file's own.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
}

/// One machine frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub kind: Kind,
    pub module: Option<ModuleId>,
    pub address: u64,
    /// Never empty. Outermost first: every line after the first is inlined.
    pub lines: Box<[LineIds]>,
}

/// Whose stack it is. Files from other tools may say nothing: that is the default value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task<'a> {
    pub pid: u32,
    pub tid: u32,
    pub process: &'a str,
    pub thread: &'a str,
    pub cgroup: &'a str,
}

impl Task<'_> {
    pub fn is_known(&self) -> bool {
        self.pid != 0 || !self.process.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// How many observations there were, which decides how far a share can be trusted.
    pub samples: u64,
    /// What they stand for, in the measure's unit.
    pub weight: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

/// All that one task was seen to do with one stack.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub task: TaskId,
    pub stack: StackId,
    pub amount: Amount,
}

/// One observation on the timeline.
#[derive(Clone, Copy, Debug)]
pub struct TimedSample {
    /// Since the profile's start.
    pub nanoseconds: u64,
    pub task: TaskId,
    pub stack: StackId,
    pub weight: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub meta: Meta,
    /// What a reader must know to take the figures rightly, such as that stacks were filtered.
    pub notes: Vec<String>,
    texts: Set<Box<str>>,
    modules: Set<Module>,
    locations: Set<Location>,
    /// PID and TID; process, thread and cgroup.
    tasks: Set<([u32; 2], [TextId; 3])>,
    stacks: Set<Box<[LocationId]>>,
    amounts: IndexMap<(TaskId, StackId), Amount, FxBuildHasher>,
    timeline: Vec<TimedSample>,
    total: Amount,
    /// The bytes of the texts, modules, locations and stacks.
    bytes: usize,
}

fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    set.insert_full(value).0 as u32
}

/// Building.
impl Profile {
    pub fn new(meta: Meta) -> Self {
        Self {
            meta,
            ..Self::default()
        }
    }

    pub fn text(&mut self, text: &str) -> TextId {
        let known = self.texts.get_index_of(text).map(|index| index as u32);
        TextId(known.unwrap_or_else(|| {
            self.bytes += text.len();
            intern(&mut self.texts, text.into())
        }))
    }

    pub fn module(&mut self, path: &str, build_id: &str) -> ModuleId {
        self.insert_module(Module {
            path: path.to_owned(),
            build_id: build_id.to_owned(),
            placement: None,
        })
    }

    pub fn insert_module(&mut self, module: Module) -> ModuleId {
        let bytes = module.path.len() + module.build_id.len();
        let (index, new) = self.modules.insert_full(module);
        self.bytes += if new { bytes } else { 0 };
        ModuleId(index as u32)
    }

    /// `address` is the module's own, and for a caller it lies inside the call instruction.
    /// `lines` are outermost first.
    pub fn location(
        &mut self,
        kind: Kind,
        module: Option<ModuleId>,
        address: u64,
        lines: &[Line],
    ) -> LocationId {
        let lines = lines.iter().map(|line| self.line(line)).collect();
        self.insert_location(Location {
            kind,
            module,
            address,
            lines,
        })
    }

    pub fn line(&mut self, line: &Line) -> LineIds {
        let named = !line.function.is_empty();
        LineIds {
            function: self.text(if named { line.function } else { UNKNOWN }),
            file: self.text(line.file),
            line: line.line,
        }
    }

    pub fn insert_location(&mut self, mut location: Location) -> LocationId {
        if location.lines.is_empty() {
            location.lines = [self.line(&Line::default())].into();
        }
        // Files do not tell markers from code, so one rule does, wherever the profile came from.
        if let (Kind::User | Kind::Marker, None) = (location.kind, location.module) {
            let name = self.name_of(&location);
            let marker = location.lines.len() == 1 && name.starts_with('[') && name.ends_with(']');
            location.kind = if marker { Kind::Marker } else { Kind::User };
        }
        let bytes = size_of_val(&*location.lines);
        let (index, new) = self.locations.insert_full(location);
        self.bytes += if new { bytes } else { 0 };
        LocationId(index as u32)
    }

    /// `name` is in square brackets.
    pub fn marker(&mut self, name: &str) -> LocationId {
        self.location(Kind::Marker, None, 0, &[Line::named(name)])
    }

    pub fn task(&mut self, task: Task) -> TaskId {
        let names = [task.process, task.thread, task.cgroup].map(|name| self.text(name));
        TaskId(intern(&mut self.tasks, ([task.pid, task.tid], names)))
    }

    /// Root first, without the process frame.
    pub fn stack(&mut self, locations: &[LocationId]) -> StackId {
        let known = self
            .stacks
            .get_index_of(locations)
            .map(|index| index as u32);
        StackId(known.unwrap_or_else(|| {
            self.bytes += size_of_val(locations);
            intern(&mut self.stacks, locations.into())
        }))
    }

    /// Makes room for this many more distinct samples.
    pub fn reserve(&mut self, samples: usize) {
        self.amounts.reserve(samples);
    }

    /// `weight` is in the measure's unit.
    pub fn add(&mut self, task: TaskId, stack: StackId, samples: u64, weight: u64) {
        let amount = Amount { samples, weight };
        *self.amounts.entry((task, stack)).or_default() += amount;
        self.total += amount;
    }

    /// Called as well as [`Self::add`], and only if an output wants a timeline.
    pub fn add_to_timeline(&mut self, nanoseconds: u64, task: TaskId, stack: StackId, weight: u64) {
        self.timeline.push(TimedSample {
            nanoseconds,
            task,
            stack,
            weight,
        });
    }
}

/// Reading.
impl Profile {
    pub fn total(&self) -> Amount {
        self.total
    }

    /// Roughly how many bytes of memory it takes.
    pub fn footprint(&self) -> usize {
        let tables = [
            self.texts.len(),
            self.modules.len(),
            self.locations.len(),
            self.tasks.len(),
            self.stacks.len(),
            self.amounts.len(),
        ];
        self.bytes + 64 * tables.iter().sum::<usize>() + size_of_val(&*self.timeline)
    }

    pub fn has_lines(&self) -> bool {
        self.locations()
            .any(|location| location.lines.iter().any(|line| line.line != 0))
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> {
        let sample = |(&(task, stack), &amount)| Sample {
            task,
            stack,
            amount,
        };
        self.amounts.iter().map(sample)
    }

    pub fn timeline(&self) -> &[TimedSample] {
        &self.timeline
    }

    /// In the order of their ids.
    pub fn locations(&self) -> impl ExactSizeIterator<Item = &Location> {
        self.locations.iter()
    }

    /// In the order of their ids.
    pub fn modules(&self) -> impl ExactSizeIterator<Item = &Module> {
        self.modules.iter()
    }

    pub fn text_of(&self, id: TextId) -> &str {
        &self.texts[id.index()]
    }

    pub fn module_of(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    /// The path of the location's module, or "".
    pub fn path_of(&self, location: &Location) -> &str {
        location
            .module
            .map_or("", |module| &self.module_of(module).path)
    }

    /// The function that holds the location, whatever is inlined there.
    pub fn name_of(&self, location: &Location) -> &str {
        self.text_of(location.lines[0].function)
    }

    pub fn location_of(&self, id: LocationId) -> &Location {
        &self.locations[id.index()]
    }

    pub fn line_of(&self, ids: LineIds) -> Line<'_> {
        Line {
            function: self.text_of(ids.function),
            file: self.text_of(ids.file),
            line: ids.line,
        }
    }

    pub fn task_of(&self, id: TaskId) -> Task<'_> {
        let ([pid, tid], names) = self.tasks[id.index()];
        let [process, thread, cgroup] = names.map(|name| self.text_of(name));
        Task {
            pid,
            tid,
            process,
            thread,
            cgroup,
        }
    }

    pub fn stack_of(&self, id: StackId) -> &[LocationId] {
        &self.stacks[id.index()]
    }

    /// Whether the stack is that of a thread off the CPU.
    pub fn is_waiting(&self, stack: StackId) -> bool {
        self.stack_of(stack).last().is_some_and(|&leaf| {
            let leaf = self.location_of(leaf);
            leaf.kind == Kind::Marker && WAITING.contains(&self.name_of(leaf))
        })
    }

    /// One line on the target, the duration, the rate and the total, with the notes.
    pub fn describe(&self) -> String {
        let meta = &self.meta;
        let mut parts = Vec::new();
        if !meta.target.is_empty() {
            let mut target: String = meta.target.chars().take(LONGEST_TARGET).collect();
            target.extend((target.len() < meta.target.len()).then_some("..."));
            parts.push(target);
        }
        if !meta.duration.is_zero() {
            parts.push(time(meta.duration.as_nanos() as f64));
        }
        parts.push(meta.measure.describe(self.total));
        let mut sentences = vec![parts.join(", ")];
        sentences.extend(self.notes.iter().cloned());
        sentences.join("; ")
    }
}
