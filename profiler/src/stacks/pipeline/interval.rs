//! Turning an interval's counts into a profile, once its frames have their names.

use std::time::Duration;

use profiler_common::script::ScriptEnd;
use rustc_hash::FxHashMap;

use super::{
    aggregator::{Aggregator, FrameIndex, RawStack, Stacks, text},
    heap::is_allocator,
    script_summary::count_scripts,
    splice::put_inlined_calls_after_scripts,
    summary::{count_names, count_stacks},
};
use crate::{
    profile::{
        Kind, Line, Location, LocationId, Meta, ModuleId, Pace, Profile, Stack, StackId, Summary,
        Task, ThreadState, TimedSample, UNKNOWN,
    },
    stacks::symbols::{Answers, CodeAddress, Symbolized, UnresolvedReason, take_server_failures},
    sys::text::hex,
};

/// What was sampled between two cuts.
pub struct Interval {
    pub meta: Meta,
    pub aggregator: Aggregator,
    pub summary: Summary,
    /// Samples were taken on a tracepoint, so their stacks end in the frames of its machinery.
    pub on_tracepoint: bool,
}

impl Interval {
    /// Drops the interval, and returns how many samples the kernel programs saw in it.
    pub fn discard(self) -> u64 {
        self.aggregator.counts.samples + self.summary.lost()
    }

    /// Blocks until every frame is named, so the reader thread must not call it.
    pub fn finish(self) -> Profile {
        let Self {
            meta,
            aggregator,
            mut summary,
            on_tracepoint,
        } = self;
        count_scripts(&mut summary, &aggregator);
        let answers = aggregator.naming.answers();
        let is_time = meta.measure.has_waits();
        let mut profile = Profile::new(meta);
        let locations = locations(&mut profile, &aggregator.frames, &answers);
        let names = answers.names;
        let mut stacks = stacks(
            &mut profile,
            &aggregator.stacks,
            &locations,
            &names,
            on_tracepoint,
            aggregator.heap.is_some(),
        );
        (aggregator.causes).join(&aggregator.stacks, &mut stacks, &mut profile, &mut summary);

        let titles = aggregator.titles.finish();
        let tasks = aggregator.tasks.iter().map(|(key, cgroup)| {
            let title = titles.get(&(key.pid, text(&key.process)));
            profile.task(Task {
                pid: key.pid,
                tid: key.tid,
                process: &text(&key.process),
                title: title.map_or("", String::as_str),
                thread: &text(&key.thread),
                cgroup: cgroup.as_deref().unwrap_or_default(),
                labels: &[],
            })
        });
        let tasks: Vec<_> = tasks.collect();
        if let Some(heap) = aggregator.heap {
            heap.add_to(&mut profile, &tasks, &stacks, &mut summary);
        }
        let mut samples = vec![0; stacks.len()];
        for (key, amount) in &aggregator.amounts {
            samples[key.stack as usize] += amount.samples;
            if aggregator.timeline.is_none() {
                let weight = if is_time {
                    microseconds(amount.weight)
                } else {
                    amount.weight
                };
                profile.add(
                    tasks[key.task as usize],
                    stacks[key.stack as usize],
                    amount.samples,
                    weight,
                );
            }
        }
        if let Some(timeline) = &aggregator.timeline {
            // A sample can be a little older than the interval that it was read in.
            let origin = timeline
                .iter()
                .map(|timed| timed.time)
                .fold(aggregator.began, u64::min);
            let early = Duration::from_nanos(aggregator.began - origin);
            profile.meta.start = profile.meta.start.map(|start| start - early);
            for timed in timeline {
                let (task, stack) = (
                    tasks[timed.key.task as usize],
                    stacks[timed.key.stack as usize],
                );
                // Rounding both ends, not the length, keeps one wait from overlapping the next.
                let start = microseconds(timed.time - origin);
                let weight = match is_time {
                    true => {
                        microseconds((timed.time - origin).saturating_add(timed.weight)) - start
                    }
                    false => timed.weight,
                };
                let (nanoseconds, is_counted) = (start * 1000, timed.is_counted);
                profile.add(task, stack, is_counted.into(), weight);
                profile.add_to_timeline(TimedSample {
                    nanoseconds,
                    task,
                    stack,
                    weight,
                    is_counted,
                });
            }
            // Nor does the last sample end exactly at the cut. The span must hold them all.
            let ends = profile
                .timeline()
                .iter()
                .map(|timed| timed.nanoseconds + profile.length_of(timed).max(1));
            let last = Duration::from_nanos(ends.max().unwrap_or(0));
            profile.meta.elapsed = Some(last.max(profile.meta.duration + early));
        }

        summary.pace = Pace::of(&profile.meta.measure);
        summary.pace.by_count |= summary.heap.is_some();
        summary.samples = aggregator.counts.samples;
        summary.handed_over = aggregator.counts.handed_over;
        summary.merged = aggregator.counts.merged;
        summary.throttled = aggregator.counts.throttled;
        let uses = count_stacks(
            &mut summary,
            &aggregator.stacks,
            &samples,
            &aggregator.frames,
        );
        count_names(&mut summary, &aggregator.frames, &names, &uses);
        summary.server_failures = take_server_failures();
        profile.summary = summary;
        profile
    }
}

fn microseconds(nanoseconds: u64) -> u64 {
    nanoseconds.saturating_add(500) / 1000
}

fn locations(profile: &mut Profile, frames: &[CodeAddress], answers: &Answers) -> Vec<LocationId> {
    let mut modules: FxHashMap<_, ModuleId> = FxHashMap::default();
    let mut location = |(index, (frame, named)): (usize, (&CodeAddress, &Symbolized))| {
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
                let start = answers.starts.get(&index).unwrap_or(address);
                let name = format!("{}+{:#x}", binary.name(), start.0);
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
            CodeAddress::Named(frame) => {
                let module = frame.plumbing.as_ref();
                let location = Location {
                    kind: Kind::Jit,
                    language: frame.language,
                    module: module
                        .map(|binary| profile.module(binary.path(), &hex(binary.build_id()))),
                    address: 0,
                    lines: lines.iter().map(|line| profile.line(line)).collect(),
                };
                profile.insert_location(location)
            }
            CodeAddress::ScriptGap(ScriptEnd::UNNAMED) => profile.marker(UNKNOWN),
            CodeAddress::ScriptGap(ScriptEnd::FROZEN) => profile.marker("[frozen frames]"),
            CodeAddress::ScriptGap(_) => profile.marker("[script frames missing]"),
            CodeAddress::Jit { .. } if lines.is_empty() => profile.marker(UNKNOWN),
            CodeAddress::Jit { address, .. } => profile.location(Kind::Jit, None, *address, &lines),
        }
    };
    frames
        .iter()
        .zip(&answers.names)
        .enumerate()
        .map(&mut location)
        .collect()
}

fn stacks(
    profile: &mut Profile,
    stacks: &Stacks,
    locations: &[LocationId],
    names: &[Symbolized],
    on_tracepoint: bool,
    is_heap: bool,
) -> Vec<StackId> {
    let named = |frame_index: &FrameIndex| names.get(frame_index.0 as usize);
    let mut stack: Vec<LocationId> = Vec::new();
    let mut convert = |raw: RawStack| {
        let indices = raw.frames;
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
        let is_traced = on_tracepoint || raw.state != ThreadState::Running;
        let skipped = if is_traced { ours } else { 0 }.max(hidden.saturating_sub(1));
        let wrappers = indices
            .iter()
            .take_while(|index| is_heap && named(index).is_some_and(is_allocator));
        let skipped = skipped.max(wrappers.count());
        stack.clear();
        for frame_index in indices[skipped..].iter().rev() {
            let location = locations.get(frame_index.0 as usize).copied();
            stack.push(location.unwrap_or_else(|| profile.marker(UNKNOWN)));
        }
        put_inlined_calls_after_scripts(profile, &mut stack);
        profile.insert_stack(Stack {
            locations: &stack,
            truncated: !raw.end.is_complete(),
            state: raw.state,
        })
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
