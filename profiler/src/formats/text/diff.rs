//! The table of `diff`.

use std::io::{self, Write};

use crate::{
    formats::{Table, printable},
    profile::{Change, Comparison, ViewOptions},
};

pub fn write_diff(
    comparison: &Comparison,
    options: &ViewOptions,
    to: &mut dyn Write,
) -> io::Result<()> {
    if let Some(title) = &options.title {
        writeln!(to, "{}", printable(title))?;
    }
    let [before, after] = &comparison.sides;
    writeln!(to, "Before: {}", printable(&before.heading()))?;
    writeln!(to, "After:  {}", printable(&after.heading()))?;

    let figures = [
        "Self before",
        "after",
        "change ",
        "Total before",
        "after",
        "change ",
    ];
    let mut table = Table::new(&figures, &["Function"]);
    let differences = comparison.by_function(options);
    for difference in table.first(&differences, options.query.limit) {
        let figures = [&difference.own, &difference.total].map(|change| cells(comparison, change));
        table.row(figures.concat(), [difference.frame.label()]);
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
        let [before, after] = change.shares.map(|share| format!("{share:.2}%"));
        return [before, after, format!("{:+.2}{mark}", change.points())];
    }
    let figure = |weight| comparison.sides[0].meta.measure.figure(weight);
    let [before, after] = change.weights;
    let sign = if after < before { '-' } else { '+' };
    let moved = format!("{sign}{}{mark}", figure(before.abs_diff(after)));
    [figure(before), figure(after), moved]
}
