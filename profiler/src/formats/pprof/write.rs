//! Writing pprof.

use std::{
    borrow::Cow,
    io::{self, Write},
    time::UNIX_EPOCH,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::{about, messages as pb, timeline};
use crate::profile::{Kind, Language, Measure, Profile, Role, TaskId, TextId};

pub fn write(profile: &Profile, to: &mut dyn Write) -> io::Result<()> {
    let mut strings = Strings::default();
    strings.id("");
    let columns: Vec<Column> = profile.measures().into_iter().map(Column::of).collect();
    let mut message = header(profile, &columns, &mut strings)?;
    let has_counts = message.sample_types.len() > columns.len();
    let too_heavy = || io::Error::other("the counts are more than pprof's 63 bits can hold");
    let scaled =
        |value: u64, factor| i64::try_from(value.saturating_mul(factor)).map_err(|_| too_heavy());
    scaled(profile.total().weight, columns[profile.selected()].factor)?;
    scaled(profile.total().samples, 1)?;
    add_code(profile, &mut strings, &mut message);

    // Messages that follow one another read as one, so the samples need not all be held at once.
    let mut packed = io::BufWriter::with_capacity(1 << 16, GzEncoder::new(to, Compression::new(3)));
    packed.write_all(&message.encode_to_vec())?;
    for (index, sample) in profile.samples().enumerate() {
        let mut values = Vec::from_iter(has_counts.then_some(sample.amount.samples as i64));
        for (measure, column) in columns.iter().enumerate() {
            values.push(scaled(profile.value_of(index, measure), column.factor)?);
        }
        let frames = profile.frames_of(sample.stack).rev();
        let sample = pb::Sample {
            locations: frames.map(|location| location.index() as u64 + 1).collect(),
            values,
            labels: labels(profile, sample.task, &mut strings),
        };
        let part = pb::Profile {
            samples: vec![sample],
            ..pb::Profile::default()
        };
        packed.write_all(&part.encode_to_vec())?;
    }
    let part = pb::Profile {
        strings: strings.table(),
        ..pb::Profile::default()
    };
    packed.write_all(&part.encode_to_vec())?;
    timeline::write(profile, &mut packed)?;
    packed.into_inner()?.finish().map(drop)
}

#[derive(Default)]
struct Strings<'a>(IndexSet<Cow<'a, str>, FxBuildHasher>);

impl<'a> Strings<'a> {
    fn id(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        self.0.insert_full(text.into()).0 as u64
    }

    /// The strings, as slices of one buffer.
    fn table(&self) -> Vec<Bytes> {
        let mut all = Bytes::from(self.0.iter().map(|text| &**text).collect::<String>());
        self.0.iter().map(|text| all.split_to(text.len())).collect()
    }

    fn value_type(&mut self, name: &'a str, unit: &'a str) -> pb::ValueType {
        pb::ValueType {
            name: self.id(name),
            unit: self.id(unit),
        }
    }
}

/// How a measure is saved.
struct Column<'a> {
    name: &'a str,
    unit: &'a str,
    /// What a weight is multiplied by to make a value.
    factor: u64,
    period: u64,
    /// What the measure comment says, if this is the selected one.
    comment: String,
}

impl<'a> Column<'a> {
    fn of(measure: &'a Measure) -> Self {
        let plain = |name, unit, period, comment: &str| Self {
            name,
            unit,
            factor: 1,
            period,
            comment: comment.into(),
        };
        let factor = measure.nanoseconds().unwrap_or(1);
        let time = |name, period, comment: &str| Self {
            factor,
            ..plain(name, "nanoseconds", period, comment)
        };
        match measure {
            Measure::CpuTime { frequency } => time("cpu", factor, &format!("cpu {frequency}")),
            Measure::OffCpu => time("off_cpu", 1, "off-cpu"),
            Measure::Locks => time("lock_wait", 1, "locks"),
            Measure::Wall => time("wall", 1, "wall"),
            Measure::Events { name, period } => plain(name, "count", *period, "events"),
            Measure::Counts { decimals: 0 } => plain("samples", "count", 1, "counts 0"),
            Measure::Counts { decimals } => {
                plain("scaled_samples", "count", 1, &format!("counts {decimals}"))
            }
            Measure::Other { name, unit } => plain(name, unit, 0, "other"),
        }
    }
}

fn header<'a>(
    profile: &Profile,
    columns: &[Column<'a>],
    strings: &mut Strings<'a>,
) -> io::Result<pb::Profile> {
    let (meta, total) = (&profile.meta, profile.total());
    let Column {
        period, comment, ..
    } = &columns[profile.selected()];
    let types = columns
        .iter()
        .map(|column| strings.value_type(column.name, column.unit));
    let mut sample_types: Vec<_> = types.collect();
    let weights = sample_types[profile.selected()];
    let has_counts = total.samples > 0 || total.weight == 0 && columns.len() == 1;
    if has_counts && columns.iter().all(|column| column.name != "samples") {
        sample_types.insert(0, strings.value_type("samples", "count"));
    }
    let mut comments = vec![format!("{}{comment}", about::MEASURE)];
    comments.extend(about::comments(profile)?);
    let start = meta
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    Ok(pb::Profile {
        sample_types,
        time_nanos: start.unwrap_or_default().as_nanos().try_into().unwrap_or(0),
        duration_nanos: meta.duration.as_nanos().try_into().unwrap_or(0),
        period_type: Some(weights),
        period: (*period).try_into().unwrap_or(0),
        comments: comments
            .into_iter()
            .map(|comment| strings.id(comment))
            .collect(),
        default_sample_type: weights.name,
        ..pb::Profile::default()
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Function {
    name: TextId,
    file: TextId,
    kind: Kind,
    language: Language,
}

/// Mappings, locations and functions. The id of each is its index in the file, plus one.
fn add_code<'a>(profile: &'a Profile, strings: &mut Strings<'a>, message: &mut pb::Profile) {
    // pprof takes the first mapping for the program.
    let mut modules: Vec<_> = profile.modules().enumerate().collect();
    modules.sort_by_key(|(_, module)| {
        let path = &module.path;
        !path.starts_with('/') || path.contains(".so") || path.ends_with(".map")
    });
    let mut mapping_ids = vec![0; modules.len()];
    for ((index, module), id) in modules.into_iter().zip(1..) {
        mapping_ids[index] = id;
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
    let mut functions: IndexSet<Function, FxBuildHasher> = IndexSet::default();
    for (location, id) in profile.locations().zip(1..) {
        if let Some(module) = location.module {
            let mapping = &mut message.mappings[mapping_ids[module.index()] as usize - 1];
            mapping.end = mapping.end.max(location.address.saturating_add(1));
            mapping.has_lines |= location.lines[0].line != 0;
            mapping.has_files = mapping.has_lines;
            mapping.has_inlined_calls |= location.lines.len() > 1;
        }
        let lines = location.lines.iter().rev().map(|source| pb::Line {
            function: functions
                .insert_full(Function {
                    name: source.function,
                    file: source.file,
                    kind: location.kind,
                    language: location.language,
                })
                .0 as u64
                + 1,
            line: source.line.into(),
        });
        message.locations.push(pb::Location {
            id,
            mapping: location
                .module
                .map_or(0, |module| mapping_ids[module.index()]),
            address: location.address,
            lines: lines.collect(),
        });
    }
    for (
        Function {
            name,
            file,
            kind,
            language,
        },
        id,
    ) in functions.into_iter().zip(1..)
    {
        let name = profile.text_of(name);
        // The kind and the language travel in the system name. One equal to the name would make pprof cut the
        // name's `<...>` and `(...)`.
        let language = language.name().map(|name| format!("_[{name}]"));
        let system_name = match (Role::of(kind, false).suffix(), language) {
            ("", None) => 0,
            (suffix, language) => {
                strings.id([name, suffix, &language.unwrap_or_default()].concat())
            }
        };
        message.functions.push(pb::Function {
            id,
            name: strings.id(name),
            system_name,
            file: strings.id(profile.text_of(file)),
        });
    }
}

fn labels<'a>(profile: &'a Profile, task: TaskId, strings: &mut Strings<'a>) -> Vec<pb::Label> {
    let (task, mut labels) = (profile.task_of(task), Vec::new());
    let mut add = |key: &'a str, text: &'a str, number, unit: &'a str| {
        let unit = if unit.is_empty() { 0 } else { strings.id(unit) };
        labels.push(pb::Label {
            key: strings.id(key),
            text: strings.id(text),
            number,
            unit,
        });
    };
    for (key, text) in [
        ("process", task.process),
        ("title", task.title),
        ("thread", task.thread),
        ("cgroup", task.cgroup),
    ] {
        if !text.is_empty() {
            add(key, text, 0, "");
        }
    }
    for (key, number) in [("pid", task.pid), ("tid", task.tid)] {
        if number != 0 {
            add(key, "", number.into(), "");
        }
    }
    for label in task.labels {
        let [key, text, unit] = [label.key, label.text, label.unit].map(|id| profile.text_of(id));
        // Another tool's file may have a label with no key, for which Parca refuses the whole.
        if !key.is_empty() {
            add(key, text, label.number, unit);
        }
    }
    labels
}
