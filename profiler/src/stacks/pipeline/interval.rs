//! Turning a period's tally into a profile, once its frames have their names.

use std::collections::BTreeMap;

use profiler_common::walk::WalkEnd;
use rustc_hash::FxHashMap;

use super::{
    Summary, UnresolvedFrames,
    aggregator::{Aggregator, FrameIndex, Stacks, text},
};
use crate::{
    profile::{Kind, Line, LocationId, Measure, Meta, ModuleId, Profile, StackId, Task},
    stacks::{
        symbols,
        symbols::{CodeAddress, Symbolized, UnresolvedReason},
        unwind::Unwinder,
    },
    sys::text::hex,
};

/// What was sampled between two cuts.
pub struct Interval {
    pub meta: Meta,
    pub aggregator: Aggregator,
    pub summary: Summary,
}

impl Interval {
    /// Gives it up, and returns how many samples the programs saw in it.
    pub fn discard(self) -> u64 {
        self.aggregator.counts.samples + self.summary.lost()
    }

    /// Waits for the last names, so it is best not called where sampling would wait too.
    pub fn finish(self) -> (Profile, Summary) {
        let Self {
            meta,
            aggregator,
            mut summary,
        } = self;
        let names = aggregator.naming.finish();
        let is_time = matches!(meta.measure, Measure::OffCpu | Measure::Wall);
        let weight = |weight: u64| {
            if is_time {
                weight.saturating_add(500) / 1000
            } else {
                weight
            }
        };
        let mut profile = Profile::new(meta);
        let locations = locations(&mut profile, &aggregator.frames, &names);
        let stacks = stacks(&mut profile, &aggregator.stacks, &locations, &names);

        let tasks = aggregator.tasks.iter().map(|(key, cgroup)| {
            profile.task(Task {
                pid: key.pid,
                tid: key.tid,
                process: &text(&key.process),
                thread: &text(&key.thread),
                cgroup: cgroup.as_deref().unwrap_or_default(),
            })
        });
        let tasks: Vec<_> = tasks.collect();
        let mut samples = vec![0; stacks.len()];
        for (&(task, stack), amount) in &aggregator.amounts {
            profile.add(
                tasks[task as usize],
                stacks[stack as usize],
                amount.samples,
                weight(amount.weight),
            );
            samples[stack as usize] += amount.samples;
        }
        for timed in aggregator.timeline.iter().flatten() {
            profile.add_to_timeline(
                timed.time,
                tasks[timed.task as usize],
                stacks[timed.stack as usize],
                weight(timed.weight),
            );
        }

        summary.samples = aggregator.counts.samples;
        summary.handed_over = aggregator.counts.handed_over;
        summary.merged = aggregator.counts.merged;
        summary.throttled = aggregator.counts.throttled;
        add_up(
            &mut summary,
            &aggregator.stacks,
            &samples,
            &aggregator.frames,
            &names,
        );
        (profile, summary)
    }
}

fn locations(
    profile: &mut Profile,
    frames: &[CodeAddress],
    names: &[Symbolized],
) -> Vec<LocationId> {
    let mut unwinder = Unwinder::default();
    let mut modules: FxHashMap<_, ModuleId> = FxHashMap::default();
    let mut location = |(frame, named): (&CodeAddress, &Symbolized)| {
        let lines = named.lines.iter().map(|source| Line {
            function: &source.function,
            file: source.file.as_deref().unwrap_or_default(),
            line: source.line,
        });
        let lines: Vec<Line> = lines.collect();
        match frame {
            CodeAddress::File { binary, address } => {
                let module = modules.entry(binary.id());
                let module = Some(
                    *module
                        .or_insert_with(|| profile.module(binary.path(), &hex(binary.build_id()))),
                );
                if !lines.is_empty() {
                    return profile.location(Kind::User, module, address.0, &lines);
                }
                let start = binary
                    .is_intact()
                    .then(|| unwinder.function_start(binary, *address));
                let name = format!(
                    "{}+{:#x}",
                    binary.name(),
                    start.flatten().unwrap_or(*address).0
                );
                profile.location(Kind::User, module, address.0, &[Line::named(&name)])
            }
            // A saved profile travels, and kernel addresses would give away the kernel's layout.
            CodeAddress::Kernel(_) => {
                let module = Some(profile.module("[kernel]", ""));
                let unnamed = [Line::named("[kernel]")];
                profile.location(
                    Kind::Kernel,
                    module,
                    0,
                    if lines.is_empty() { &unnamed } else { &lines },
                )
            }
            CodeAddress::Jit { .. } if lines.is_empty() => profile.marker("[unknown]"),
            CodeAddress::Jit { address, .. } => profile.location(Kind::Jit, None, *address, &lines),
        }
    };
    frames.iter().zip(names).map(&mut location).collect()
}

fn stacks(
    profile: &mut Profile,
    stacks: &Stacks,
    locations: &[LocationId],
    names: &[Symbolized],
) -> Vec<StackId> {
    let named = |frame_index: &FrameIndex| names.get(frame_index.0 as usize);
    let on_tracepoint =
        matches!(&profile.meta.measure, Measure::Events { name, .. } if name.contains(':'));
    let mut stack: Vec<LocationId> = Vec::new();
    let mut convert = |(indices, end): (&[FrameIndex], WalkEnd)| {
        stack.clear();
        if !end.is_complete() {
            stack.push(profile.marker("[truncated]"));
        }
        let (how, indices) =
            indices.split_at(indices.iter().take_while(|index| index.is_wait()).count());
        let ours = indices
            .iter()
            .take_while(|index| named(index).is_some_and(is_tracing))
            .count();
        // With no names, one frame stands for the whole kernel half.
        let is_hidden = |named: &Symbolized| named.missing == Some(UnresolvedReason::KernelHidden);
        let hidden = indices
            .iter()
            .take_while(|index| named(index).is_some_and(is_hidden))
            .count();
        let skipped = if on_tracepoint || !how.is_empty() {
            ours
        } else {
            0
        }
        .max(hidden.saturating_sub(1));
        for frame_index in indices[skipped..].iter().rev().chain(how) {
            let location = locations.get(frame_index.0 as usize).copied();
            stack.push(location.unwrap_or_else(|| profile.marker(frame_index.marker())));
        }
        profile.stack(&stack)
    };
    stacks.iter().map(&mut convert).collect()
}

/// Whether this is one of the frames between a tracepoint and our program.
fn is_tracing(named: &Symbolized) -> bool {
    let prefixes = [
        "bpf_prog_",
        "bpf_trace_run",
        "__bpf_trace_",
        "__traceiter_",
        "perf_trace_",
        "perf_syscall_",
    ];
    named.lines.first().is_some_and(|line| {
        prefixes
            .iter()
            .any(|prefix| line.function.starts_with(prefix))
    })
}

/// The file, or the kind of code, that a frame is in.
fn place(frame: Option<&CodeAddress>) -> &str {
    match frame {
        Some(CodeAddress::File { binary, .. }) => binary.name(),
        Some(CodeAddress::Kernel(_)) => "the kernel",
        Some(CodeAddress::Jit { .. }) => "generated code",
        None => "unknown code",
    }
}

/// Counts the frames, and finds who is behind the unnamed ones and the truncated stacks.
fn add_up(
    summary: &mut Summary,
    stacks: &Stacks,
    samples: &[u64],
    frames: &[CodeAddress],
    names: &[Symbolized],
) {
    let mut uses = vec![0; frames.len()];
    for ((indices, end), &samples) in stacks.iter().zip(samples) {
        for frame_index in indices.iter().filter(|index| !index.is_wait()) {
            summary.frames += samples;
            if let Some(uses) = uses.get_mut(frame_index.0 as usize) {
                *uses += samples;
            }
        }
        if !end.is_complete() && samples > 0 {
            let outermost = indices
                .last()
                .and_then(|index| frames.get(index.0 as usize));
            let end = match outermost {
                Some(CodeAddress::File { binary, .. })
                    if end == WalkEnd::NO_RULE && binary.segments().is_empty() =>
                {
                    WalkEnd::NO_FILE
                }
                _ => end,
            };
            *summary
                .truncations
                .entry((end, place(outermost).to_owned()))
                .or_default() += samples;
        }
    }
    let mut unnamed: BTreeMap<(&str, UnresolvedReason), (&CodeAddress, u64)> = BTreeMap::new();
    for ((frame, named), uses) in frames.iter().zip(names).zip(uses) {
        summary.frames_lacking_debug_info += if named.lacks_debug_info { uses } else { 0 };
        match named.missing.filter(|_| named.lines.is_empty()) {
            None => summary.frames_named += uses,
            Some(missing) => {
                unnamed
                    .entry((place(Some(frame)), missing))
                    .or_insert((frame, 0))
                    .1 += uses
            }
        }
    }
    let mut unnamed: Vec<_> = unnamed.into_iter().collect();
    unnamed.sort_by_key(|(_, (_, frames))| std::cmp::Reverse(*frames));
    // Finding a remedy can mean a look through the package lists.
    let worst = unnamed.into_iter().take(3).filter(|(key, (_, frames))| {
        frames * 200 >= summary.frames || key.1 == UnresolvedReason::KernelHidden
    });
    let shortfalls = worst.map(|((place, missing), (frame, frames))| UnresolvedFrames {
        place: place.to_owned(),
        frames,
        remedy: symbols::remedy(frame, missing),
    });
    summary.unnamed = shortfalls.collect();
}
