//! What `calls` prints.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use profiler_common::calls::Amounts;
use serde_json::{Value, json};

use super::{
    callgrind,
    lines::Lines,
    row::Row,
    sums::{self, Events},
    tables::{table, write_histogram},
};
use crate::{
    capture::probes::{Cost, Counted, Settings},
    formats::printable,
    profile::{grouped, time},
};

/// With up to this many rows, there is room for their histograms, and for those never called.
const FEW: usize = 3;
const MAX_NAMED_IN_A_NOTE: usize = 5;

pub struct Report {
    target: String,
    elapsed: Duration,
    /// The warnings go only into JSON: a person saw them before the counting began.
    warnings: Vec<String>,
    skipped: u64,
    /// What to say of calls that are missing, below the tables.
    losses: Vec<String>,
    stopped_early: bool,
    functions: Option<Section>,
    syscalls: Option<Section>,
    pub lines: Option<Lines>,
}

struct Section {
    /// The rows, sorted with the most time first.
    rows: Vec<Row>,
    cost: Option<Cost>,
    events: Events,
    /// The events that are counted in a call that does nothing.
    empty_call: Option<Amounts>,
}

impl Report {
    /// `stopped` says why counting ended early, if it did.
    pub fn new(
        target: String,
        warnings: Vec<String>,
        stopped: Option<String>,
        settings: &Settings,
        counted: Counted,
    ) -> Self {
        let functions: Vec<Row> = counted.functions.iter().map(Row::of_function).collect();
        let syscalls = counted.syscalls.iter().map(Row::of_syscall).collect();
        let (costs, stopped_early) = (counted.costs, stopped.is_some());
        let skipping = (counted.skipped > 0).then(|| describe_loss(&counted));
        Self {
            target,
            elapsed: counted.elapsed,
            warnings,
            skipped: counted.skipped,
            losses: [stopped, describe_unmeasured(&functions), skipping]
                .into_iter()
                .flatten()
                .collect(),
            stopped_early,
            functions: (!functions.is_empty()).then(|| Section {
                events: Events(settings.events.clone()),
                empty_call: costs.empty_call,
                ..Section::new(functions, costs.function)
            }),
            syscalls: costs.syscall.map(|cost| Section::new(syscalls, Some(cost))),
            lines: counted.lines.map(|counted| Lines {
                counted,
                cost_ns: costs.line_ns,
            }),
        }
    }

    pub fn json(&self) -> Value {
        let mut json =
            json!({ "target": self.target, "elapsed_ns": self.elapsed.as_nanos() as u64 });
        json["warnings"] = self.warnings.iter().chain(&self.losses).cloned().collect();
        json["skipped"] = self.skipped.into();
        json["stopped_early"] = self.stopped_early.into();
        for (key, section) in [("functions", &self.functions), ("syscalls", &self.syscalls)] {
            let Some(Section {
                rows,
                cost,
                events,
                empty_call,
            }) = section
            else {
                continue;
            };
            let of_row = |row: &Row| {
                let mut json = row.json();
                sums::add_to_json(row, events, &mut json);
                json
            };
            json[key] = rows.iter().map(of_row).collect();
            json["probe_cost"][key] = json!(cost);
            if !events.0.is_empty() {
                json["probe_cost"][key]["empty_call_events"] = events.json(empty_call.as_ref());
            }
        }
        if let Some(lines) = &self.lines {
            lines.add_to_json(&mut json);
        }
        json
    }

    pub fn write_callgrind(&self, to: &mut dyn Write) -> io::Result<()> {
        let warnings: Vec<&String> = self.warnings.iter().chain(&self.losses).collect();
        let mut sections = self.functions.iter();
        sections.try_for_each(|section| {
            callgrind::write(&self.target, &warnings, &section.rows, &section.events, to)
        })
    }

    pub fn write_text(
        &self,
        all_histograms: bool,
        source_dirs: &[PathBuf],
        to: &mut dyn Write,
    ) -> io::Result<()> {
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
        if let Some(lines) = &self.lines {
            lines.write_text(source_dirs, to)?;
        }
        self.losses
            .iter()
            .try_for_each(|loss| writeln!(to, "{loss}"))
    }
}

fn describe_unmeasured(rows: &[Row]) -> Option<String> {
    let unmeasured = |row: &Row| Some(row.timed().saturating_sub(row.sums?.measured));
    let count: u64 = rows.iter().filter_map(unmeasured).sum();
    (count > 0).then(|| {
        format!(
            "Lost: {} timed calls are in no count of events, self time or time by caller. The \
             kernel did not report a context switch, another tool had the counters, or too many \
             calls were open at once.",
            grouped(count)
        )
    })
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
        Self {
            rows,
            cost,
            events: Events(Vec::new()),
            empty_call: None,
        }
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
        table(&shown, headings, &self.events).write(to)?;
        if !uncalled.is_empty() {
            writeln!(
                to,
                "Probed, and never called: {}",
                some_names(uncalled.iter().map(|row| row.name.clone()))
            )?;
        }
        sums::write_callers(&shown, &self.events, to)?;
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
        )?;
        let cells = self.events.cells(self.empty_call.as_ref());
        let counts: Vec<String> = cells
            .iter()
            .zip(self.events.labels())
            .map(|(count, label)| format!("{count} {label}"))
            .collect();
        match counts.is_empty() {
            true => Ok(()),
            false => writeln!(to, "Such a call counts {}.", counts.join(", ")),
        }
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

pub fn some_names(names: impl ExactSizeIterator<Item = String>) -> String {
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
