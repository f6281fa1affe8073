//! Writing pprof.

use std::{
    borrow::Cow,
    io::{self, Write},
    time::UNIX_EPOCH,
};

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::{MEASURE_COMMENT, NOTE_COMMENT, TARGET_COMMENT, messages as pb};
use crate::profile::{Kind, Measure, Profile, Role, Task, TextId};

pub fn write(profile: &Profile, to: &mut dyn Write) -> io::Result<()> {
    let mut strings = Strings::default();
    strings.id("");
    let (mut message, factor) = header(profile, &mut strings);
    let total = profile.total();
    if total.weight.saturating_mul(factor).max(total.samples) > i64::MAX as u64 {
        return Err(io::Error::other(
            "the counts are more than pprof's 63 bits can hold",
        ));
    }
    add_code(profile, &mut strings, &mut message);

    // Messages that follow one another read as one, so the samples need not all be held at once.
    let mut packed = io::BufWriter::with_capacity(1 << 16, GzEncoder::new(to, Compression::new(3)));
    packed.write_all(&message.encode_to_vec())?;
    let columns = message.sample_types.len();
    for sample in profile.samples() {
        let values =
            [sample.amount.samples, sample.amount.weight * factor].map(|value| value as i64);
        let stack = profile.stack_of(sample.stack).iter().rev();
        let sample = pb::Sample {
            locations: stack.map(|location| location.index() as u64 + 1).collect(),
            values: values[2 - columns..].to_vec(),
            labels: labels(profile.task_of(sample.task), &mut strings),
        };
        let part = pb::Profile {
            samples: vec![sample],
            ..pb::Profile::default()
        };
        packed.write_all(&part.encode_to_vec())?;
    }
    let strings = strings
        .0
        .into_iter()
        .map(|text| text.into_owned().into_bytes())
        .collect();
    packed.write_all(
        &pb::Profile {
            strings,
            ..pb::Profile::default()
        }
        .encode_to_vec(),
    )?;
    packed.into_inner()?.finish().map(drop)
}

#[derive(Default)]
struct Strings<'a>(IndexSet<Cow<'a, str>, FxBuildHasher>);

impl<'a> Strings<'a> {
    fn id(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        self.0.insert_full(text.into()).0 as u64
    }

    fn value_type(&mut self, name: &'a str, unit: &'a str) -> pb::ValueType {
        pb::ValueType {
            name: self.id(name),
            unit: self.id(unit),
        }
    }
}

/// Also gives what a weight is multiplied by to make a sample's last value.
fn header<'a>(profile: &'a Profile, strings: &mut Strings<'a>) -> (pb::Profile, u64) {
    let (meta, total) = (&profile.meta, profile.total());
    let nanoseconds = meta.measure.nanoseconds().unwrap_or(1);
    let (name, unit, factor, period, comment) = match &meta.measure {
        Measure::CpuTime { frequency } => (
            "cpu",
            "nanoseconds",
            nanoseconds,
            nanoseconds,
            format!("cpu {frequency}"),
        ),
        Measure::OffCpu => ("off_cpu", "nanoseconds", nanoseconds, 1, "off-cpu".into()),
        Measure::Wall => ("wall", "nanoseconds", nanoseconds, 1, "wall".into()),
        Measure::Events { name, period } => (name.as_str(), "count", 1, *period, "events".into()),
        Measure::Counts { decimals: 0 } => ("samples", "count", 1, 1, "counts 0".into()),
        Measure::Counts { decimals } => (
            "scaled_samples",
            "count",
            1,
            1,
            format!("counts {decimals}"),
        ),
        Measure::Other { name, unit } => (name.as_str(), unit.as_str(), 1, 0, "other".into()),
    };
    let weights = strings.value_type(name, unit);
    let mut sample_types = vec![weights];
    if name != "samples" && (total.samples > 0 || total.weight == 0) {
        sample_types.insert(0, strings.value_type("samples", "count"));
    }
    let mut comments = vec![format!("{MEASURE_COMMENT}{comment}")];
    comments.extend((!meta.target.is_empty()).then(|| format!("{TARGET_COMMENT}{}", meta.target)));
    comments.extend(
        profile
            .notes
            .iter()
            .map(|note| format!("{NOTE_COMMENT}{note}")),
    );
    let start = meta
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    let message = pb::Profile {
        sample_types,
        time_nanos: start.unwrap_or_default().as_nanos().try_into().unwrap_or(0),
        duration_nanos: meta.duration.as_nanos().try_into().unwrap_or(0),
        period_type: Some(weights),
        period: period.try_into().unwrap_or(0),
        comments: comments
            .into_iter()
            .map(|comment| strings.id(comment))
            .collect(),
        default_sample_type: weights.name,
        ..pb::Profile::default()
    };
    (message, factor)
}

/// Mappings, locations and functions. Their ids are the model's, plus one.
fn add_code<'a>(profile: &'a Profile, strings: &mut Strings<'a>, message: &mut pb::Profile) {
    for (module, id) in profile.modules().zip(1..) {
        let place = module.placement;
        message.mappings.push(pb::Mapping {
            id,
            start: place.map_or(0, |place| place.start),
            end: place.map_or(0, |place| place.end),
            file_offset: place.map_or(0, |place| place.file_offset),
            path: strings.id(&module.path),
            build_id: strings.id(&module.build_id),
            // Or pprof looks for the binary, and names everything again.
            has_functions: true,
            ..pb::Mapping::default()
        });
    }
    let mut functions: IndexSet<(TextId, TextId, Kind), FxBuildHasher> = IndexSet::default();
    for (location, id) in profile.locations().zip(1..) {
        if let Some(module) = location.module {
            let mapping = &mut message.mappings[module.index()];
            mapping.end = mapping.end.max(location.address.saturating_add(1));
            mapping.has_lines |= location.lines[0].line != 0;
            mapping.has_files = mapping.has_lines;
            mapping.has_inlined_calls |= location.lines.len() > 1;
        }
        let lines = location.lines.iter().rev().map(|source| pb::Line {
            function: functions
                .insert_full((source.function, source.file, location.kind))
                .0 as u64
                + 1,
            line: source.line.into(),
        });
        message.locations.push(pb::Location {
            id,
            mapping: location
                .module
                .map_or(0, |module| module.index() as u64 + 1),
            address: location.address,
            lines: lines.collect(),
        });
    }
    for ((name, file, kind), id) in functions.into_iter().zip(1..) {
        let name = profile.text_of(name);
        // The kind travels as the system name. One equal to the name would make pprof cut the
        // name's `<...>` and `(...)`.
        let system_name = match Role::of(kind, false).suffix() {
            "" => 0,
            suffix => strings.id([name, suffix].concat()),
        };
        message.functions.push(pb::Function {
            id,
            name: strings.id(name),
            system_name,
            file: strings.id(profile.text_of(file)),
        });
    }
    // pprof takes the first mapping for the program.
    let is_library = |mapping: &pb::Mapping| {
        let path = &strings.0[mapping.path as usize];
        !path.starts_with('/') || path.contains(".so") || path.ends_with(".map")
    };
    message.mappings.sort_by_key(is_library);
}

fn labels<'a>(task: Task<'a>, strings: &mut Strings<'a>) -> Vec<pb::Label> {
    let texts = [
        ("process", task.process),
        ("thread", task.thread),
        ("cgroup", task.cgroup),
    ];
    let texts = texts.map(|(key, text)| (key, text, 0));
    let numbers = [("pid", "", task.pid), ("tid", "", task.tid)];
    let known = texts
        .into_iter()
        .chain(numbers)
        .filter(|(_, text, number)| !text.is_empty() || *number != 0);
    let label = |(key, text, number): (&'a str, &'a str, u32)| pb::Label {
        key: strings.id(key),
        text: strings.id(text),
        number: number.into(),
    };
    known.map(label).collect()
}
