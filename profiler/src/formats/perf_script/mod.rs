//! Reading the text of `perf script`: a heading for each sample, and its frames, leaf first.
//!
//! inferno has a reader too, but it drops `(anonymous namespace)` frames, splits `operator->`,
//! misreads thread names that hold a number, and keeps neither modules nor times.

mod syntax;

use std::{ops::Range, time::Duration};

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use syntax::{Heading, StackLine};

use super::input::{
    Lines, Loaded, NOT_UTF8, Reading, Skipped, TextLine,
    limits::{Budget, TOO_HEAVY, check_depth},
};
use crate::profile::{
    Kind, Language, Line, LineIds, Location, Measure, ModuleId, Profile, Task, TaskId, TimedSample,
    UNKNOWN, file_name, grouped,
};

/// How many of a file's other events are named in a remark.
const MAX_EVENTS: usize = 16;

/// Whether the line could only be from `perf script`.
pub fn is_line(line: &str) -> bool {
    Heading::parse(line).is_some_and(|heading| heading.is_certain())
        || StackLine::parse_indented(line).is_some()
}

pub fn read(lines: &mut Lines, reading: Reading) -> Result<Loaded> {
    let mut reader = Reader {
        chosen: reading.event.map(syntax::event_name),
        wants_timeline: reading.timeline,
        ..Reader::default()
    };
    lines.each(|line| reader.line(line))?;
    reader.end_sample()?;
    reader.finish()
}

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

/// The extremes of the samples' periods.
#[derive(Clone, Copy)]
struct Periods {
    least: u64,
    most: u64,
}

/// A line that is kept until the next one shows whether it is a heading.
struct BareLine {
    text: String,
    number: u64,
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    chosen: Option<String>,
    wants_timeline: bool,
    /// How many samples each event has.
    events: IndexMap<String, u64>,
    /// Whether a heading has come since the last blank line.
    in_sample: bool,
    /// None while the frames are those of another event.
    sample: Option<Sample>,
    periods: Option<Periods>,
    /// From the time of the first sample to that of the latest, in nanoseconds.
    times: Option<Range<u64>>,
    /// A line that is a heading only if frames follow it: `-F comm,tid` leaves little to know it by.
    bare: Option<BareLine>,
    skipped: Skipped,
    budget: Budget,
}

impl Reader {
    fn line(&mut self, line: TextLine) -> Result<()> {
        let text = line.text.trim_end();
        if text == "#" || text.starts_with("# ") {
            return Ok(());
        }
        let heading = Heading::parse(text).filter(|heading| {
            let may_be_frame = self.in_sample && text.starts_with(' ');
            !text.starts_with('\t') && (heading.is_certain() || !may_be_frame)
        });
        let frame = match heading {
            Some(_) => None,
            None => StackLine::parse_indented(text),
        };
        if let Some(bare) = self.bare.take() {
            match frame {
                Some(_) => self.start_sample(&Heading::bare(&bare.text))?,
                None => self.skipped.add_ended(&bare.text, bare.number),
            }
        }
        if let Some(heading) = heading {
            self.start_sample(&heading)?;
            if let Some(frame) = heading.frame() {
                self.frame(&frame)?;
            }
        } else if text.is_empty() {
            self.end_sample()?;
        } else if let (Some(frame), true) = (frame, self.in_sample) {
            self.frame(&frame)?;
        } else if self.in_sample && text.starts_with(' ') {
            self.source_line(text.trim_start())?;
        } else if !line.is_utf8 && Heading::bare(text).tid == 0 {
            bail!(NOT_UTF8);
        } else if text.starts_with('\t') || !line.ended {
            self.skipped.add(line);
        } else {
            self.bare = Some(BareLine {
                text: text.to_owned(),
                number: line.number,
            });
        }
        Ok(())
    }

    fn start_sample(&mut self, heading: &Heading) -> Result<()> {
        self.end_sample()?;
        self.in_sample = true;
        if heading.rest.starts_with("PERF_RECORD_") {
            return Ok(());
        }
        let event = syntax::event_name(heading.event);
        let wanted = *self.chosen.get_or_insert_with(|| event.clone()) == event;
        if wanted || self.events.len() < MAX_EVENTS || self.events.contains_key(&event) {
            *self.events.entry(event).or_default() += 1;
        }
        if !wanted {
            return Ok(());
        }
        if let Some(period) = heading.period {
            let periods = self.periods.get_or_insert(Periods {
                least: period,
                most: period,
            });
            periods.least = periods.least.min(period);
            periods.most = periods.most.max(period);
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

    fn frame(&mut self, line: &StackLine) -> Result<()> {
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
    fn source_line(&mut self, text: &str) -> Result<()> {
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

    fn end_sample(&mut self) -> Result<()> {
        self.in_sample = false;
        let Some(mut sample) = self.sample.take() else {
            return Ok(());
        };
        sample.frames.reverse();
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

    fn finish(mut self) -> Result<Loaded> {
        if let Some(bare) = &self.bare {
            self.skipped.add_ended(&bare.text, bare.number);
        }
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
        let mut remarks: Vec<String> = self
            .skipped
            .remark("from `perf script`")
            .into_iter()
            .collect();
        if !others.is_empty() {
            let taken = grouped(taken);
            remarks.push(format!(
                "took the {taken} samples of {name}, and left {others}. --event picks another"
            ));
        }
        let mut profile = self.profile;
        let is_clock = name.starts_with("cpu-clock") || name.starts_with("task-clock");
        if !name.is_empty() && (is_clock || self.periods.is_none()) {
            profile.notes.push(format!("perf's {name} event"));
        }
        match self.periods {
            None => {}
            Some(Periods {
                least: period @ 1..,
                most,
            }) if is_clock && period == most => match Measure::at_period(period) {
                Some(measure) => profile.reweigh(measure, |weight| weight.div_ceil(period)),
                None => profile.meta.measure = Measure::cpu_nanoseconds(),
            },
            Some(_) if is_clock => profile.meta.measure = Measure::cpu_nanoseconds(),
            Some(Periods { least, most }) => {
                let name = if name.is_empty() {
                    "events".into()
                } else {
                    name
                };
                let period = if least == most { least } else { 0 };
                profile.meta.measure = Measure::Events { name, period };
            }
        }
        let times = self.times.unwrap_or_default();
        profile.meta.duration = Duration::from_nanos(times.end - times.start);
        Ok(Loaded { profile, remarks })
    }
}
