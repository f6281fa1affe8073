//! Measuring several things in turn, and printing the medians as a Markdown table.

use anyhow::Result;

use super::Bench;

/// A heading, and how many decimals to show.
pub type Column<'a> = (&'a str, usize);

impl Bench {
    /// Takes one run of each row before the next of any, so that noise falls on all alike.
    /// `measure` gives `NAN` for what does not apply. Returns the medians.
    pub(super) fn table<T, const N: usize>(
        &self,
        title: &str,
        columns: [Column; N],
        rows: &[(&str, T)],
        mut measure: impl FnMut(&T) -> Result<[f64; N]>,
    ) -> Result<Vec<[f64; N]>> {
        let mut runs: Vec<Vec<[f64; N]>> = vec![Vec::new(); rows.len()];
        for _ in 0..self.runs {
            for ((_, row), runs) in rows.iter().zip(&mut runs) {
                runs.push(measure(row)?);
            }
        }
        let median = |runs: &[[f64; N]], column: usize| {
            let mut values: Vec<f64> = runs.iter().map(|run| run[column]).collect();
            values.retain(|value| !value.is_nan());
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
        };
        let medians: Vec<[f64; N]> = runs
            .iter()
            .map(|runs| std::array::from_fn(|column| median(runs, column)))
            .collect();

        println!(
            "\n| {title} | {} |",
            columns.map(|(heading, _)| heading).join(" | ")
        );
        println!("|---|{}", "--:|".repeat(N));
        for ((name, _), values) in rows.iter().zip(&medians) {
            let cell = |(value, (_, decimals)): (&f64, Column)| match value.is_nan() {
                true => String::new(),
                false => format!("{value:.decimals$}"),
            };
            let cells: Vec<String> = values.iter().zip(columns).map(cell).collect();
            println!("| {name} | {} |", cells.join(" | "));
        }
        Ok(medians)
    }
}

pub fn ratio(what: &str, ours: f64, theirs: f64) {
    println!("{what}: {:.2}×", ours / theirs);
}
