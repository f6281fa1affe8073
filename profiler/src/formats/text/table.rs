//! Columns of text, lined up.

use std::io::{self, Write};

use crate::{formats::printable, profile::grouped};

/// Figures, set to the right, and then names, set to the left. An empty column is left out.
pub struct Table {
    figures: usize,
    /// The headings are first.
    rows: Vec<Vec<String>>,
    left_out: usize,
}

impl Table {
    pub fn new(figures: &[&str], names: &[&str]) -> Self {
        let headings = figures
            .iter()
            .chain(names)
            .map(|&heading| heading.to_owned());
        Self {
            figures: figures.len(),
            rows: vec![headings.collect()],
            left_out: 0,
        }
    }

    /// The items to make rows of. The table ends by saying how many more there were.
    pub fn first<'a, T>(&mut self, items: &'a [T], limit: Option<usize>) -> &'a [T] {
        let shown = limit.map_or(items.len(), |limit| limit.min(items.len()));
        self.left_out = items.len() - shown;
        &items[..shown]
    }

    pub fn row(
        &mut self,
        figures: impl IntoIterator<Item = String>,
        names: impl IntoIterator<Item = String>,
    ) {
        let names = names.into_iter().map(|name| printable(&name).into_owned());
        self.rows.push(figures.into_iter().chain(names).collect());
    }

    /// Starts with a blank line.
    pub fn write(&self, to: &mut dyn Write) -> io::Result<()> {
        let width = |column: usize| {
            let widths = self.rows.iter().map(|row| row[column].chars().count());
            let used = widths.clone().skip(1).any(|width| width > 0);
            widths.max().filter(|_| used)
        };
        let widths: Vec<Option<usize>> = (0..self.rows[0].len()).map(width).collect();
        if self.rows.len() == 1 {
            return writeln!(to, "\nNone.");
        }
        writeln!(to)?;
        for row in &self.rows {
            let cell = |(column, cell): (usize, &String)| {
                let padding = match column + 1 == row.len() {
                    true => widths[column].map(|_| String::new())?,
                    false => " ".repeat(widths[column]? - cell.chars().count()),
                };
                Some(if column < self.figures {
                    padding + cell
                } else {
                    cell.clone() + &padding
                })
            };
            let cells: Vec<String> = row.iter().enumerate().filter_map(cell).collect();
            writeln!(to, "{}", cells.join("  ").trim_end())?;
        }
        match self.left_out {
            0 => Ok(()),
            more => writeln!(to, "... and {} more", grouped(more as u64)),
        }
    }
}
