//! Finding which of an interval's samples lack script frames, and why.

use std::collections::BTreeMap;

use profiler_common::script::{MAX_SCRIPT_FRAMES, ScriptEnd};

use super::aggregator::{Aggregator, text};
use crate::{
    profile::{Gap, Summary, added_up, grouped},
    stacks::{runtime::Refusal, symbols::CodeAddress},
};

/// What a stack has of its script.
#[derive(Clone, Copy)]
enum Script {
    Absent,
    Whole,
    Gap(ScriptEnd),
}

pub fn count_scripts(summary: &mut Summary, aggregator: &Aggregator) {
    let scripts = aggregator.stacks.iter().map(|stack| {
        let indices = stack.frames.iter();
        let frames = indices.filter_map(|index| aggregator.frames.get(index.0 as usize));
        frames.fold(Script::Absent, |script, frame| match (script, frame) {
            (_, CodeAddress::ScriptGap(end)) => Script::Gap(*end),
            (Script::Absent, CodeAddress::Named(_)) => Script::Whole,
            _ => script,
        })
    });
    let scripts: Vec<Script> = scripts.collect();
    // By task, since many stacks share each cause.
    let mut gaps = BTreeMap::<(u32, Option<ScriptEnd>), u64>::new();
    for (key, amount) in &aggregator.amounts {
        let end = match scripts[key.stack as usize] {
            Script::Absent if aggregator.refusals.is_empty() => continue,
            Script::Absent => None,
            Script::Whole => {
                summary.script_samples += amount.samples;
                continue;
            }
            Script::Gap(end) => {
                summary.script_samples += amount.samples;
                Some(end)
            }
        };
        *gaps.entry((key.task, end)).or_default() += amount.samples;
    }
    let (mut cut, mut refused) = (Vec::new(), Vec::new());
    for ((task, end), count) in gaps {
        let Some((task, _)) = aggregator.tasks.get_index(task as usize) else {
            continue;
        };
        let gap = |Refusal { reason, remedy }| Gap {
            place: text(&task.process),
            reason: reason.into(),
            remedy,
            count,
        };
        match end {
            Some(end) => cut.push(gap(cause(end))),
            None => refused.extend(aggregator.refusals.get(&task.pid).cloned().map(gap)),
        }
    }
    summary.script_gaps = added_up(cut);
    summary.without_scripts = added_up(refused);
}

/// The words follow "N% of script stacks are incomplete, in PROCESS: ". Saved profiles hold the
/// reasons, so none may change.
fn cause(end: ScriptEnd) -> Refusal {
    let deep = format!(
        "they are deeper than {} frames. The leaf side is kept.",
        grouped(MAX_SCRIPT_FRAMES as u64)
    );
    let (reason, remedy) = match end {
        ScriptEnd::TOO_DEEP => ("too_deep", &*deep),
        ScriptEnd::TORN => (
            "torn",
            "a frame failed its checks, as one does while it is half built. If nearly all do, this \
             build of the runtime is not laid out as its releases are.",
        ),
        ScriptEnd::UNREADABLE => (
            "unreadable",
            "a frame could not be read. It was half built, or its memory is swapped out.",
        ),
        ScriptEnd::NOT_WALKED => (
            "not_walked",
            "they were taken before the kernel knew of the runtime, or where it could not read \
             the process. A longer recording has fewer.",
        ),
        ScriptEnd::FROZEN => (
            "frozen",
            "a virtual thread that has yielded keeps its outer frames in the heap.",
        ),
        ScriptEnd::UNNAMED => (
            "unnamed",
            "a function's name could not be read before it, or its process, was gone.",
        ),
        _ => (
            "misplaced",
            "the script's frames did not fit the native ones, as they do not while a call is \
             starting or ending.",
        ),
    };
    Refusal {
        reason,
        remedy: remedy.into(),
    }
}
