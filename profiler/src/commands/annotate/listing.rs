//! One function's samples, beside its source lines or its instructions.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, bail};
use regex::Regex;

use super::{assembly, source};
use crate::{
    formats::{Table, printable, shortened},
    profile::{
        DisplayFrame, GroupBy, Kind, LineIds, Location, Profile, Role, Sum, View, ViewOptions,
        file_name, percent,
    },
};

/// A listing of up to this many lines is shown whole.
const SHORT: usize = 150;
/// Otherwise, this many lines are shown on each side of one with samples.
pub const CONTEXT: usize = 4;
const MAX_MATCHES: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub assembly: bool,
    /// Leave nothing out of a long function.
    pub whole: bool,
    /// The file to take instructions from, if it has moved.
    pub binary: Option<PathBuf>,
    pub source_dirs: Vec<PathBuf>,
    pub debug_dirs: Vec<PathBuf>,
}

pub struct Listing {
    pub text: Vec<u8>,
    /// Reasons to doubt it, and what it lacks, for stderr.
    pub remarks: Vec<String>,
}

/// `wanted` is a function's name, or else a pattern.
pub fn listing(profile: &Profile, wanted: &str, options: &Options) -> Result<Listing> {
    let view = View::new(profile, &ViewOptions::default(), GroupBy::Function);
    let mut sums = view.sums();
    sums.retain(|sum| view.frame(sum.frame).role != Role::Marker);
    let is_exact = |frame: &DisplayFrame| frame.name == wanted || frame.label() == wanted;
    if sums.iter().any(|sum| is_exact(view.frame(sum.frame))) {
        sums.retain(|sum| is_exact(view.frame(sum.frame)));
    } else {
        let pattern = Regex::new(wanted).or_else(|_| Regex::new(&regex::escape(wanted)))?;
        sums.retain(|sum| {
            view.frame(sum.frame)
                .role
                .matches(&pattern, &view.frame(sum.frame).name)
        });
    }
    if sums.is_empty() {
        bail!("no function with samples matches '{wanted}'. `profiler report FILE` lists them");
    }

    let mut text = Vec::new();
    let (mut remarks, mut failures) = (Vec::new(), Vec::new());
    for &sum in sums.iter().take(MAX_MATCHES) {
        let frame = view.frame(sum.frame);
        let subject = Subject {
            profile,
            frame,
            sum,
            options,
        };
        let mut listing = Vec::new();
        subject.heading(&mut listing)?;
        let listed = match options.assembly {
            true => assembly::write(&subject, &mut listing, &mut remarks),
            false => source::write(&subject, &mut listing, &mut remarks),
        };
        match listed {
            Ok(()) => text.append(&mut listing),
            Err(error) => failures.push(error),
        }
    }
    if text.is_empty() {
        return Err(failures.swap_remove(0));
    }
    remarks.extend(failures.iter().map(|error| format!("{error:#}")));
    if sums.len() > MAX_MATCHES {
        let more = sums.len() - MAX_MATCHES;
        remarks.push(format!(
            "{more} lighter functions match too. Give a whole name for one"
        ));
    }
    let text = [printable(&profile.describe()).as_bytes(), b"\n", &text].concat();
    remarks.dedup();
    Ok(Listing { text, remarks })
}

/// The function that is being listed.
pub struct Subject<'a> {
    pub profile: &'a Profile,
    pub frame: &'a DisplayFrame<'a>,
    pub sum: Sum,
    pub options: &'a Options,
}

/// The weight at a line or an instruction: of the stacks that end there, and of all that pass it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heat {
    pub own: u64,
    pub total: u64,
}

/// One line of a listing.
pub struct Entry {
    pub heat: Heat,
    /// A line's number, or an instruction's address.
    pub position: String,
    pub text: String,
}

impl<'a> Subject<'a> {
    pub fn heading(&self, to: &mut dyn Write) -> io::Result<()> {
        let [own, total] = [self.sum.own, self.sum.total].map(|amount| {
            let share = percent(amount.weight, self.profile.total().weight);
            format!(
                "{share:.2}% ({})",
                self.profile.meta.measure.quantity(amount.weight)
            )
        });
        writeln!(
            to,
            "\n{}: self {own}, total {total}",
            printable(&self.frame.place())
        )
    }

    /// Adds up the function's samples by `key`, once in each stack. `own_includes_inlined` says whether a
    /// sample in a call that is inlined at a place counts as that place's own.
    pub fn heat<K: Ord + Clone>(
        &self,
        own_includes_inlined: bool,
        key: impl Fn(&'a Location, LineIds) -> K,
    ) -> BTreeMap<K, Heat> {
        let profile = self.profile;
        let places = |location: &'a Location| -> Vec<(K, bool)> {
            let is_here = location.kind != Kind::Marker
                && Role::of(location.kind, false) == self.frame.role
                && file_name(profile.path_of(location)) == self.frame.module;
            if !is_here {
                return Vec::new();
            }
            let lines = location.lines.iter().zip(1..);
            let of_subject =
                lines.filter(|(line, _)| profile.text_of(line.function) == self.frame.name);
            let place = |(&ids, count)| {
                (
                    key(location, ids),
                    own_includes_inlined || count == location.lines.len(),
                )
            };
            of_subject.map(place).collect()
        };
        let places: Vec<_> = profile.locations().map(places).collect();
        let mut heats: BTreeMap<K, Heat> = BTreeMap::new();
        for sample in profile.samples() {
            let stack = profile.stack_of(sample.stack).locations;
            let mut keys: Vec<&K> = stack
                .iter()
                .flat_map(|location| &places[location.index()])
                .map(|(key, _)| key)
                .collect();
            keys.sort_unstable();
            keys.dedup();
            for key in keys {
                heats.entry(key.clone()).or_default().total += sample.amount.weight;
            }
            if !profile.is_waiting(sample.stack)
                && let Some((key, true)) = stack.last().and_then(|leaf| places[leaf.index()].last())
            {
                heats.entry(key.clone()).or_default().own += sample.amount.weight;
            }
        }
        heats
    }

    /// Shares are of the function's total. A long listing keeps only what is near samples.
    pub fn list(
        &self,
        headings: [&str; 2],
        entries: &[Entry],
        to: &mut dyn Write,
    ) -> io::Result<()> {
        let mut table = Table::new(
            &["Self%", "Self", "Total%", "Total", headings[0]],
            &[headings[1]],
        );
        let cells = |weight| match weight {
            0 => Default::default(),
            _ => [
                format!("{:.2}%", percent(weight, self.sum.total.weight)),
                self.profile.meta.measure.figure(weight),
            ],
        };
        let mut in_gap = false;
        for (index, entry) in entries.iter().enumerate() {
            let near =
                &entries[index.saturating_sub(CONTEXT)..entries.len().min(index + CONTEXT + 1)];
            let shown = self.options.whole
                || entries.len() <= SHORT
                || near.iter().any(|entry| entry.heat.total > 0);
            if shown {
                let figures = [cells(entry.heat.own), cells(entry.heat.total)].concat();
                let text = shortened(&entry.text, 240).into_owned();
                table.row(figures.into_iter().chain([entry.position.clone()]), [text]);
            } else if !in_gap {
                table.row(["", "", "", "", "..."].map(str::to_owned), [String::new()]);
            }
            in_gap = !shown;
        }
        table.write(to)
    }
}
