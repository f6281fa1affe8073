//! The callgrind format, for KCachegrind: self costs by line, and a cost for each call.
//!
//! Its readers take a function's total to be the sum of the calls to it. So only a stack's outermost
//! call to a function is written, and recursion counts once.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::Hash,
    io::{self, Write},
};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::printable;
use crate::profile::{Amount, Location, Profile, Role, ViewOptions};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Place {
    /// An index into `Graph::functions`.
    function: usize,
    line: u32,
}

#[derive(Default)]
struct Graph<'a> {
    /// By module, name and suffix; the value is the source file.
    functions: IndexMap<(&'a str, Cow<'a, str>, &'static str), &'a str, FxBuildHasher>,
    /// By place, and the function called there; none for the place's own cost.
    costs: FxHashMap<(Place, Option<usize>), Amount>,
}

impl<'a> Graph<'a> {
    fn new(profile: &'a Profile, options: &ViewOptions) -> Self {
        let mut graph = Self::default();
        let locations = profile
            .locations()
            .map(|location| graph.places(profile, location, options));
        let locations: Vec<Vec<Place>> = locations.collect();
        let mut last_seen = Vec::new();
        for (index, sample) in profile.samples().enumerate() {
            let roots = profile.task_of(sample.task).roots(options).into_iter();
            // Every real function has a caller, or its total would be worked out in another way.
            let mut names: Vec<Cow<str>> = roots
                .map(|root| format!("[{}]", root.name).into())
                .collect();
            names.extend(names.is_empty().then_some("[all]".into()));
            let roots = names
                .into_iter()
                .map(|name| graph.functions.insert_full(("", name, ""), "").0);
            let roots: Vec<Place> = roots.map(|function| Place { function, line: 0 }).collect();
            last_seen.resize(graph.functions.len(), usize::MAX);

            let code = profile
                .frames_of(sample.stack)
                .flat_map(|location| &locations[location.index()]);
            let mut caller = roots[0];
            last_seen[caller.function] = index;
            for &place in roots[1..].iter().chain(code) {
                if std::mem::replace(&mut last_seen[place.function], index) != index {
                    *graph
                        .costs
                        .entry((caller, Some(place.function)))
                        .or_default() += sample.amount;
                }
                caller = place;
            }
            *graph.costs.entry((caller, None)).or_default() += sample.amount;
        }
        graph
    }

    fn places(
        &mut self,
        profile: &'a Profile,
        location: &Location,
        options: &ViewOptions,
    ) -> Vec<Place> {
        let suffix = Role::of(location.kind, false).suffix();
        let place = |&ids| {
            let line = profile.line_of(ids);
            let entry =
                self.functions
                    .entry((profile.path_of(location), line.function.into(), suffix));
            let (index, file) = (entry.index(), entry.or_default());
            if file.is_empty() {
                *file = line.file;
            }
            Place {
                function: index,
                line: if *file == line.file { line.line } else { 0 },
            }
        };
        options.shown_lines(location).iter().map(place).collect()
    }
}

/// Gives each name a number, and spells it out only the first time. That also keeps a name such as
/// `(anonymous namespace)::f` from being taken for a number.
#[derive(Default)]
pub struct Names<Key>(IndexSet<Key>);

impl<Key: Hash + Eq> Names<Key> {
    pub fn of(&mut self, key: Key, name: &str) -> String {
        let name = printable(if name.trim().is_empty() { "???" } else { name });
        match self.0.insert_full(key) {
            (index, true) => format!("({}) {name}", index + 1),
            (index, false) => format!("({})", index + 1),
        }
    }
}

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let measure = &profile.meta.measure;
    let mut event: String = measure
        .unit()
        .chars()
        .map(|character| {
            if character.is_ascii_alphanumeric() {
                character
            } else {
                '_'
            }
        })
        .collect();
    if !event.starts_with(|first: char| first.is_ascii_alphabetic()) {
        event.insert_str(0, "event_");
    }
    if measure.divisor() > 1 {
        event += &format!("_times_{}", measure.divisor());
    }
    writeln!(
        to,
        "# callgrind format\nversion: 1\ncreator: profiler {}",
        env!("CARGO_PKG_VERSION")
    )?;
    writeln!(
        to,
        "cmd: {}",
        printable(options.title.as_ref().unwrap_or(&profile.meta.target))
    )?;
    writeln!(to, "desc: Profile: {}", printable(&profile.heading()))?;
    for warning in profile.summary.warnings() {
        writeln!(to, "desc: Warning: {}", printable(&warning))?;
    }
    writeln!(
        to,
        "positions: line\nevents: {event}\nsummary: {}",
        profile.total().weight
    )?;

    let graph = Graph::new(profile, options);
    let [mut modules, mut files]: [Names<&str>; 2] = Default::default();
    // KCachegrind ties a function's number to the module and file that it first came with.
    let mut functions: Names<usize> = Names::default();
    let mut name = |to: &mut dyn Write, [ob, fl, function]: [&str; 3], index: usize| {
        let Some(((module, name, suffix), file)) = graph.functions.get_index(index) else {
            return Ok(());
        };
        writeln!(
            to,
            "{ob}={}\n{fl}={}",
            modules.of(module, module),
            files.of(file, file)
        )?;
        writeln!(
            to,
            "{function}={}",
            functions.of(index, &format!("{name}{suffix}"))
        )
    };
    let mut current = None;
    for (&(Place { function, line }, callee), amount) in
        graph.costs.iter().collect::<BTreeMap<_, _>>()
    {
        if current.replace(function) != Some(function) {
            writeln!(to)?;
            name(to, ["ob", "fl", "fn"], function)?;
        }
        if let Some(callee) = callee {
            name(to, ["cob", "cfi", "cfn"], callee)?;
            // Sampling cannot count calls, and a count of 0 would hide the call.
            writeln!(to, "calls={} 0", amount.samples.max(1))?;
        }
        writeln!(to, "{line} {}", amount.weight)?;
    }
    writeln!(to, "\ntotals: {}", profile.total().weight)
}
