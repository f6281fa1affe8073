//! Columns of text, lined up.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::{formats::printable, profile::grouped};

/// Figures, set to the right, and then names, set to the left. An empty column is left out.
pub struct Table {
    /// How many of the columns hold figures.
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

    /// Writes a blank line, and then the table.
    pub fn write(&self, to: &mut dyn Write) -> io::Result<()> {
        let width = |column: usize| {
            let widths = self.rows.iter().map(|row| row[column].width());
            let used = widths.clone().skip(1).any(|width| width > 0);
            if used { widths.max() } else { None }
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
                    false => " ".repeat(widths[column]? - cell.width()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_line_up() {
        let mut table = Table::new(&[], &["Name", "File"]);
        for name in ["日本語", "e\u{301}"] {
            table.row([], [name.to_owned(), "a".to_owned()]);
        }
        let mut text = Vec::new();
        table.write(&mut text).unwrap();
        let expected = "\nName    File\n日本語  a\ne\u{301}       a\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
