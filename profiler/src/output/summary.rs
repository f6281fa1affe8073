//! The summary of a recording: a few lines for a person, and JSON for a program.

use std::collections::BTreeMap;

use profiler_common::{records::MAX_THREADS, walk::WalkEnd};
use serde_json::{Value, json};

use crate::{
    profile::{grouped, percent},
    stacks::pipeline::Summary,
};

/// A key for JSON; and the cause and the remedy, to follow "N% of stacks stop in FILE: ".
fn reason(end: WalkEnd) -> (&'static str, &'static str) {
    match end {
        WalkEnd::NO_RULE => (
            "no_unwind_data",
            "it has no unwind data there, or switches stacks by hand. If it is your own code, \
             build it with -fasynchronous-unwind-tables.",
        ),
        WalkEnd::NO_FRAME_POINTER => (
            "no_frame_pointer",
            "it has no unwind data and keeps no frame pointer. For a JVM, pass \
             -XX:+PreserveFramePointer; else build with unwind tables or frame pointers.",
        ),
        WalkEnd::NOT_CODE | WalkEnd::BAD_FRAME | WalkEnd::UNREADABLE => (
            "bad_frame",
            "no valid caller follows. The stack is a coroutine's, or is corrupt, or is swapped out; \
             or the code keeps no frame pointer (for a JVM, pass -XX:+PreserveFramePointer).",
        ),
        WalkEnd::NO_FILE => (
            "no_file",
            "the file could not be read, so it gave no unwind data.",
        ),
        WalkEnd::TOO_DEEP => (
            "too_deep",
            "they are deeper than 2,048 frames. The leaf side is kept.",
        ),
        WalkEnd::THIRTY_TWO_BIT => ("32_bit", "32-bit stacks are not walked. Build for 64 bits."),
        WalkEnd::RING_FILLING => ("ring_filling", "the profiler fell behind. Try a lower -F."),
        WalkEnd::NOT_COPIED => (
            "stack_not_copied",
            "they go beyond what is copied of a stack while its tables load. A longer recording \
             has fewer.",
        ),
        WalkEnd::CODE_REPLACED => (
            "code_replaced",
            "it had just taken the place of other code. A longer recording has fewer.",
        ),
        WalkEnd::MAPPINGS_LOST => (
            "mappings_lost",
            "the profiler fell behind and missed what was mapped. Keep it from being paused.",
        ),
        WalkEnd::UNSAFE_KERNEL => (
            "unsafe_kernel",
            "this kernel can hang if a stack is read during a system call. Update to 6.1.36, \
             6.3.10 or later.",
        ),
        _ => (
            "unsupported_rule",
            "its unwind data there cannot be followed. Please report it.",
        ),
    }
}

pub fn json(summary: &Summary) -> Value {
    let mut reasons: BTreeMap<&str, u64> = BTreeMap::new();
    let mut places: BTreeMap<&str, u64> = BTreeMap::new();
    for ((end, place), samples) in &summary.truncations {
        *reasons.entry(reason(*end).0).or_default() += samples;
        *places.entry(place).or_default() += samples;
    }
    let unnamed = summary.unnamed.iter();
    let unnamed = unnamed.map(
        |unnamed| json!({"in": unnamed.place, "frames": unnamed.frames, "remedy": unnamed.remedy}),
    );
    let own = crate::sys::helper::own_usage();
    json!({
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
            "own_cpu_ms": own.cpu.as_millis() as u64,
            "own_peak_kib": own.peak_kib,
            "lost": {
                "ring_full": summary.losses.ring_full,
                "too_many_threads": summary.losses.too_many_threads,
                "periods_dropped": summary.dropped,
            },
            "truncated": reasons,
            "truncated_in": places,
            "unnamed": unnamed.collect::<Vec<Value>>(),
        },
    })
}

/// Never rounds to all or none what is not.
fn share(part: u64, whole: u64) -> String {
    match part {
        0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        _ => format!("{:.1}%", percent(part, whole).clamp(0.1, 99.9)),
    }
}

/// `why_none` is what to say if there are no samples.
pub fn text(summary: &Summary, why_none: &str) -> String {
    let (
        &Summary {
            samples,
            frames,
            losses,
            ..
        },
        lost,
    ) = (summary, summary.lost());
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
    if losses.ring_full > 0 {
        lines.push(format!(
            "{} of samples were lost: the profiler fell behind, or was paused. Try a lower -F.",
            share(losses.ring_full, samples + lost)
        ));
    }
    if losses.too_many_threads > 0 {
        lines.push(format!(
            "{} of waits were lost: only {} threads can be followed. Choose fewer processes.",
            share(losses.too_many_threads, samples + lost),
            grouped(MAX_THREADS.into())
        ));
    }
    if summary.merged * 200 > samples {
        lines.push(format!(
            "Threads switched very often, so {} of waits were added up in the kernel. Their times \
             and user stacks are exact, and their kernel frames are sampled.",
            share(summary.merged, samples)
        ));
    }
    if summary.throttled > 0 {
        lines.push(format!(
            "The kernel throttled sampling {} times, at kernel.perf_event_max_sample_rate, so \
             samples are missing. Use a lower -F or a higher -c.",
            grouped(summary.throttled)
        ));
    }
    let mut truncations: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for ((end, place), samples) in &summary.truncations {
        *truncations.entry((place, reason(*end).1)).or_default() += samples;
    }
    let mut truncations: Vec<_> = truncations.into_iter().collect();
    truncations.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    for ((place, why), count) in truncations
        .into_iter()
        .take(2)
        .filter(|(_, count)| count * 200 >= samples)
    {
        lines.push(format!(
            "{} of stacks stop in {place}: {why}",
            share(count, samples)
        ));
    }
    for unnamed in &summary.unnamed {
        lines.push(format!(
            "{} of frames are unnamed, in {}. {}",
            share(unnamed.frames, frames),
            unnamed.place,
            unnamed.remedy
        ));
    }
    if summary.frames_lacking_debug_info > 0 {
        lines.push(format!(
            "{} of frames lack their lines and inlined calls: debug information was too slow to \
             read. A longer recording leaves more time for it.",
            share(summary.frames_lacking_debug_info, frames)
        ));
    }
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
