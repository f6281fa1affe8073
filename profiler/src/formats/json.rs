//! The tables of `report` and `diff`, for programs. Names are as the profile has them.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::text::Waits;
use crate::profile::{
    Amount, Change, Comparison, DisplayFrame, GroupBy, Growth, LockRow, Measure, Party, Profile,
    Role, Verdict, View, ViewOptions, percent,
};

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let view = View::new(profile, options, options.query.by);
    let cell = |weight: u64| {
        let share = percent(weight, profile.total().weight);
        json!({"weight": figure(&profile.meta.measure, weight), "percent": share})
    };
    let waits = Waits::of(profile, options, &view, options.query.by);
    let sums = view.sums();
    let shown = sums.iter().take(options.query.limit.unwrap_or(usize::MAX));
    let rows = shown.map(|sum| {
        let frame = view.frame(sum.frame);
        let mut row = json!({
            "name": frame.name,
            "kind": kind(frame, options.query.by),
            "module": frame.module,
            "self": cell(sum.own.weight),
            "total": cell(sum.total.weight),
        });
        for (key, weights) in [("waits_here", &waits.here), ("sleeps_here", &waits.idle)] {
            if let weight @ 1.. = weights[sum.frame as usize] {
                row[key] = cell(weight);
            }
        }
        row
    });
    let rows: Vec<Value> = rows.collect();
    let mut report = about(profile);
    report["rows_left_out"] = (sums.len() - rows.len()).into();
    report["rows"] = rows.into();
    if profile.meta.measure == Measure::Locks {
        let locks = profile.locks(options);
        let shown = locks.iter().take(options.query.limit.unwrap_or(usize::MAX));
        report["locks_left_out"] = (locks.len() - shown.len()).into();
        report["locks"] = shown.map(|row| lock(row, profile)).collect();
    }
    writeln!(to, "{report:#}")
}

fn lock(row: &LockRow, profile: &Profile) -> Value {
    let Amount { samples, weight } = row.amount;
    let party = |party: &Party| {
        json!({
            "function": party.function,
            "threads": party.threads,
            "weight": party.weight,
            "percent": percent(party.weight, weight),
        })
    };
    json!({
        "process": row.process,
        "kind": row.kind,
        "name": row.name,
        "waits": (samples > 0).then_some(samples),
        "total": {"weight": weight, "percent": percent(weight, profile.total().weight)},
        "longest": row.longest,
        "waiters": row.waiters.iter().map(party).collect::<Value>(),
        "holders": row.holders.iter().map(party).collect::<Value>(),
    })
}

pub fn write_diff(
    comparison: &Comparison,
    verdict: Option<&Verdict>,
    options: &ViewOptions,
    to: &mut dyn Write,
) -> io::Result<()> {
    let cell = |change: &Change| {
        let [before, after] = [0, 1].map(|side| {
            let weight = figure(&comparison.sides[side].meta.measure, change.weights[side]);
            json!({"weight": weight, "percent": change.shares[side]})
        });
        json!({"before": before, "after": after, "within_noise": comparison.is_noise(change)})
    };
    let differences = comparison.by_function(options);
    let limit = options.query.limit.unwrap_or(usize::MAX);
    let rows = differences.iter().take(limit).map(|difference| {
        json!({
            "name": difference.frame.name,
            "kind": kind(&difference.frame, GroupBy::Name),
            "self": cell(&difference.own),
            "total": cell(&difference.total),
        })
    });
    let rows: Vec<Value> = rows.collect();
    let [before, after] = [0, 1].map(|side| {
        let mut about = about(&comparison.sides[side]);
        about["runs"] = comparison.run_counts()[side].into();
        about
    });
    let divisor = comparison.sides[0].meta.measure.divisor() as f64;
    let growth = |growth: &Growth| {
        json!({
            "name": (!growth.name.is_empty()).then_some(&growth.name),
            "before": growth.before / divisor,
            "after": growth.after / divisor,
            "growth_percent": growth.percent(),
            "noise_percent": growth.noise_percent(),
        })
    };
    let gate = verdict.map(|verdict| {
        json!({
            "limit_percent": verdict.limit,
            "failed": verdict.fails(),
            "unsure": verdict.is_unsure(),
            "total": growth(&verdict.total),
            "functions": verdict.functions.iter().map(growth).collect::<Vec<_>>(),
        })
    });
    let diff = json!({
        "before": before,
        "after": after,
        "absolute": comparison.absolute,
        "gate": gate,
        "rows_left_out": differences.len() - rows.len(),
        "rows": rows,
    });
    writeln!(to, "{diff:#}")
}

fn about(profile: &Profile) -> Value {
    let (meta, total) = (&profile.meta, profile.total());
    json!({
        "target": meta.target,
        "host": meta.host,
        "duration_ms": meta.duration.as_millis() as u64,
        "measure": meta.measure.name(),
        "unit": meta.measure.unit(),
        "nanoseconds_per_unit": meta.measure.nanoseconds(),
        "samples": total.samples,
        "weight": figure(&meta.measure, total.weight),
        "notes": profile.remarks(),
        "warnings": profile.summary.warnings(),
    })
}

fn figure(measure: &Measure, weight: u64) -> Value {
    match measure.divisor() {
        1 => weight.into(),
        divisor => (weight as f64 / divisor as f64).into(),
    }
}

fn kind(frame: &DisplayFrame, by: GroupBy) -> &'static str {
    match frame.role {
        _ if by == GroupBy::Module => "module",
        Role::Task => "task",
        Role::Kernel => "kernel",
        Role::Jit => "jit",
        Role::Marker => "marker",
        _ => "user",
    }
}
