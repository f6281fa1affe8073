//! Turning a period's tally into a profile, once its frames have their names.

use std::collections::BTreeMap;

use profiler_common::walk::End;
use rustc_hash::FxHashMap;

use super::{
    Shortfall, Summary,
    tally::{Spot, Stacks, Tally, text},
};
use crate::{
    profile::{Kind, Line, LocationId, Measure, Meta, ModuleId, Profile, StackId, Task},
    symbols::{self, Frame, Missing, Named},
    unwind::Unwinder,
};

/// What was sampled between two cuts.
pub struct Period {
    pub(super) meta: Meta,
    pub(super) tally: Tally,
    pub(super) summary: Summary,
}

impl Period {
    /// Gives it up, and returns how many samples the programs saw in it.
    pub fn discard(self) -> u64 {
        self.tally.counts.samples + self.summary.lost()
    }

    /// Waits for the last names, so it is best not called where sampling would wait too.
    pub fn finish(self) -> (Profile, Summary) {
        let Self {
            meta,
            tally,
            mut summary,
        } = self;
        let names = tally.naming.finish();
        let is_time = matches!(meta.measure, Measure::OffCpu | Measure::Wall);
        let weight = |it: u64| {
            if is_time {
                it.saturating_add(500) / 1000
            } else {
                it
            }
        };
        let mut profile = Profile::new(meta);
        let locations = locations(&mut profile, &tally.frames, &names);
        let stacks = stacks(&mut profile, &tally.stacks, &locations, &names);

        let tasks = tally.tasks.iter().map(|(key, cgroup)| {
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
        for (&(task, stack), amount) in &tally.amounts {
            profile.add(
                tasks[task as usize],
                stacks[stack as usize],
                amount.samples,
                weight(amount.weight),
            );
            samples[stack as usize] += amount.samples;
        }
        for it in tally.timeline.iter().flatten() {
            profile.add_to_timeline(
                it.time,
                tasks[it.task as usize],
                stacks[it.stack as usize],
                weight(it.weight),
            );
        }

        summary.samples = tally.counts.samples;
        summary.handed_over = tally.counts.handed_over;
        summary.merged = tally.counts.merged;
        summary.throttled = tally.counts.throttled;
        add_up(&mut summary, &tally.stacks, &samples, &tally.frames, &names);
        (profile, summary)
    }
}

fn locations(profile: &mut Profile, frames: &[Frame], names: &[Named]) -> Vec<LocationId> {
    let mut unwinder = Unwinder::default();
    let mut modules: FxHashMap<_, ModuleId> = FxHashMap::default();
    let mut location = |(frame, named): (&Frame, &Named)| {
        let lines = named.lines.iter().map(|it| Line {
            function: &it.function,
            file: it.file.as_deref().unwrap_or_default(),
            line: it.line,
        });
        let lines: Vec<Line> = lines.collect();
        match frame {
            Frame::File { binary, address } => {
                let module = modules.entry(binary.id());
                let module = Some(
                    *module.or_insert_with(|| profile.module(binary.path(), binary.build_id())),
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
            Frame::Kernel(_) => {
                let module = Some(profile.module("[kernel]", &[]));
                let unnamed = [Line::named("[kernel]")];
                profile.location(
                    Kind::Kernel,
                    module,
                    0,
                    if lines.is_empty() { &unnamed } else { &lines },
                )
            }
            Frame::Jit { .. } if lines.is_empty() => profile.marker("[unknown]"),
            Frame::Jit { address, .. } => profile.location(Kind::Jit, None, *address, &lines),
        }
    };
    frames.iter().zip(names).map(&mut location).collect()
}

fn stacks(
    profile: &mut Profile,
    stacks: &Stacks,
    locations: &[LocationId],
    names: &[Named],
) -> Vec<StackId> {
    let named = |spot: &Spot| names.get(spot.0 as usize);
    let on_tracepoint =
        matches!(&profile.meta.measure, Measure::Events { name, .. } if name.contains(':'));
    let mut stack: Vec<LocationId> = Vec::new();
    let mut convert = |(spots, end): (&[Spot], End)| {
        stack.clear();
        if !end.is_complete() {
            stack.push(profile.marker("[truncated]"));
        }
        let (how, spots) = spots.split_at(spots.iter().take_while(|it| it.is_wait()).count());
        let ours = spots
            .iter()
            .take_while(|it| named(it).is_some_and(is_tracing))
            .count();
        // With no names, one frame stands for the whole kernel half.
        let is_hidden = |it: &Named| it.missing == Some(Missing::KernelHidden);
        let hidden = spots
            .iter()
            .take_while(|it| named(it).is_some_and(is_hidden))
            .count();
        let skipped = if on_tracepoint || !how.is_empty() {
            ours
        } else {
            0
        }
        .max(hidden.saturating_sub(1));
        for spot in spots[skipped..].iter().rev().chain(how) {
            let location = locations.get(spot.0 as usize).copied();
            stack.push(location.unwrap_or_else(|| profile.marker(spot.marker())));
        }
        profile.stack(&stack)
    };
    stacks.iter().map(&mut convert).collect()
}

/// Whether this is one of the frames between a tracepoint and our program.
fn is_tracing(named: &Named) -> bool {
    let prefixes = [
        "bpf_prog_",
        "bpf_trace_run",
        "__bpf_trace_",
        "__traceiter_",
        "perf_trace_",
        "perf_syscall_",
    ];
    named.lines.first().is_some_and(|it| {
        prefixes
            .iter()
            .any(|prefix| it.function.starts_with(prefix))
    })
}

/// The file, or the kind of code, that a frame is in.
fn place(frame: Option<&Frame>) -> &str {
    match frame {
        Some(Frame::File { binary, .. }) => binary.name(),
        Some(Frame::Kernel(_)) => "the kernel",
        Some(Frame::Jit { .. }) => "generated code",
        None => "unknown code",
    }
}

/// Counts the frames, and finds who is behind the unnamed ones and the truncated stacks.
fn add_up(
    summary: &mut Summary,
    stacks: &Stacks,
    samples: &[u64],
    frames: &[Frame],
    names: &[Named],
) {
    let mut uses = vec![0; frames.len()];
    for ((spots, end), &samples) in stacks.iter().zip(samples) {
        for spot in spots.iter().filter(|it| !it.is_wait()) {
            summary.frames += samples;
            if let Some(uses) = uses.get_mut(spot.0 as usize) {
                *uses += samples;
            }
        }
        if !end.is_complete() && samples > 0 {
            let outermost = spots.last().and_then(|it| frames.get(it.0 as usize));
            let end = match outermost {
                Some(Frame::File { binary, .. })
                    if end == End::NO_RULE && binary.segments().is_empty() =>
                {
                    End::NO_FILE
                }
                _ => end,
            };
            *summary
                .truncations
                .entry((end, place(outermost).to_owned()))
                .or_default() += samples;
        }
    }
    let mut unnamed: BTreeMap<(&str, Missing), (&Frame, u64)> = BTreeMap::new();
    for ((frame, named), uses) in frames.iter().zip(names).zip(uses) {
        summary.frames_rough += if named.is_rough { uses } else { 0 };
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
        frames * 200 >= summary.frames || key.1 == Missing::KernelHidden
    });
    let shortfalls = worst.map(|((place, missing), (frame, frames))| Shortfall {
        place: place.to_owned(),
        frames,
        remedy: symbols::remedy(frame, missing),
    });
    summary.unnamed = shortfalls.collect();
}
