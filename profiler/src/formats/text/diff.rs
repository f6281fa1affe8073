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
        let figures =
            [&difference.own, &difference.total].map(|change| diff_cells(comparison, change));
        table.row(figures.concat(), [difference.frame.label()]);
    }
    table.write(to)?;
    writeln!(to, "\n{}", diff_legend(comparison))
}

pub fn diff_legend(comparison: &Comparison) -> String {
    let unit = match comparison.absolute {
        false => "Changes are in points of share. ",
        true if comparison.has_several_runs() => "Weights are the means of the runs. ",
        true => "",
    };
    let noise = if comparison.has_several_runs() {
        "~ marks a change within the runs' spread or sampling noise (99%)."
    } else if comparison.knows_noise() {
        "~ marks a change within sampling noise (99%)."
    } else {
        "There are no sample counts to judge noise by."
    };
    format!("{unit}{noise}")
}

pub fn diff_cells(comparison: &Comparison, change: &Change) -> [String; 3] {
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
