//! The one model of a profile: interned names, locations and stacks, with their weights.
//!
//! [`Profile`] is what was measured. [`ViewOptions`] filters it, a [`View`] turns it into rows of named
//! frames, and [`Sum`] and [`Tree`] add those up. Nothing here knows of Linux or of a file format.

mod code;
mod describe;
mod diff;
mod filter;
mod gate;
mod heap;
mod locks;
mod matching;
mod measure;
mod merge;
mod noise;
mod options;
mod periods;
mod plumbing;
mod rebuild;
mod shrink;
mod stack;
mod summary;
mod sums;
mod task;
mod timeline;
mod tree;
mod values;
mod view;
pub mod waiting;

use std::{
    hash::Hash,
    ops::AddAssign,
    time::{Duration, SystemTime},
};

pub use code::{Kind, Language, Line, LineIds, Location, Module, Placement};
pub use describe::left_out_warning;
pub use diff::{Change, Comparison};
pub use gate::{Growth, Verdict};
pub use heap::{ALLOC_SPACE, HeapSummary, INUSE_SPACE, LiveBytes, heap_measures};
use indexmap::{IndexMap, IndexSet};
pub use locks::{LockRow, Party};
pub use measure::{Measure, grouped, percent, share, time};
pub use options::{Filters, Query, ReadSource, SourceFile, ViewOptions};
use rustc_hash::FxBuildHasher;
pub use stack::{Stack, ThreadState};
pub use summary::{Absorb, Gap, LockRecord, Losses, Pace, Summary, added_up};
pub use sums::{Direction, Sum};
pub use task::{Label, Task};
pub use timeline::TimedSample;
pub use tree::{Detail, Tree};
pub use view::{DisplayFrame, FrameId, GroupBy, Role, View, file_name};

type Set<T> = IndexSet<T, FxBuildHasher>;

pub const UNKNOWN: &str = "[unknown]";

/// What was measured, of what, and when.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    /// The selected value, which is every sample's weight.
    pub measure: Measure,
    pub start: Option<SystemTime>,
    /// For how long it was sampling. Merged profiles add theirs up.
    pub duration: Duration,
    /// From the start to the end, where that is not `duration`, as after a merge.
    pub elapsed: Option<Duration>,
    pub target: String,
    /// The machine's name, or "".
    pub host: String,
}

impl Meta {
    /// From the start to the end.
    pub fn span(&self) -> Duration {
        self.elapsed.unwrap_or(self.duration)
    }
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

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub meta: Meta,
    /// What a reader must know to take the figures rightly, such as that stacks were filtered.
    pub notes: Vec<String>,
    pub summary: Summary,
    texts: Set<Box<str>>,
    modules: Set<Module>,
    locations: Set<Location>,
    tasks: Set<task::TaskIds>,
    stacks: Set<stack::OwnedStack>,
    markers: stack::Markers,
    amounts: IndexMap<(TaskId, StackId), Amount, FxBuildHasher>,
    columns: Vec<values::Column>,
    /// How many of `columns` come before the selected value.
    selected: usize,
    timeline: Vec<TimedSample>,
    periods: Vec<periods::Period>,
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
            language: Language::Native,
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
        let name = &self.texts[location.lines[0].function.index()];
        let slot = match location.kind {
            Kind::Marker => self.markers.slot(name),
            _ => None,
        };
        // A marker that stands for a stack's field has one location, whatever its address.
        if let Some(&mut Some(known)) = slot {
            return known;
        }
        let bytes = size_of_val(&*location.lines);
        let (index, new) = self.locations.insert_full(location);
        self.bytes += if new { bytes } else { 0 };
        let id = LocationId(index as u32);
        if let Some(slot) = slot {
            *slot = Some(id);
        }
        id
    }

    /// `name` is in square brackets.
    pub fn marker(&mut self, name: &str) -> LocationId {
        self.location(Kind::Marker, None, 0, &[Line::named(name)])
    }

    /// Makes room for this many more distinct samples.
    pub fn reserve(&mut self, samples: usize) {
        self.amounts.reserve(samples);
    }

    /// `weight` is in the selected measure's unit.
    pub fn add(&mut self, task: TaskId, stack: StackId, samples: u64, weight: u64) {
        self.add_amount(task, stack, Amount { samples, weight });
    }

    /// Gives the sample's index.
    fn add_amount(&mut self, task: TaskId, stack: StackId, amount: Amount) -> usize {
        let entry = self.amounts.entry((task, stack));
        let index = entry.index();
        *entry.or_default() += amount;
        self.total += amount;
        index
    }

    /// Adds a note, unless the profile has it already.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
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
        let values = size_of::<u64>() * self.columns.len() * self.amounts.len();
        self.bytes + 64 * tables.iter().sum::<usize>() + values + size_of_val(&*self.timeline)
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

    /// Where a task's stack is in [`Self::samples`].
    pub fn index_of(&self, task: TaskId, stack: StackId) -> Option<usize> {
        self.amounts.get_index_of(&(task, stack))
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
}
