//! Finding where an interval's stacks stop and which of its frames lack names, and why.

use std::{cmp::Reverse, collections::BTreeMap};

use profiler_common::walk::WalkEnd;

use super::aggregator::Stacks;
use crate::{
    profile::{Gap, Summary, added_up},
    stacks::symbols::{self, CodeAddress, Symbolized, UnresolvedReason},
};

/// The file, or the kind of code, that a frame is in.
fn place(frame: Option<&CodeAddress>) -> &str {
    match frame {
        Some(CodeAddress::File { binary, .. }) => binary.name(),
        Some(CodeAddress::Kernel(_)) => "the kernel",
        Some(CodeAddress::Jit { .. }) => "generated code",
        None => "unknown code",
    }
}

/// Counts frames and truncations, given each stack's samples. Returns each frame's samples.
pub fn count_stacks(
    summary: &mut Summary,
    stacks: &Stacks,
    samples: &[u64],
    frames: &[CodeAddress],
) -> Vec<u64> {
    let mut uses = vec![0; frames.len()];
    let mut truncations: BTreeMap<(WalkEnd, &str), u64> = BTreeMap::new();
    for (stack, &samples) in stacks.iter().zip(samples) {
        for frame_index in stack.frames {
            summary.frames += samples;
            if let Some(uses) = uses.get_mut(frame_index.0 as usize) {
                *uses += samples;
            }
        }
        if !stack.end.is_complete() && samples > 0 {
            let outermost = stack
                .frames
                .last()
                .and_then(|index| frames.get(index.0 as usize));
            let end = match outermost {
                Some(CodeAddress::File { binary, .. })
                    if stack.end == WalkEnd::NO_RULE && binary.segments().is_empty() =>
                {
                    WalkEnd::NO_FILE
                }
                _ => stack.end,
            };
            *truncations.entry((end, place(outermost))).or_default() += samples;
        }
    }
    let gaps = truncations
        .into_iter()
        .map(|((end, place), count)| truncation(end, place, count));
    summary.truncations = added_up(gaps);
    uses
}

/// Frames with no name, in one place and for one reason.
struct Unnamed<'a> {
    example: &'a CodeAddress,
    reason: UnresolvedReason,
    count: u64,
}

/// Counts the named frames, and finds remedies for the places with the most unnamed ones.
pub fn count_names(
    summary: &mut Summary,
    frames: &[CodeAddress],
    names: &[Symbolized],
    uses: &[u64],
) {
    let mut unnamed = BTreeMap::new();
    for ((example, named), &uses) in frames.iter().zip(names).zip(uses) {
        summary.frames_lacking_debug_info += if named.lacks_debug_info { uses } else { 0 };
        match named.missing {
            Some(reason) if named.lines.is_empty() => {
                let entry = unnamed.entry((place(Some(example)), reason));
                entry
                    .or_insert(Unnamed {
                        example,
                        reason,
                        count: 0,
                    })
                    .count += uses;
            }
            _ => summary.frames_named += uses,
        }
    }
    let mut unnamed: Vec<Unnamed> = unnamed.into_values().collect();
    unnamed.sort_by_key(|group| Reverse(group.count));
    // Finding a remedy can mean a look through the package lists.
    let worst = unnamed.into_iter().take(3).filter(|group| {
        group.count * 200 >= summary.frames || group.reason == UnresolvedReason::KernelHidden
    });
    let gaps = worst.map(|group| Gap {
        place: place(Some(group.example)).to_owned(),
        reason: String::new(),
        remedy: symbols::remedy(group.example, group.reason),
        count: group.count,
    });
    summary.unnamed = gaps.collect();
}

/// Says why stacks ended so. The remedy is worded to follow "N% of stacks stop in FILE: ".
fn truncation(end: WalkEnd, place: &str, count: u64) -> Gap {
    let (reason, remedy) = match end {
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
    };
    Gap {
        place: place.into(),
        reason: reason.into(),
        remedy: remedy.into(),
        count,
    }
}
