//! The red and blue graph. It draws both profiles at once, so that what vanished can be seen too.

use std::io::{self, Write};

use inferno::flamegraph::color::Color;

use super::{Canvas, Caption, Look};
use crate::profile::{Amount, Change, Comparison, GroupBy, ViewOptions};

/// The weight that each side is scaled to: fine enough for any share, and exact in JavaScript.
const WHOLE: f64 = 1e12;

pub fn write_diff(
    comparison: &Comparison,
    options: &ViewOptions,
    to: &mut dyn Write,
) -> io::Result<()> {
    let (view, split) = comparison.view(options, GroupBy::Picture);
    let mut view = view.reversed(options.reverse);
    let amounts: Vec<Amount> = view.rows.iter().map(|row| row.amount).collect();
    let side_of = |row| usize::from(row >= split);
    if !comparison.absolute {
        for (index, row) in view.rows.iter_mut().enumerate() {
            let total = comparison.sides[side_of(index)].total().weight.max(1);
            row.amount.weight = (row.amount.weight as f64 / total as f64 * WHOLE) as u64;
        }
    }
    let canvas = Canvas::new(&view);
    let sums = [0, 1].map(|side| {
        let of = |row| {
            if side_of(row) == side {
                amounts[row]
            } else {
                Amount::default()
            }
        };
        let tree = &canvas.tree;
        let samples = tree.add_up(|row| of(row).samples).into_iter();
        let both = samples.zip(tree.add_up(|row| of(row).weight));
        both.map(|(samples, weight)| Amount { samples, weight })
            .collect::<Vec<_>>()
    });
    let look = |node: usize| {
        let change = comparison.change(sums.each_ref().map(|side| side[node]));
        Look {
            colour: colour(comparison, &change),
            details: details(comparison, &change),
        }
    };
    let totals = comparison
        .sides
        .each_ref()
        .map(|side| side.meta.measure.quantity(side.total().weight));
    let terms = if comparison.absolute {
        "weight"
    } else {
        "share"
    };
    let subtitle = vec![
        format!("{} before, {} after", totals[0], totals[1]),
        format!("red grew in {terms}, blue shrank, grey is within noise"),
        "width is before plus after".to_owned(),
    ];
    let mut footnotes = Vec::new();
    for (name, side) in ["Before", "After"].iter().zip(&comparison.sides) {
        let notes = side.origin().into_iter().chain(side.summary.warnings());
        footnotes.extend(notes.map(|note| format!("{name}: {note}")));
    }
    canvas.draw(
        options,
        "Flame graph of changes",
        Caption {
            subtitle,
            footnotes,
        },
        look,
        to,
    )
}

/// Deepest for what is wholly new or wholly gone.
fn colour(comparison: &Comparison, change: &Change) -> Color {
    let [before, after] = comparison.values(change);
    if comparison.is_noise(change) || before == after {
        return Color::new(214, 214, 214);
    }
    let depth = (after - before).abs() / before.max(after);
    let pale = (205.0 - 115.0 * depth) as u8;
    match after > before {
        true => Color::new(255, pale, pale),
        false => Color::new(pale, pale + 25, 255),
    }
}

fn details(comparison: &Comparison, change: &Change) -> String {
    let [before, after] = [0, 1].map(|side| {
        let quantity = comparison.sides[side]
            .meta
            .measure
            .quantity(change.weights[side]);
        format!("{quantity}, {:.2}%", change.shares[side])
    });
    let noise = if comparison.is_noise(change) {
        ", within noise"
    } else {
        ""
    };
    format!(
        "before {before}; after {after}; {:+.2} points{noise}",
        change.points()
    )
}
