//! The table of functions or system calls, and a row's histogram.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::{
    row::{Bucket, Callee, Row},
    sums::{self, Events},
};
use crate::{
    formats::{Table, printable},
    profile::{file_name, grouped, percent, time},
};

const LONGEST_BAR: u64 = 40;

pub fn table(rows: &[&Row], headings: [&str; 2], events: &Events) -> Table {
    let mut namesakes: BTreeMap<&str, usize> = BTreeMap::new();
    rows.iter()
        .for_each(|row| *namesakes.entry(&row.name).or_default() += 1);
    let labels = events.labels();
    let mut figures = vec!["Calls", "Errors", "Total", "Mean", "Longest", "Self"];
    figures.extend(labels.iter().map(String::as_str));
    let mut table = Table::new(&figures, &headings);
    for row in rows {
        let (failed, mut remark) = match &row.callee {
            // Overloads, instances of a generic function, and copies that the compiler made.
            Callee::Function { file, address, .. } if namesakes[&*row.name] > 1 => {
                (0, format!("{}+{address:#x}", file_name(file)))
            }
            Callee::Function { file, .. } => (0, file_name(file).to_owned()),
            Callee::Syscall(errors) => {
                let commonest = errors
                    .iter()
                    .take(3)
                    .map(|error| format!("{} {}", error.name, grouped(error.count)));
                (
                    errors.iter().map(|error| error.count).sum(),
                    commonest.collect::<Vec<_>>().join(", "),
                )
            }
        };
        if (1..row.stats.calls).contains(&row.timed()) {
            remark += &format!(" ({} timed)", grouped(row.timed()));
        }
        let remark = remark.trim_start().to_owned();
        let times = [
            row.stats.nanoseconds,
            row.mean().unwrap_or(0),
            row.stats.longest,
        ];
        let times = times.map(|nanoseconds| {
            if row.timed() > 0 {
                time(nanoseconds as f64)
            } else {
                "-".into()
            }
        });
        let failed = if failed > 0 {
            grouped(failed)
        } else {
            String::new()
        };
        let own = match (&row.sums, &row.callers) {
            (Some(sums), Some(_)) => sums::time_cell(sums::own(sums)),
            _ => String::new(),
        };
        let counts = events.cells(row.sums.as_ref().and_then(sums::total));
        table.row(
            [grouped(row.stats.calls), failed]
                .into_iter()
                .chain(times)
                .chain([own])
                .chain(counts),
            [row.name.clone(), remark],
        );
    }
    table
}

pub fn write_histogram(row: &Row, to: &mut dyn Write) -> io::Result<()> {
    let histogram = row.histogram();
    let most = histogram
        .iter()
        .map(|bucket| bucket.calls)
        .max()
        .unwrap_or(1);
    let mut table = Table::new(&["At least", "Calls", "Share"], &[&printable(&row.name)]);
    for Bucket { from_ns, calls } in histogram {
        let share = format!("{:.1}%", percent(calls, row.timed()));
        let bar = "#".repeat((calls * LONGEST_BAR).div_ceil(most) as usize);
        table.row([time(from_ns as f64), grouped(calls), share], [bar]);
    }
    table.write(to)
}
