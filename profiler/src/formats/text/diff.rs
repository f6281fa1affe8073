//! The table of `diff`.

use std::io::{self, Write};

use super::Table;
use crate::{
    formats::printable,
    profile::{Change, Comparison, Shaping},
};

pub fn write_diff(
    comparison: &Comparison,
    shaping: &Shaping,
    to: &mut dyn Write,
) -> io::Result<()> {
    if let Some(title) = &shaping.title {
        writeln!(to, "{}", printable(title))?;
    }
    let [before, after] = &comparison.sides;
    writeln!(to, "Before: {}", printable(&before.describe()))?;
    writeln!(to, "After:  {}", printable(&after.describe()))?;

    let figures = [
        "Self before",
        "after",
        "change ",
        "Total before",
        "after",
        "change ",
    ];
    let mut table = Table::new(&figures, &["Function"]);
    let differences = comparison.by_function(shaping);
    for it in table.first(&differences, shaping.query.limit) {
        let figures = [&it.own, &it.total].map(|it| cells(comparison, it));
        table.row(figures.concat(), [it.frame.label()]);
    }
    table.write(to)?;
    let unit = if comparison.absolute {
        ""
    } else {
        "Changes are in points of share. "
    };
    match comparison.knows_noise() {
        true => writeln!(to, "\n{unit}~ marks a change within sampling noise (99%)."),
        false => writeln!(to, "\n{unit}There are no sample counts to judge noise by."),
    }
}

fn cells(comparison: &Comparison, change: &Change) -> [String; 3] {
    let mark = if comparison.is_noise(change) {
        '~'
    } else {
        ' '
    };
    if !comparison.absolute {
        let [before, after] = change.shares.map(|it| format!("{it:.2}%"));
        return [before, after, format!("{:+.2}{mark}", change.points())];
    }
    let figure = |weight| comparison.sides[0].meta.measure.figure(weight);
    let [before, after] = change.weights;
    let sign = if after < before { '-' } else { '+' };
    let moved = format!("{sign}{}{mark}", figure(before.abs_diff(after)));
    [figure(before), figure(after), moved]
}
