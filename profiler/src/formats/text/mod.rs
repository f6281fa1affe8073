//! The tables of `report`: flat, as a tree, or around a function.

mod diff;
mod table;
mod waits;

use std::{
    cmp::Reverse,
    io::{self, Write},
};

pub use diff::{diff_cells, diff_legend, write_diff};
use regex::Regex;
pub use table::Table;
pub use waits::{Waits, write_locks};

use super::{printable, shortened};
use crate::profile::{
    Detail, Direction, DisplayFrame, GroupBy, Profile, Tree, View, ViewOptions, percent,
};

const TREE_DETAIL: Detail = Detail {
    share: 0.005,
    most: 20_000,
    budget: 60,
};
/// Past this depth a tree shows a number, not more spaces.
const MAX_INDENTS: usize = 60;
/// How many matching functions get a table of callers or callees.
const MAX_MATCHES: usize = 20;

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    if let Some(title) = &options.title {
        writeln!(to, "{}", printable(title))?;
    }
    writeln!(to, "{}", printable(&profile.heading()))?;
    if profile.total().weight == 0 {
        return Ok(());
    }
    let query = &options.query;
    let mut report = Report {
        profile,
        subject: match query.by {
            GroupBy::Picture | GroupBy::Name | GroupBy::Function => "Function",
            GroupBy::Line => "Line",
            GroupBy::Module => "Module",
            GroupBy::Process => "Process",
            GroupBy::Title => "Title",
            GroupBy::Thread => "Thread",
            GroupBy::Cgroup => "Cgroup",
        },
        limit: query.limit,
        to,
    };
    let whole_tree = query.tree && query.around.is_empty();
    let group_by = match query.by {
        GroupBy::Function if whole_tree => GroupBy::Picture,
        group_by => group_by,
    };
    let view = View::new(profile, options, group_by);
    if whole_tree {
        return report.tree(&view.reversed(options.reverse), !options.reverse);
    }
    for (direction, pattern) in &query.around {
        let wanted = matching(&view, pattern);
        if query.tree {
            let view = view.clone().rooted_at(&wanted, *direction);
            report.tree(&view, *direction == Direction::Callees)?;
        } else {
            report.neighbours(&view, &wanted, *direction)?;
        }
    }
    if query.around.is_empty() {
        if group_by == GroupBy::Function {
            write_locks(profile, options, report.to)?;
        }
        let waits = Waits::of(profile, options, &view, group_by);
        report.flat(&view, &waits.here)?;
        report.idle(&view, &waits)?;
    }
    Ok(())
}

/// For each of the view's frames, whether it matches.
pub fn matching(view: &View, pattern: &Regex) -> Vec<bool> {
    let matches = |frame: &DisplayFrame| {
        // `name (file:line)`, or `name (pid)`.
        let bare = frame.name.rsplit_once(" (").map(|(name, _)| name);
        bare.into_iter()
            .chain([&*frame.name])
            .any(|name| frame.role.matches(pattern, name))
    };
    view.frames.iter().map(matches).collect()
}

struct Report<'a> {
    profile: &'a Profile,
    /// What each row is of.
    subject: &'static str,
    limit: Option<usize>,
    to: &'a mut dyn Write,
}

impl Report<'_> {
    /// A share of the whole profile, and the weight itself.
    fn cells(&self, weight: u64) -> [String; 2] {
        let share = percent(weight, self.profile.total().weight);
        [
            format!("{share:.2}%"),
            self.profile.meta.measure.figure(weight),
        ]
    }

    fn flat(&mut self, view: &View, waits: &[u64]) -> io::Result<()> {
        let figures = ["Self%", "Self", "Total%", "Total", "Waits here"];
        let mut table = Table::new(&figures, &["Module", self.subject]);
        let mut sums = view.sums();
        sums.sort_by_key(|sum| Reverse(sum.own.weight.saturating_add(waits[sum.frame as usize])));
        for sum in table.first(&sums, self.limit) {
            let mut figures = [self.cells(sum.own.weight), self.cells(sum.total.weight)].concat();
            figures.push(match waits[sum.frame as usize] {
                0 => String::new(),
                weight => self.profile.meta.measure.figure(weight),
            });
            table.row(figures, names(view.frame(sum.frame)));
        }
        table.write(self.to)
    }

    fn idle(&mut self, view: &View, waits: &Waits) -> io::Result<()> {
        let mut frames: Vec<usize> = (0..waits.idle.len()).collect();
        frames.retain(|&frame| waits.idle[frame] > 0);
        if frames.is_empty() {
            return Ok(());
        }
        frames.sort_by_key(|&frame| (Reverse(waits.idle[frame]), view.frame(frame as u32)));
        match waits.idle_threads {
            1 => writeln!(self.to, "\n1 thread never ran, and is set apart:")?,
            count => writeln!(self.to, "\n{count} threads never ran, and are set apart:")?,
        }
        let mut table = Table::new(&["Total%", "Sleeps here"], &["Module", self.subject]);
        for &frame in table.first(&frames, self.limit) {
            table.row(
                self.cells(waits.idle[frame]),
                names(view.frame(frame as u32)),
            );
        }
        table.write(self.to)
    }

    fn neighbours(&mut self, view: &View, wanted: &[bool], direction: Direction) -> io::Result<()> {
        let mut matches = view.sums();
        matches.retain(|sum| wanted[sum.frame as usize]);
        matches.sort_by_key(|sum| Reverse(sum.total.weight));
        for this in matches.iter().take(MAX_MATCHES) {
            let (heading, subject) = match direction {
                Direction::Callers => ("Callers", "Caller"),
                Direction::Callees => ("Callees", "Callee"),
            };
            let place = view.frame(this.frame).place();
            let [own, total] =
                [this.own, this.total].map(|amount| self.cells(amount.weight)[0].clone());
            let place = printable(&place);
            writeln!(
                self.to,
                "\n{heading} of {place} (self {own}, total {total})"
            )?;

            let mut table = Table::new(&["Part%", "Total%", "Total"], &["Module", subject]);
            let others = view.neighbours(this.frame, direction).into_iter();
            let others = others.map(|sum| (sum.total.weight, names(view.frame(sum.frame))));
            let mut others: Vec<_> = others.collect();
            if direction == Direction::Callees && this.own.weight > 0 {
                others.push((this.own.weight, [String::new(), "[self]".into()]));
                others.sort_by_key(|&(weight, _)| Reverse(weight));
            }
            for (weight, names) in table.first(&others, self.limit) {
                let part = format!("{:.2}%", percent(*weight, this.total.weight));
                table.row([part].into_iter().chain(self.cells(*weight)), names.clone());
            }
            table.write(self.to)?;
        }
        match matches.len().saturating_sub(MAX_MATCHES) {
            0 => Ok(()),
            more => writeln!(self.to, "\n{more} lighter functions match too."),
        }
    }

    /// Self weights mean nothing in a tree that grows towards callers.
    fn tree(&mut self, view: &View, with_self: bool) -> io::Result<()> {
        let tree = Tree::grow(view, TREE_DETAIL);
        let figures = ["Total%", "Total", "Self%", "Self"];
        let columns = if with_self { 4 } else { 2 };
        let mut table = Table::new(&figures[..columns], &[self.subject]);
        let walk = tree.walk(|node| {
            (
                Reverse(node.weight),
                node.frame.map(|frame| view.frame(frame)),
            )
        });
        for &index in table.first(&walk[1..], self.limit) {
            let node = &tree.nodes[index];
            let name = node
                .frame
                .map(|frame| view.frame(frame).label())
                .unwrap_or_default();
            let name = match node.depth - 1 {
                depth @ 0..=MAX_INDENTS => format!("{}{name}", "  ".repeat(depth)),
                depth => format!("{}[{depth}] {name}", "  ".repeat(MAX_INDENTS)),
            };
            let figures = [self.cells(node.weight), self.cells(node.own)].concat();
            table.row(figures.into_iter().take(columns), [name]);
        }
        table.write(self.to)?;
        if tree.widest_omitted > 0 {
            let [share, _] = self.cells(tree.widest_omitted);
            writeln!(self.to, "Branches of up to {share} are left out.")?;
        }
        Ok(())
    }
}

fn names(frame: &DisplayFrame) -> [String; 2] {
    [shortened(frame.module, 32).into_owned(), frame.label()]
}
