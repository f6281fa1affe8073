//! What `calls` prints.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use serde_json::{Value, json};

use super::row::{Bucket, Callee, Row};
use crate::{
    capture::probes::{Cost, Counted},
    formats::{Table, printable},
    profile::{file_name, grouped, percent, time},
};

/// With up to this many rows, there is room for their histograms, and for those never called.
const FEW: usize = 3;
const MAX_NAMED_IN_A_NOTE: usize = 5;
const LONGEST_BAR: u64 = 40;

pub struct Report {
    target: String,
    elapsed: Duration,
    /// The warnings go only into JSON: a person saw them before the counting began.
    warnings: Vec<String>,
    skipped: u64,
    /// What to say of that, if it is not zero.
    loss: Option<String>,
    functions: Option<Section>,
    syscalls: Option<Section>,
}

struct Section {
    /// The rows, sorted with the most time first.
    rows: Vec<Row>,
    cost: Option<Cost>,
}

impl Report {
    pub fn new(target: String, warnings: Vec<String>, counted: Counted) -> Self {
        let functions: Vec<Row> = counted.functions.iter().map(Row::of_function).collect();
        let syscalls = counted.syscalls.iter().map(Row::of_syscall).collect();
        Self {
            target,
            elapsed: counted.elapsed,
            warnings,
            skipped: counted.skipped,
            loss: (counted.skipped > 0).then(|| describe_loss(&counted)),
            functions: (!functions.is_empty())
                .then(|| Section::new(functions, counted.function_cost)),
            syscalls: counted
                .syscall_cost
                .map(|cost| Section::new(syscalls, Some(cost))),
        }
    }

    pub fn json(&self) -> Value {
        let mut json =
            json!({ "target": self.target, "elapsed_ns": self.elapsed.as_nanos() as u64 });
        json["warnings"] = self.warnings.iter().chain(&self.loss).cloned().collect();
        json["skipped"] = self.skipped.into();
        for (key, section) in [("functions", &self.functions), ("syscalls", &self.syscalls)] {
            if let Some(section) = section {
                json[key] = section.rows.iter().map(Row::json).collect();
                json["probe_cost"][key] = json!(section.cost);
            }
        }
        json
    }

    pub fn write_text(&self, all_histograms: bool, to: &mut dyn Write) -> io::Result<()> {
        let elapsed = time(self.elapsed.as_nanos() as f64);
        writeln!(to, "Calls by {}, in {elapsed}", printable(&self.target))?;
        let sections = [
            (&self.functions, ["Function", "File"]),
            (&self.syscalls, ["System call", "Commonest errors"]),
        ];
        for (section, headings) in sections {
            if let Some(section) = section {
                section.write(headings, all_histograms, to)?;
            }
        }
        self.loss.iter().try_for_each(|loss| writeln!(to, "{loss}"))
    }
}

fn describe_loss(counted: &Counted) -> String {
    let remedy = match counted.lacked_tracefs {
        true => "Run this with sudo: it can then use tracepoints that are not preempted",
        false => "Count again, if possible with no other eBPF tool running",
    };
    format!(
        "Lost: the kernel skipped {} events, of the targets or of other processes, so these counts \
         may be too low. {remedy}.",
        grouped(counted.skipped)
    )
}

impl Section {
    fn new(mut rows: Vec<Row>, cost: Option<Cost>) -> Self {
        rows.sort_by_key(|row| Reverse((row.stats.nanoseconds, row.stats.calls)));
        Self { rows, cost }
    }

    fn write(
        &self,
        headings: [&str; 2],
        all_histograms: bool,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        let counted = self.rows.iter().filter(|row| row.is_counted());
        let (shown, uncalled): (Vec<&Row>, Vec<&Row>) =
            counted.partition(|row| row.stats.calls > 0 || self.rows.len() <= FEW);
        table(&shown, headings).write(to)?;
        if !uncalled.is_empty() {
            writeln!(
                to,
                "Probed, and never called: {}",
                some_names(uncalled.iter().map(|row| row.name.clone()))
            )?;
        }
        for row in shown
            .iter()
            .filter(|row| row.timed() > 0 && (all_histograms || shown.len() <= FEW))
        {
            write_histogram(row, to)?;
        }
        writeln!(to)?;
        self.write_reasons(to)?;
        let Some(cost) = self.cost else {
            return Ok(());
        };
        let [per_call, empty] =
            [cost.per_call_ns, cost.empty_call_ns].map(|nanoseconds| time(nanoseconds as f64));
        let calls: u64 = shown.iter().map(|row| row.stats.calls).sum();
        let in_all = time(calls as f64 * cost.per_call_ns as f64);
        writeln!(
            to,
            "Probing adds about {per_call} to a call, {in_all} in all. A call that does nothing is timed at {empty}."
        )
    }

    fn write_reasons(&self, to: &mut dyn Write) -> io::Result<()> {
        let mut by_reason: BTreeMap<(bool, &str), Vec<&Row>> = BTreeMap::new();
        for row in &self.rows {
            if let Some(why) = row.why {
                by_reason
                    .entry((row.is_counted(), why))
                    .or_default()
                    .push(row);
            }
        }
        for ((is_counted, why), rows) in by_reason {
            let name = |row: &&Row| match is_counted {
                true => format!(
                    "{} ({} of {})",
                    row.name,
                    grouped(row.stats.calls - row.timed()),
                    grouped(row.stats.calls)
                ),
                false => row.name.clone(),
            };
            let what = if is_counted { "timed" } else { "counted" };
            writeln!(
                to,
                "Not {what}: {}: {why}.",
                some_names(rows.iter().map(name))
            )?;
        }
        Ok(())
    }
}

fn some_names(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(MAX_NAMED_IN_A_NOTE);
    let first = names
        .take(MAX_NAMED_IN_A_NOTE)
        .collect::<Vec<_>>()
        .join(", ");
    match more {
        0 => printable(&first).into_owned(),
        _ => format!("{} and {} more", printable(&first), grouped(more as u64)),
    }
}

fn table(rows: &[&Row], headings: [&str; 2]) -> Table {
    let mut namesakes: BTreeMap<&str, usize> = BTreeMap::new();
    rows.iter()
        .for_each(|row| *namesakes.entry(&row.name).or_default() += 1);
    let mut table = Table::new(&["Calls", "Errors", "Total", "Mean", "Longest"], &headings);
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
        table.row(
            [grouped(row.stats.calls), failed].into_iter().chain(times),
            [row.name.clone(), remark],
        );
    }
    table
}

fn write_histogram(row: &Row, to: &mut dyn Write) -> io::Result<()> {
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
