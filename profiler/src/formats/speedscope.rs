//! speedscope's file format: one sampled profile, with a root for each process.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Number, json};

use super::printable;
use crate::profile::{FrameId, GroupBy, Profile, View, ViewOptions};

#[derive(Serialize)]
struct File<'a> {
    #[serde(flatten)]
    about: serde_json::Value,
    profiles: [Sampled<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", tag = "type", rename = "sampled")]
struct Sampled<'a> {
    name: &'a str,
    unit: &'a str,
    start_value: u8,
    end_value: Number,
    samples: Vec<&'a [FrameId]>,
    weights: Vec<Number>,
}

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let view = View::new(profile, options, GroupBy::Picture);
    let mut rows: Vec<_> = view
        .rows
        .iter()
        .filter(|row| row.amount.weight > 0)
        .collect();
    // The first view that speedscope shows keeps the file's order, and joins only neighbours.
    rows.sort_unstable_by_key(|row| view.frames_of(row));

    let measure = &profile.meta.measure;
    let (unit, factor) = match (measure.nanoseconds(), measure.unit()) {
        (Some(1000), _) => ("microseconds", 1),
        (Some(each), _) => ("nanoseconds", each),
        (None, "bytes") => ("bytes", 1),
        (None, _) => ("none", 1),
    };
    let number = |weight: u64| match (weight.checked_mul(factor), measure.divisor()) {
        (Some(whole), 1) => whole.into(),
        (_, divisor) => {
            Number::from_f64(weight as f64 * factor as f64 / divisor as f64).unwrap_or(0.into())
        }
    };
    let name = profile.titled(options.title.as_ref());
    let name = printable(&name);
    let frames = view
        .frames
        .iter()
        .map(|frame| json!({ "name": printable(&frame.label()) }));
    let file = File {
        about: json!({
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "exporter": concat!("profiler@", env!("CARGO_PKG_VERSION")),
            "name": name,
            "shared": { "frames": frames.collect::<Vec<_>>() },
        }),
        profiles: [Sampled {
            name: &name,
            unit,
            start_value: 0,
            end_value: number(profile.total().weight),
            samples: rows.iter().map(|row| view.frames_of(row)).collect(),
            weights: rows.iter().map(|row| number(row.amount.weight)).collect(),
        }],
    };
    serde_json::to_writer(&mut *to, &file)?;
    writeln!(to)
}
