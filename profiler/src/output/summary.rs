//! The summary of a recording: a few lines for a person, and JSON for a program.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::profile::{Gap, Summary, grouped, share};

pub fn json(summary: &Summary) -> Value {
    let mut reasons: BTreeMap<&str, u64> = BTreeMap::new();
    let mut places: BTreeMap<&str, u64> = BTreeMap::new();
    for gap in &summary.truncations {
        *reasons.entry(&gap.reason).or_default() += gap.count;
        *places.entry(&gap.place).or_default() += gap.count;
    }
    let unnamed = summary.worst_unnamed();
    let unnamed =
        unnamed.map(|gap| json!({"in": gap.place, "frames": gap.count, "remedy": gap.remedy}));
    let failures = summary.server_failures.iter();
    let failures =
        failures.map(|gap| json!({"at": gap.place, "requests": gap.count, "cause": gap.remedy}));
    let unclassed =
        |gap: &Gap| json!({"in": gap.place, "reason": gap.reason, "microseconds": gap.count});
    let own = crate::sys::helper::own_usage();
    let mut json = json!({
        "samples": summary.samples,
        "lost": summary.lost(),
        "complete": summary.complete(),
        "truncated": summary.truncated(),
        "frames": summary.frames,
        "frames_named": summary.frames_named,
        "duration_ms": summary.duration.as_millis() as u64,
        "diagnostics": {
            "unwound_in_kernel": summary.samples.saturating_sub(summary.handed_over),
            "handed_over": summary.handed_over,
            "throttled": summary.throttled,
            "frames_without_details": summary.frames_lacking_debug_info,
            "merged_waits": summary.merged,
            "left_out_cpu_ms": summary.left_out_cpu.as_millis() as u64,
            "debuginfod_failures": failures.collect::<Vec<Value>>(),
            "own_cpu_ms": own.cpu.as_millis() as u64,
            "own_peak_kib": own.peak_kib,
            "lost": {
                "ring_full": summary.losses.ring_full,
                "too_many_threads": summary.losses.too_many_threads,
                "skipped": summary.losses.skipped,
                "periods_dropped": summary.dropped,
            },
            "scripts": {
                "samples": summary.script_samples,
                "incomplete": by_process(&summary.script_gaps),
                "unavailable": by_process(&summary.without_scripts),
            },
            "unclassed_waits": summary.unclassed_waits.iter().map(unclassed).collect::<Value>(),
            "truncated": reasons,
            "truncated_in": places,
            "unnamed": unnamed.collect::<Vec<Value>>(),
        },
    });
    if let Some(heap) = &summary.heap {
        json["heap"] = json!({
            "distance": heap.distance,
            "allocated_bytes": heap.allocated_bytes,
            "allocated_objects": heap.allocated_objects,
            "in_use_bytes": heap.saw_frees.then_some(heap.in_use_bytes),
            "peak_bytes": heap.saw_frees.then_some(heap.peak_bytes),
            "unprobed_ms": heap.unprobed_ms,
            "unseen": heap.unseen.iter().map(|gap| json!({"in": gap.place, "reason": gap.reason})).collect::<Value>(),
        });
    }
    json
}

fn by_process(gaps: &[Gap]) -> Vec<Value> {
    let entry = |gap: &Gap| json!({"in": gap.place, "reason": gap.reason, "samples": gap.count});
    gaps.iter().map(entry).collect()
}

/// `why_none` is what to say if there are no samples.
pub fn text(summary: &Summary, why_none: &str) -> String {
    let (samples, frames, lost) = (summary.samples, summary.frames, summary.lost());
    let seconds = summary.duration.as_secs_f64();
    let mut lines = vec![match samples {
        0 => format!("No samples in {seconds:.2} s. {why_none}"),
        _ => format!(
            "{} sample{} in {seconds:.2} s: {} whole stacks, {} of frames named, {} lost.",
            grouped(samples),
            if samples == 1 { "" } else { "s" },
            share(summary.complete(), samples),
            share(summary.frames_named, frames),
            if lost == 0 {
                "none".to_owned()
            } else {
                grouped(lost)
            },
        ),
    }];
    lines.extend(summary.heap.iter().flat_map(|heap| heap.totals()));
    lines.extend(summary.warnings());
    if !summary.kernel_walks {
        lines.push(
            "This kernel has no bpf_loop (Linux 5.17), so every stack was copied and walked in \
             user space, which costs more."
                .to_owned(),
        );
    }
    // Names come from the target.
    let lines = lines.iter().map(|line| crate::formats::printable(line));
    lines.collect::<Vec<_>>().join("\n  ")
}
