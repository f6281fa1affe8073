//! `stat --interval`: a row, or a line of JSON, for what was counted in each interval.

use std::{
    io::{self, Write},
    time::Duration,
};

use super::report::{Report, figure};
use crate::{
    capture::counters::{Count, PARTS, Run, Topdown},
    formats::printable,
};

/// Enough for 99,999,999,999, so that the rows line up with no knowledge of those to come.
const LEAST_WIDTH: usize = 14;

pub struct Intervals<'a> {
    pub length: Duration,
    pub is_json: bool,
    pub target: &'a str,
    pub topdown: &'a [Topdown],
    /// The totals at the end of the last interval.
    pub last: Option<Run>,
}

struct Cell {
    heading: String,
    text: String,
}

impl Intervals<'_> {
    /// How long it is from `elapsed` to the end of its interval. A late row delays no later one.
    pub fn time_left(&self, elapsed: Duration) -> Duration {
        let into = elapsed.as_nanos() % self.length.as_nanos();
        self.length - Duration::from_nanos(into as u64)
    }

    /// Writes what has been added to the totals since the last call.
    pub fn write(&mut self, totals: &Run, to: &mut dyn Write) -> io::Result<()> {
        let last = self.last.replace(totals.clone());
        let run = [totals.since(last.as_ref())];
        if self.is_json {
            let mut json = Report::new(self.target.to_owned(), &run, self.topdown).json();
            json["time_ns"] = (totals.elapsed.as_nanos() as u64).into();
            writeln!(to, "{json}")?;
            return to.flush();
        }
        let mut cells = vec![Cell {
            heading: "Time (s)".into(),
            text: format!("{:.3}", totals.elapsed.as_secs_f64()),
        }];
        cells.extend(self.cells(&run[0].counts));
        let row = |part: fn(&Cell) -> &str| {
            let padded = cells.iter().enumerate().map(|(column, cell)| {
                let least = if column == 0 { 0 } else { LEAST_WIDTH };
                let width = cell.heading.chars().count().max(least);
                format!("{:>width$}", printable(part(cell)))
            });
            padded.collect::<Vec<_>>().join("  ")
        };
        if last.is_none() {
            writeln!(to, "{}", row(|cell| &cell.heading))?;
        }
        writeln!(to, "{}", row(|cell| &cell.text))?;
        to.flush()
    }

    /// Counters that did not open have no column. The totals at the end say why.
    fn cells(&self, counts: &[Count]) -> Vec<Cell> {
        let is_part = |count: &Count| {
            let mut parts = self.topdown.iter().flat_map(|topdown| &topdown.events);
            parts.any(|part| part.event.name == count.of.event.name)
        };
        let shown = (counts.iter()).filter(|count| count.words.is_ok() && !is_part(count));
        let cells = shown.map(|count| Cell {
            heading: count.of.label(),
            text: match count.reading() {
                Ok(reading) => {
                    let mark = if reading.counted < 1.0 { "~" } else { "" };
                    format!("{mark}{}", figure(&count.of, reading.value))
                }
                Err(missing) => missing.words().into(),
            },
        });
        let mut cells: Vec<Cell> = cells.collect();
        for topdown in self.topdown {
            let shares = topdown.shares(counts);
            cells.extend(PARTS.iter().enumerate().map(|(index, part)| Cell {
                heading: match self.topdown.len() {
                    1 => (*part).to_owned(),
                    _ => format!("{} {part}", topdown.pmu),
                },
                text: shares.map_or("not counted".into(), |shares| {
                    format!("{:.1}%", 100.0 * shares[index])
                }),
            }));
        }
        cells
    }
}
