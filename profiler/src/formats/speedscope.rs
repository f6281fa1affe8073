//! speedscope's file format: one sampled profile, with a root for each process.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Number, json};

use super::printable;
use crate::profile::{FrameId, Grain, Profile, Shaping, View};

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

pub fn write(profile: &Profile, shaping: &Shaping, to: &mut dyn Write) -> io::Result<()> {
    let view = View::new(profile, shaping, Grain::Picture);
    let mut rows: Vec<_> = view.rows.iter().filter(|it| it.amount.weight > 0).collect();
    // The first view that speedscope shows keeps the file's order, and joins only neighbours.
    rows.sort_unstable_by_key(|it| view.frames_of(it));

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
    let name = shaping.title.clone().unwrap_or_else(|| profile.describe());
    let name = printable(&name);
    let frames = view
        .frames
        .iter()
        .map(|it| json!({ "name": printable(&it.label()) }));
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
            samples: rows.iter().map(|it| view.frames_of(it)).collect(),
            weights: rows.iter().map(|it| number(it.amount.weight)).collect(),
        }],
    };
    serde_json::to_writer(&mut *to, &file)?;
    writeln!(to)
}
