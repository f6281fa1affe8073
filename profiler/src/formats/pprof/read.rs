//! Reading pprof: our own files whole, and what the model can hold of other tools'.

use std::{
    io::{BufReader, Read},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    about,
    code::{File, damaged, find},
    columns::{Columns, Decreases},
    fields, messages as pb, timeline,
};
use crate::{
    formats::input::{
        Loaded, Reading,
        limits::{Budget, TOO_HEAVY},
    },
    profile::{Label, LocationId, Measure, Profile, StackId, Task, TaskId},
};

pub fn read(source: impl Read, reading: Reading) -> Result<Loaded> {
    let mut budget = Budget::default();
    let (tables, samples) = split(source, &mut budget)?;
    let file = File::new(&tables);
    let mut loaded = Loaded {
        profile: Profile::default(),
        remarks: Vec::new(),
    };
    let columns = Columns::choose(&file, reading.event, &samples, &mut loaded.remarks)?;
    let profile = &mut loaded.profile;
    let measures = columns
        .kept
        .iter()
        .map(|&column| file.plain_measure(column));
    let selected = columns
        .kept
        .partition_point(|&column| column < columns.weight);
    profile.set_measures(measures.collect::<Result<_>>()?, selected);
    let mut reader = SampleReader {
        file: &file,
        columns: &columns,
        decreases: Decreases::of(&samples, &columns, &mut budget)?,
        locations: file.locations(profile, &mut budget)?,
        frames: Vec::new(),
        labels: Vec::new(),
        values: Vec::new(),
    };
    let wants_timeline = reading.timeline && !tables.timeline.is_empty();
    let (mut rest, mut sample, mut indices) =
        (samples.as_slice(), pb::Sample::default(), Vec::new());
    for number in 1.. {
        if rest.is_empty() {
            break;
        }
        sample.clear();
        let decoded = sample.merge_length_delimited(&mut rest).map_err(damaged);
        let added = decoded.and_then(|()| reader.add(&sample, profile, &mut budget));
        let added = added.with_context(|| format!("sample {number}"))?;
        if wants_timeline {
            indices.push(added.and_then(|(task, stack)| profile.index_of(task, stack)));
        }
    }
    file.refine_measure(&columns, profile)?;
    let time = |nanoseconds: i64| Duration::from_nanos(nanoseconds.max(0) as u64);
    profile.meta.start = (tables.time_nanos > 0).then(|| UNIX_EPOCH + time(tables.time_nanos));
    profile.meta.duration = time(tables.duration_nanos);
    about::read(&file.comments(), profile, &mut loaded.remarks);
    if !columns.is_default {
        profile.recount_sampled_blocks();
    }
    if let fall @ 1.. = reader.decreases.remaining() {
        let measure = &profile.meta.measure;
        let fall = file.plain_measure(columns.weight)?.quantity(fall);
        ensure!(
            profile.total().weight > 0,
            "the file is a difference of profiles, and only growth can be shown. No stack's {} grew, and together they fell by {fall}",
            measure.name()
        );
        let note = format!("only growth is shown, and negative values of {fall} are left out");
        loaded.remarks.push(note.clone());
        profile.notes.push(note);
    }
    if wants_timeline && !timeline::read(&tables.timeline, &indices, profile, &mut budget)? {
        loaded.remarks.push(match columns.is_default {
            true => "its timeline is left out, since it does not add up to its samples".into(),
            false => "its timeline is left out, since it is of another sample type".into(),
        });
    }
    if file.tables.functions.is_empty() && !file.tables.locations.is_empty() {
        let remedy = "pprof -proto BINARY FILE";
        loaded.remarks.push(format!(
            "the file has addresses but no names. `{remedy}` adds them"
        ));
    }
    Ok(loaded)
}

/// Everything but the samples, and the samples still encoded: they may come before their names.
fn split(source: impl Read, budget: &mut Budget) -> Result<(pb::Profile, Vec<u8>)> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let (mut tables, mut samples) = (pb::Profile::default(), Vec::new());
    // The strings and the timeline are decoded last, as slices of this one buffer.
    let mut shared = BytesMut::new();
    let (mut field, mut offset) = (Vec::new(), 0);
    loop {
        let place = || format!("byte {offset}");
        let taken = match fields::next(&mut source, &mut field).with_context(place)? {
            None => break,
            Some((fields::SAMPLE_KEY, start)) => budget.entry(field.len()).and_then(|()| {
                prost::encode_length_delimiter(field.len() - start, &mut samples)?;
                samples.extend_from_slice(&field[start..]);
                Ok(())
            }),
            Some((fields::STRING_KEY | fields::TIMELINE_KEY, _)) => {
                shared.extend_from_slice(&field);
                budget.entry(64 + 2 * field.len())
            }
            // Two bytes can decode to a 16-byte line.
            Some(_) => (budget.entry(8 * field.len()))
                .and_then(|()| tables.merge(&*field).map_err(damaged)),
        };
        taken.with_context(place)?;
        offset += field.len();
    }
    tables.merge(shared.freeze()).map_err(damaged)?;
    Ok((tables, samples))
}

/// Adds a file's samples to a profile, once its locations are there.
struct SampleReader<'a> {
    file: &'a File<'a>,
    columns: &'a Columns,
    decreases: Decreases,
    locations: FxHashMap<u64, LocationId>,
    /// These three are reused for each sample.
    frames: Vec<LocationId>,
    labels: Vec<Label>,
    values: Vec<u64>,
}

impl File<'_> {
    fn plain_measure(&self, column: usize) -> Result<Measure> {
        let kind = self.tables.sample_types[column];
        Ok(Measure::Other {
            name: self.string(kind.name)?.into(),
            unit: self.string(kind.unit)?.into(),
        })
    }

    /// Replaces the selected value's plain name and unit with what they mean, where that is known.
    fn refine_measure(&self, columns: &Columns, profile: &mut Profile) -> Result<()> {
        let column = self.tables.sample_types[columns.weight];
        let (name, unit) = (self.string(column.name)?, self.string(column.unit)?);
        let period = u64::try_from(self.tables.period).unwrap_or(0);
        let saved = self.saved_measure().unwrap_or("");
        let (saved, figure) = saved.split_once(' ').unwrap_or((saved, ""));
        let measure = match (saved, figure.parse::<u32>(), name, unit) {
            ("cpu", Ok(frequency @ 1..=1_000_000_000), "cpu", "nanoseconds") => {
                Some(Measure::CpuTime { frequency })
            }
            ("off-cpu", _, "off_cpu", "nanoseconds") => Some(Measure::OffCpu),
            ("locks", _, "lock_wait", "nanoseconds") => Some(Measure::Locks),
            ("wall", _, "wall", "nanoseconds") => Some(Measure::Wall),
            ("counts", Ok(decimals @ 0..=18), "scaled_samples", _) => {
                Some(Measure::Counts { decimals })
            }
            (_, _, "samples", "count") => Some(Measure::default()),
            ("events", _, _, "count") if columns.is_default => Some(Measure::Events {
                name: name.into(),
                period,
            }),
            ("", _, "cpu", "nanoseconds") if is_sampling_period(period, columns, profile) => {
                Measure::at_period(period)
            }
            _ => None,
        };
        if let Some(measure) = measure {
            // Another tool may have merged or scaled the file since, so the figures have the last word.
            let each = measure.nanoseconds().unwrap_or(1);
            if profile
                .samples()
                .all(|sample| sample.amount.weight % each == 0)
            {
                profile.reweigh(measure, |weight| weight / each);
            }
        }
        Ok(())
    }
}

/// Some tools give a period of 1, or one that their own counts of samples belie.
fn is_sampling_period(nanoseconds: u64, columns: &Columns, profile: &Profile) -> bool {
    /// No kernel samples more often.
    const SHORTEST: u64 = 10_000;
    let total = profile.total();
    match columns.samples {
        Some(_) => total.samples.checked_mul(nanoseconds) == Some(total.weight),
        None => nanoseconds >= SHORTEST,
    }
}

impl SampleReader<'_> {
    /// Gives the sample's task and stack, unless all its values are 0.
    fn add(
        &mut self,
        sample: &pb::Sample,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<Option<(TaskId, StackId)>> {
        let (values, types) = (sample.values.len(), self.file.tables.sample_types.len());
        ensure!(
            values == types,
            damaged(format_args!("{values} values for {types} sample types"))
        );
        let value = |column: usize| u64::try_from(sample.values[column]).unwrap_or(0);
        let weight = self
            .decreases
            .net(&sample.locations, value(self.columns.weight));
        let samples = self.columns.samples.map_or(0, value);
        ensure!(
            profile.total().weight.checked_add(weight).is_some(),
            TOO_HEAVY
        );
        self.values.clear();
        for &column in &self.columns.kept {
            self.values.push(if column == self.columns.weight {
                weight
            } else {
                value(column)
            });
        }
        self.frames.clear();
        let mut depth = 0;
        for &id in sample.locations.iter().rev() {
            let location = find(&self.locations, "location", id)?;
            depth += profile.location_of(location).lines.len();
            self.frames.push(location);
        }
        let mut task = Task::default();
        self.labels.clear();
        for label in &sample.labels {
            let text = self.file.string(label.text)?;
            let number = || text.parse().or(label.number.try_into()).unwrap_or(0);
            match self.file.string(label.key)? {
                "process" => task.process = text,
                "title" => task.title = text,
                "thread" => task.thread = text,
                "cgroup" => task.cgroup = text,
                "pid" => task.pid = number(),
                "tid" => task.tid = number(),
                key => {
                    let texts = [key, text, self.file.string(label.unit)?];
                    let [key, text, unit] = texts.map(|text| profile.text(text));
                    self.labels.push(Label {
                        key,
                        text,
                        number: label.number,
                        unit,
                    });
                }
            }
        }
        task.labels = &self.labels;
        let mut added = None;
        if samples > 0 || self.values.iter().any(|&value| value > 0) {
            let (task, stack) = *added.insert((profile.task(task), profile.stack(&self.frames)));
            profile.add_values(task, stack, samples, &self.values);
        }
        budget.sample(profile, depth)?;
        Ok(added)
    }
}
