//! What `--callers` and `-e` add to a function's row.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use profiler_common::calls::{Amounts, Sums};
use serde_json::{Map, Value, json};

use super::row::{Callee, Row};
use crate::{
    capture::{
        counters::Wanted,
        probes::{ByCaller, Caller},
    },
    formats::Table,
    profile::{file_name, grouped, time},
};

const UNKNOWN: &str = "[unknown]";

/// The events that follow the time in `Amounts`.
pub struct Events(pub Vec<Wanted>);

impl Events {
    pub fn labels(&self) -> Vec<String> {
        self.0.iter().map(Wanted::label).collect()
    }

    pub fn json(&self, amounts: Option<&Amounts>) -> Value {
        let entry =
            |(index, label): (usize, String)| (label, json!(amounts.map(|amounts| amounts[index])));
        (1..)
            .zip(self.labels())
            .map(entry)
            .collect::<Map<_, _>>()
            .into()
    }

    pub fn cells(&self, amounts: Option<&Amounts>) -> Vec<String> {
        let cell = |(index, wanted): (usize, &Wanted)| match amounts {
            None => "-".to_owned(),
            Some(amounts) if wanted.event.is_clock() => time(amounts[index] as f64),
            Some(amounts) => grouped(amounts[index]),
        };
        (1..).zip(&self.0).map(cell).collect()
    }
}

/// A function's calls from one caller.
pub struct Incoming {
    pub caller: Option<Caller>,
    pub sums: Sums,
}

impl Incoming {
    /// With the most time first. What the known callers leave of `whole` is from an unknown one.
    pub fn all(known: &ByCaller, whole: Sums) -> Vec<Self> {
        let (mut all, mut rest) = (Vec::new(), whole);
        for (caller, &sums) in known {
            rest.calls = rest.calls.saturating_sub(sums.calls);
            rest.measured = rest.measured.saturating_sub(sums.measured);
            for (rest, part) in rest.total.iter_mut().zip(sums.total) {
                *rest = rest.saturating_sub(part);
            }
            all.push(Self {
                caller: Some(caller.clone()),
                sums,
            });
        }
        if rest.calls > 0 {
            all.push(Self {
                caller: None,
                sums: rest,
            });
        }
        all.sort_by_key(|incoming| Reverse((incoming.sums.total[0], incoming.sums.calls)));
        all
    }

    pub fn name(&self) -> &str {
        self.caller.as_ref().map_or(UNKNOWN, |caller| &caller.name)
    }
}

pub fn total(sums: &Sums) -> Option<&Amounts> {
    (sums.measured > 0).then_some(&sums.total)
}

pub fn own(sums: &Sums) -> Option<&Amounts> {
    (sums.measured > 0).then_some(&sums.own)
}

pub fn time_cell(amounts: Option<&Amounts>) -> String {
    amounts.map_or("-".into(), |amounts| time(amounts[0] as f64))
}

pub fn add_to_json(row: &Row, events: &Events, json: &mut Value) {
    let Some(sums) = &row.sums else {
        return;
    };
    json["measured"] = sums.measured.into();
    json["events"] = events.json(total(sums));
    let Some(callers) = &row.callers else {
        return;
    };
    json["self_ns"] = own(sums).map(|own| own[0]).into();
    json["self_events"] = events.json(own(sums));
    let of_caller = |incoming: &Incoming| {
        let Incoming { caller, sums } = incoming;
        json!({
            "name": incoming.name(),
            "file": caller.as_ref().map(|caller| &caller.file),
            "address": caller.as_ref().map(|caller| caller.address),
            "calls": sums.calls,
            "measured": sums.measured,
            "total_ns": total(sums).map(|total| total[0]),
            "events": events.json(total(sums)),
        })
    };
    json["callers"] = callers.iter().map(of_caller).collect();
}

/// Each function, with its callers below it.
pub fn write_callers(rows: &[&Row], events: &Events, to: &mut dyn Write) -> io::Result<()> {
    let labels = events.labels();
    let figures: Vec<&str> = ["Calls", "Total"]
        .into_iter()
        .chain(labels.iter().map(String::as_str))
        .collect();
    let mut table = Table::new(&figures, &["Function, and its callers", "File"]);
    let mut add = |sums: &Sums, name: String, file: &str| {
        let first = [grouped(sums.calls), time_cell(total(sums))];
        table.row(
            first.into_iter().chain(events.cells(total(sums))),
            [name, file_name(file).to_owned()],
        );
    };
    let mut is_used = false;
    for row in rows {
        if let (Some(sums), Some(callers @ [_, ..]), Callee::Function { file, .. }) =
            (&row.sums, row.callers.as_deref(), &row.callee)
        {
            is_used = true;
            add(sums, row.name.clone(), file);
            for incoming in callers {
                let file = incoming.caller.as_ref().map_or("", |caller| &caller.file);
                add(&incoming.sums, format!("  from {}", incoming.name()), file);
            }
        }
    }
    if is_used { table.write(to) } else { Ok(()) }
}
