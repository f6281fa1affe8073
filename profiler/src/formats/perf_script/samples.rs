//! Building a profile from `perf script`'s headings and frames.

use std::{ops::Range, time::Duration};

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::{
    frame::StackLine,
    heading::{Heading, event_name},
};
use crate::{
    formats::input::{
        Loaded, NotUnderstood, Reading,
        limits::{Budget, TOO_HEAVY, check_depth},
        weights::{Periods, set_measure},
    },
    profile::{
        Kind, Language, Line, LineIds, Location, ModuleId, Profile, Task, TaskId, TextId,
        TimedSample, UNKNOWN, file_name, grouped,
    },
};

/// How many of a file's other events are named in a remark.
const MAX_EVENTS: usize = 16;

struct Sample {
    task: TaskId,
    nanoseconds: Option<u64>,
    weight: u64,
    /// Leaf first.
    frames: Vec<Frame>,
}

struct Frame {
    address: u64,
    kind: Kind,
    module: Option<ModuleId>,
    line: LineIds,
    inlined: bool,
}

#[derive(Default)]
pub struct Samples {
    profile: Profile,
    chosen: Option<String>,
    wants_timeline: bool,
    /// How many samples each event has.
    events: IndexMap<String, u64>,
    /// None while the frames are those of another event.
    sample: Option<Sample>,
    periods: Option<Periods>,
    /// From the time of the first sample to that of the latest, in nanoseconds.
    times: Option<Range<u64>>,
    /// The functions that have been the outermost of a stack.
    roots: FxHashSet<TextId>,
    budget: Budget,
}

impl Samples {
    pub fn new(reading: Reading) -> Self {
        Self {
            chosen: reading.event.map(event_name),
            wants_timeline: reading.timeline,
            ..Self::default()
        }
    }

    /// Whether the sample in hand has come to a function that was an earlier one's root.
    pub fn is_at_root(&self) -> bool {
        let last = self.sample.as_ref().and_then(|sample| sample.frames.last());
        last.is_some_and(|frame| self.roots.contains(&frame.line.function))
    }

    pub fn forget_frames(&mut self) {
        self.sample
            .iter_mut()
            .for_each(|sample| sample.frames.clear());
    }

    pub fn forget_sample(&mut self) {
        self.sample = None;
    }

    pub fn start_sample(&mut self, heading: &Heading) -> Result<()> {
        self.end_sample()?;
        if heading.rest.trim_start().starts_with("PERF_RECORD_") {
            return Ok(());
        }
        let event = event_name(heading.event);
        let wanted = *self.chosen.get_or_insert_with(|| event.clone()) == event;
        if wanted || self.events.len() < MAX_EVENTS || self.events.contains_key(&event) {
            *self.events.entry(event).or_default() += 1;
        }
        if !wanted {
            return Ok(());
        }
        if let Some(period) = heading.period {
            Periods::note(&mut self.periods, period);
        }
        let nanoseconds = heading.nanoseconds.map(|now| {
            let times = self.times.get_or_insert(now..now);
            times.end = times.end.max(now);
            now.saturating_sub(times.start)
        });
        let task = self.profile.task(Task {
            pid: heading.pid,
            tid: heading.tid,
            process: heading.name,
            thread: heading.name,
            ..Task::default()
        });
        self.sample = Some(Sample {
            task,
            nanoseconds,
            weight: heading.period.unwrap_or(1),
            frames: Vec::new(),
        });
        Ok(())
    }

    pub fn frame(&mut self, line: &StackLine) -> Result<()> {
        let Some(sample) = &mut self.sample else {
            return Ok(());
        };
        let inlined = line.module == "inlined";
        let path = Some(line.module).filter(|path| !inlined && !["", UNKNOWN].contains(path));
        let name = match (line.symbol, path) {
            ("" | UNKNOWN, Some(path)) => {
                &format!("[{}]", file_name(path).trim_matches(['[', ']']))
            }
            (symbol, _) => symbol,
        };
        sample.frames.push(Frame {
            address: line.address,
            kind: line.kind(),
            module: path.map(|path| self.profile.module(path, "")),
            line: self.profile.line(&Line::named(name)),
            inlined,
        });
        self.budget.watch(&self.profile)?;
        check_depth(sample.frames.len())
    }

    /// `-F +srcline` puts `file.c:12` under each frame.
    pub fn source_line(&mut self, text: &str) -> Result<()> {
        if let Some(frame) = self
            .sample
            .as_mut()
            .and_then(|sample| sample.frames.last_mut())
        {
            let place = text.strip_suffix(" (inlined)");
            frame.inlined |= place.is_some();
            if let Some((file, number)) = place.unwrap_or(text).rsplit_once(':')
                && let Ok(number @ 1..) = number.parse()
            {
                (frame.line.file, frame.line.line) = (self.profile.text(file), number);
            }
        }
        self.budget.watch(&self.profile)
    }

    pub fn end_sample(&mut self) -> Result<()> {
        let Some(mut sample) = self.sample.take() else {
            return Ok(());
        };
        sample.frames.reverse();
        self.roots
            .extend(sample.frames.first().map(|frame| frame.line.function));
        // An inlined call has the address of the function that holds it.
        let machine_frames = sample
            .frames
            .chunk_by(|a, b| b.inlined && a.address == b.address);
        let locate = |frames: &[Frame]| {
            self.profile.insert_location(Location {
                kind: frames[0].kind,
                language: Language::Native,
                module: frames[0].module,
                // perf prints file offsets or run-time addresses, and does not say which.
                address: 0,
                lines: frames.iter().map(|frame| frame.line).collect(),
            })
        };
        let locations: Vec<_> = machine_frames.map(locate).collect();
        let stack = self.profile.stack(&locations);
        ensure!(
            self.profile
                .total()
                .weight
                .checked_add(sample.weight)
                .is_some(),
            TOO_HEAVY
        );
        self.profile.add(sample.task, stack, 1, sample.weight);
        if self.wants_timeline
            && let Some(nanoseconds) = sample.nanoseconds
        {
            self.profile.add_to_timeline(TimedSample {
                nanoseconds,
                task: sample.task,
                stack,
                weight: sample.weight,
                is_counted: true,
            });
        }
        self.budget.sample(&self.profile, sample.frames.len())
    }

    pub fn finish(mut self, mut remarks: Vec<String>) -> Result<Loaded> {
        let name = self.chosen.unwrap_or_default();
        let taken = self.events.shift_remove(&name);
        let others = self
            .events
            .iter()
            .map(|(name, &count)| format!("{name} ({})", grouped(count)));
        let others = others.collect::<Vec<_>>().join(", ");
        let Some(taken) = taken else {
            ensure!(
                !others.is_empty(),
                "the file has no samples. Run `perf script` with its default fields"
            );
            bail!("no sample is of the event {name}. The file has {others}");
        };
        // Many a log has lines that start with a time and a colon.
        if name.is_empty() && self.roots.is_empty() {
            bail!(NotUnderstood(
                "the file has no stacks: no line has an event or a frame".into()
            ));
        }
        if !others.is_empty() {
            let taken = grouped(taken);
            remarks.push(format!(
                "took the {taken} samples of {name}, and left {others}. --event picks another"
            ));
        }
        let mut profile = self.profile;
        set_measure(&mut profile, name, self.periods);
        let times = self.times.unwrap_or_default();
        profile.meta.duration = Duration::from_nanos(times.end - times.start);
        Ok(Loaded { profile, remarks })
    }
}
