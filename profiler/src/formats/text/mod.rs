//! The tables of `report`: flat, as a tree, or around a function.

mod diff;
mod table;

use std::{
    cmp::Reverse,
    io::{self, Write},
};

pub use diff::write_diff;
use regex::Regex;
pub use table::Table;

use super::{printable, safe::shortened};
use crate::profile::{
    Detail, Direction, Frame, Grain, Profile, Role, Shaping, Tree, View, percent,
};

const TREE_DETAIL: Detail = Detail {
    share: 0.005,
    most: 20_000,
    budget: 60,
};
/// Past this depth a tree shows a number, not more spaces.
const MOST_INDENTS: usize = 60;
/// How many matching functions get a table of callers or callees.
const MOST_MATCHES: usize = 20;

pub fn write(profile: &Profile, shaping: &Shaping, to: &mut dyn Write) -> io::Result<()> {
    if let Some(title) = &shaping.title {
        writeln!(to, "{}", printable(title))?;
    }
    writeln!(to, "{}", printable(&profile.describe()))?;
    if profile.total().weight == 0 {
        return Ok(());
    }
    let query = &shaping.query;
    let mut report = Report {
        profile,
        subject: match query.by {
            Grain::Picture | Grain::Name | Grain::Function => "Function",
            Grain::Line => "Line",
            Grain::Module => "Module",
            Grain::Process => "Process",
            Grain::Thread => "Thread",
        },
        limit: query.limit,
        to,
    };
    let whole_tree = query.tree && query.around.is_empty();
    let grain = match query.by {
        Grain::Function if whole_tree => Grain::Picture,
        grain => grain,
    };
    let view = View::new(profile, shaping, grain);
    if whole_tree {
        return report.tree(&view.reversed(shaping.reverse), !shaping.reverse);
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
        report.flat(&view, grain)?;
    }
    Ok(())
}

/// For each of the view's frames, whether it matches.
pub fn matching(view: &View, pattern: &Regex) -> Vec<bool> {
    let matches = |it: &Frame| {
        // `name (file:line)`, or `name (pid)`.
        let bare = it.name.rsplit_once(" (").map(|it| it.0);
        bare.into_iter()
            .chain([&*it.name])
            .any(|name| it.role.matches(pattern, name))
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

    fn flat(&mut self, view: &View, grain: Grain) -> io::Result<()> {
        let figures = ["Self%", "Self", "Total%", "Total", "Waits here"];
        let mut table = Table::new(&figures, &["Module", self.subject]);
        let waits = self.waits(view, grain);
        let mut sums = view.sums();
        sums.sort_by_key(|it| Reverse(it.own.weight.saturating_add(waits[it.frame as usize])));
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

    /// For each frame, the time off the CPU of the stacks in which it is the innermost user code.
    /// As self time all of that is a marker's, which says nothing of where.
    fn waits(&self, view: &View, grain: Grain) -> Vec<u64> {
        let mut waits = vec![0_u64; view.frames.len()];
        let rows = view.rows.iter().zip(self.profile.samples());
        let by_code = matches!(grain, Grain::Function | Grain::Line);
        for (row, _) in rows.filter(|it| by_code && self.profile.is_waiting(it.1.stack)) {
            let is_user = |it: &&u32| matches!(view.frame(**it).role, Role::User | Role::Jit);
            if let Some(&frame) = view.frames_of(row).iter().rfind(is_user) {
                waits[frame as usize] = waits[frame as usize].saturating_add(row.amount.weight);
            }
        }
        waits
    }

    fn neighbours(&mut self, view: &View, wanted: &[bool], direction: Direction) -> io::Result<()> {
        let mut matches = view.sums();
        matches.retain(|it| wanted[it.frame as usize]);
        matches.sort_by_key(|it| Reverse(it.total.weight));
        for this in matches.iter().take(MOST_MATCHES) {
            let (heading, subject) = match direction {
                Direction::Callers => ("Callers", "Caller"),
                Direction::Callees => ("Callees", "Callee"),
            };
            let place = view.frame(this.frame).place();
            let [own, total] = [this.own, this.total].map(|it| self.cells(it.weight)[0].clone());
            let place = printable(&place);
            writeln!(
                self.to,
                "\n{heading} of {place} (self {own}, total {total})"
            )?;

            let mut table = Table::new(&["Part%", "Total%", "Total"], &["Module", subject]);
            let others = view.neighbours(this.frame, direction).into_iter();
            let others = others.map(|it| (it.total.weight, names(view.frame(it.frame))));
            let mut others: Vec<_> = others.collect();
            if direction == Direction::Callees && this.own.weight > 0 {
                others.push((this.own.weight, [String::new(), "[self]".into()]));
                others.sort_by_key(|it| Reverse(it.0));
            }
            for (weight, names) in table.first(&others, self.limit) {
                let part = format!("{:.2}%", percent(*weight, this.total.weight));
                table.row([part].into_iter().chain(self.cells(*weight)), names.clone());
            }
            table.write(self.to)?;
        }
        match matches.len().saturating_sub(MOST_MATCHES) {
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
        let walk = tree.walk(|it| (Reverse(it.weight), it.frame.map(|it| view.frame(it))));
        for &index in table.first(&walk[1..], self.limit) {
            let node = &tree.nodes[index];
            let name = node
                .frame
                .map(|it| view.frame(it).label())
                .unwrap_or_default();
            let name = match node.depth - 1 {
                depth @ 0..=MOST_INDENTS => format!("{}{name}", "  ".repeat(depth)),
                depth => format!("{}[{depth}] {name}", "  ".repeat(MOST_INDENTS)),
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

fn names(frame: &Frame) -> [String; 2] {
    [shortened(frame.module, 32).into_owned(), frame.label()]
}
