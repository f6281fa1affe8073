//! What a page says of a recording in words: what it is of, and how far it can be trusted.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::{
    formats::printable,
    profile::{Gap, Measure, Profile, grouped, share, time},
};

pub fn side(profile: &Profile, measures: &[&Measure]) -> Value {
    let (meta, summary) = (&profile.meta, &profile.summary);
    let safe = |texts: Vec<String>| -> Vec<String> {
        texts.iter().map(|text| printable(text).into()).collect()
    };
    let start = meta
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    json!({
        "target": printable(&meta.target),
        "host": printable(&meta.host),
        "start": start.map(|start| start.as_secs_f64() * 1000.0),
        "duration": (!meta.duration.is_zero()).then(|| time(meta.duration.as_nanos() as f64)),
        "amount": printable(&meta.measure.describe(profile.total())),
        "measures": measures.iter().copied().map(measure).collect::<Vec<_>>(),
        "caveats": safe(summary.caveats()),
        "notes": safe(profile.notes.clone()),
        "warnings": safe(summary.warnings()),
        "counts": counts(profile),
        "truncations": gaps(&summary.truncations, summary.samples),
        "unnamed": gaps(&summary.unnamed, summary.frames),
        "heap": summary.heap.as_ref().map(|heap| {
            json!({ "distance": heap.distance, "variancePerObject": heap.variance_per_object })
        }),
        "live": summary.heap.as_ref().and_then(|heap| heap.live.as_ref()),
        "whyEmpty": (profile.total().weight == 0).then(|| why_empty(profile)),
    })
}

fn measure(measure: &Measure) -> Value {
    json!({
        "name": printable(measure.name()),
        "unit": printable(measure.unit()),
        "nanoseconds": measure.nanoseconds(),
        "divisor": measure.divisor(),
        "isSampled": !measure.is_only_waits(),
        "hasWaits": measure.has_waits(),
        "hasAllWaits": measure.has_waits() && *measure != Measure::Locks,
    })
}

/// Pairs of a label and a figure. A profile from another tool has none.
fn counts(profile: &Profile) -> Vec<[String; 2]> {
    let summary = &profile.summary;
    let seen = summary.samples.saturating_add(summary.lost());
    if seen == 0 {
        return Vec::new();
    }
    let count = |(label, part, whole): (&str, u64, u64)| {
        let figure = format!("{} ({})", grouped(part), share(part, whole));
        [label.to_owned(), figure]
    };
    let counts = [
        ("Whole stacks", summary.complete(), summary.samples),
        ("Truncated stacks", summary.truncated(), summary.samples),
        ("Lost samples", summary.lost(), seen),
        ("Named frames", summary.frames_named, summary.frames),
    ];
    counts.map(count).into()
}

fn gaps(gaps: &[Gap], whole: u64) -> Vec<Value> {
    let gap = |gap: &Gap| {
        json!({
            "share": share(gap.count, whole),
            "place": printable(&gap.place),
            "remedy": printable(&gap.remedy),
        })
    };
    gaps.iter().map(gap).collect()
}

fn why_empty(profile: &Profile) -> &'static str {
    let summary = &profile.summary;
    match &profile.meta.measure {
        _ if summary.samples == 0 && summary.heap.is_some() => {
            "No sampled block was allocated, or under --leaks left unfreed. -c 1 counts every block."
        }
        _ if summary.samples > 0 || !profile.notes.is_empty() => {
            "Nothing was left by the filters or the range that this page was written with."
        }
        _ if summary.lost() > 0 => "Every sample was lost. Record again with a lower -F.",
        _ if profile.meta.host.is_empty() => "The file that this page was made from has none.",
        _ if summary.duration.as_millis() < 50 => {
            "The recording was too short, or its target ended at once. Record for longer."
        }
        Measure::OffCpu => "The target never left the CPU.",
        Measure::Locks => "No thread slept on a lock of a kind that is known.",
        Measure::Events { .. } => {
            "The event did not occur in the target, or too rarely. Give a low -c, or count it with \
             `profiler stat -e`."
        }
        _ => {
            "The target was idle, or no process matched it. Give it work, or see where it waits \
             with --off-cpu."
        }
    }
}
