//! Finding where an interval's stacks stop and which of its frames lack names, and why.

use std::{cmp::Reverse, collections::BTreeMap};

use profiler_common::{script::ScriptEnd, walk::WalkEnd};

use super::{
    aggregator::Stacks,
    truncation::{self, Code},
};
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
        Some(CodeAddress::Named(_)) => "generated code",
        Some(CodeAddress::ScriptGap(_)) | None => "unknown code",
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
    let mut truncations: BTreeMap<(WalkEnd, Code, &str), u64> = BTreeMap::new();
    for (stack, &samples) in stacks.iter().zip(samples) {
        for frame_index in stack.frames {
            summary.frames += samples;
            if let Some(uses) = uses.get_mut(frame_index.0 as usize) {
                *uses += samples;
            }
        }
        if !stack.end.is_complete() && samples > 0 {
            // Script frames go on beyond the place where the native ones stop.
            let from_root = stack.frames.iter().rev();
            let outermost = from_root
                .map(|index| frames.get(index.0 as usize))
                .find(|frame| {
                    !matches!(
                        frame,
                        Some(CodeAddress::Named(_) | CodeAddress::ScriptGap(_))
                    )
                })
                .flatten();
            let end = match outermost {
                Some(CodeAddress::File { binary, .. })
                    if stack.end == WalkEnd::NO_RULE && binary.segments().is_empty() =>
                {
                    WalkEnd::NO_FILE
                }
                _ => stack.end,
            };
            let key = match end {
                WalkEnd::JIT_FRAME => (end, Code::Generated(None), "generated code"),
                _ => (end, Code::of(outermost), place(outermost)),
            };
            *truncations.entry(key).or_default() += samples;
        }
    }
    let gaps = truncations
        .into_iter()
        .map(|((end, code, place), count)| Gap {
            place: place.into(),
            reason: truncation::reason(end).into(),
            remedy: truncation::remedy(end, code, summary),
            count,
        });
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
    let (mut unnamed, mut without_lines) = (BTreeMap::new(), BTreeMap::new());
    for ((example, named), &uses) in frames.iter().zip(names).zip(uses) {
        summary.frames_lacking_debug_info += if named.lacks_debug_info { uses } else { 0 };
        if let Some(cause) = &named.debug_info_fault {
            *without_lines
                .entry((place(Some(example)), &**cause))
                .or_default() += uses;
        }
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
            _ if matches!(example, CodeAddress::ScriptGap(ScriptEnd::UNNAMED)) => {}
            _ => summary.frames_named += uses,
        }
    }
    let gaps = without_lines
        .into_iter()
        .map(|((place, cause), count)| Gap {
            place: place.into(),
            reason: String::new(),
            remedy: cause.into(),
            count,
        });
    summary.without_lines = added_up(gaps);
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
