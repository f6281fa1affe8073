//! Reading pprof: our own files whole, and what the model can hold of other tools'.

use std::{
    io::{BufReader, Read},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use rustc_hash::FxHashMap;

use super::{MEASURE_COMMENT, NOTE_COMMENT, TARGET_COMMENT, fields, messages as pb};
use crate::{
    formats::input::{
        Loaded, Reading,
        limits::{Budget, TOO_HEAVY},
    },
    profile::{
        Kind, LineIds, Location, LocationId, Measure, Module, ModuleId, Placement, Profile, Role,
        Task, TextId, UNKNOWN, file_name,
    },
};

pub fn read(source: impl Read, reading: Reading) -> Result<Loaded> {
    let mut budget = Budget::default();
    let (mut tables, samples) = split(source, &mut budget)?;
    let strings = std::mem::take(&mut tables.strings).into_iter();
    let file = File {
        strings: strings
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect(),
        tables,
    };
    let mut loaded = Loaded {
        profile: Profile::default(),
        remarks: Vec::new(),
    };
    let columns = file.columns(reading.event, &mut loaded.remarks)?;
    let profile = &mut loaded.profile;
    let locations = file.locations(profile, &mut budget)?;
    let mut rest = samples.as_slice();
    for number in 1.. {
        if rest.is_empty() {
            break;
        }
        let sample = pb::Sample::decode_length_delimited(&mut rest).map_err(damaged);
        let added = sample.and_then(|sample| file.add(&sample, columns, &locations, profile));
        added
            .and_then(|frames| budget.sample(profile, frames))
            .with_context(|| format!("sample {number}"))?;
    }
    file.describe(columns, profile)?;
    if file.tables.functions.is_empty() && !file.tables.locations.is_empty() {
        let remedy = "pprof -proto BINARY FILE";
        loaded.remarks.push(format!(
            "the file has addresses but no names. `{remedy}` adds them"
        ));
    }
    Ok(loaded)
}

fn damaged(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the file is damaged or cut short: {error}")
}

/// Everything but the samples, and the samples still encoded: they may come before their names.
fn split(source: impl Read, budget: &mut Budget) -> Result<(pb::Profile, Vec<u8>)> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let (mut tables, mut samples) = (pb::Profile::default(), Vec::new());
    let (mut field, mut offset) = (Vec::new(), 0);
    loop {
        let place = || format!("byte {offset}");
        let taken = match fields::next(&mut source, &mut field).with_context(place)? {
            None => return Ok((tables, samples)),
            Some((fields::SAMPLE_KEY, start)) => budget.entry(field.len()).and_then(|()| {
                prost::encode_length_delimiter(field.len() - start, &mut samples)?;
                samples.extend_from_slice(&field[start..]);
                Ok(())
            }),
            // Two bytes can decode to a 16-byte line.
            Some(_) => (budget.entry(8 * field.len()))
                .and_then(|()| tables.merge(&*field).map_err(damaged)),
        };
        taken.with_context(place)?;
        offset += field.len();
    }
}

/// Which of a sample's values to take.
#[derive(Clone, Copy)]
struct Columns {
    weight: usize,
    samples: Option<usize>,
}

/// A name, a source file, and the kind if that is not the user's.
type Function = (TextId, TextId, Option<Kind>);

struct File {
    tables: pb::Profile,
    strings: Vec<String>,
}

fn find<T: Copy>(table: &FxHashMap<u64, T>, what: &str, id: u64) -> Result<T> {
    let found = table.get(&id).copied();
    found.ok_or_else(|| damaged(format_args!("it has no {what} {id}")))
}

impl File {
    fn string(&self, id: u64) -> Result<&str> {
        let found = self.strings.get(id as usize).map(String::as_str);
        found.ok_or_else(|| damaged(format_args!("it has no string {id}")))
    }

    fn columns(&self, event: Option<&str>, remarks: &mut Vec<String>) -> Result<Columns> {
        let names = self
            .tables
            .sample_types
            .iter()
            .take(1000)
            .map(|kind| self.string(kind.name));
        let names: Vec<&str> = names.collect::<Result<_>>()?;
        let last = names
            .len()
            .checked_sub(1)
            .ok_or_else(|| damaged("it has no sample type"))?;
        let find = |name| names.iter().position(|known| *known == name);
        let default = find(self.string(self.tables.default_sample_type)?).unwrap_or(last);
        let weight = match event.map(|event| (event, find(event))) {
            None => default,
            Some((_, Some(column))) => column,
            Some((name, None)) => bail!(
                "no sample type is named {name}. The file has {}",
                names.join(", ")
            ),
        };
        let others = names
            .iter()
            .filter(|name| !["samples", names[weight]].contains(name));
        let others = others.copied().collect::<Vec<_>>().join(", ");
        if event.is_none() && !others.is_empty() {
            remarks.push(format!(
                "took {}, and left {others}. --event picks another",
                names[weight]
            ));
        }
        let samples = find("samples").or(find("sample"));
        Ok(Columns { weight, samples })
    }

    fn modules(
        &self,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FxHashMap<u64, ModuleId>> {
        let module = |mapping: &pb::Mapping| {
            let (path, build_id) = (self.string(mapping.path)?, self.string(mapping.build_id)?);
            budget.entry(path.len() + build_id.len())?;
            let module = profile.insert_module(Module {
                path: path.to_owned(),
                build_id: build_id.to_owned(),
                placement: (mapping.start != 0 || mapping.file_offset != 0).then_some(Placement {
                    start: mapping.start,
                    end: mapping.end,
                    file_offset: mapping.file_offset,
                }),
            });
            Ok((mapping.id, module))
        };
        self.tables.mappings.iter().map(module).collect()
    }

    fn functions(
        &self,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FxHashMap<u64, Function>> {
        let function = |function: &pb::Function| {
            let (name, system_name) = (
                self.string(function.name)?,
                self.string(function.system_name)?,
            );
            let file = self.string(function.file)?;
            budget.entry(name.len() + file.len())?;
            let is_its = |kind: &Kind| {
                system_name.strip_prefix(name) == Some(Role::of(*kind, false).suffix())
            };
            let kind = [Kind::Kernel, Kind::Jit].into_iter().find(is_its);
            let name = [name, system_name]
                .into_iter()
                .find(|name| !name.is_empty());
            Ok((
                function.id,
                (
                    profile.text(name.unwrap_or(UNKNOWN)),
                    profile.text(file),
                    kind,
                ),
            ))
        };
        self.tables.functions.iter().map(function).collect()
    }

    fn locations(
        &self,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FxHashMap<u64, LocationId>> {
        let (modules, functions) = (
            self.modules(profile, budget)?,
            self.functions(profile, budget)?,
        );
        let is_ours = self.comment(MEASURE_COMMENT).next().is_some();
        let location = |location: &pb::Location| {
            let module = (location.mapping != 0)
                .then(|| find(&modules, "mapping", location.mapping))
                .transpose()?;
            let path = module.map_or("", |module| &profile.module_of(module).path);
            let is_kernel = !is_ours && (path.starts_with("[kernel") || path.ends_with("/vmlinux"));
            let mut kind = if is_kernel { Kind::Kernel } else { Kind::User };
            let mut lines = Vec::new();
            for line in location.lines.iter().rev() {
                let (function, file, its_kind) = find(&functions, "function", line.function)?;
                let line = line.line.try_into().unwrap_or(0);
                lines.push(LineIds {
                    function,
                    file,
                    line,
                });
                kind = its_kind.unwrap_or(kind);
            }
            if lines.is_empty() && !path.is_empty() {
                let name = format!("[{}]", file_name(path).trim_matches(['[', ']']));
                budget.entry(name.len())?;
                lines.push(profile.line(&crate::profile::Line::named(&name)));
            }
            let (address, lines) = (location.address, lines.into());
            Ok((
                location.id,
                profile.insert_location(Location {
                    kind,
                    module,
                    address,
                    lines,
                }),
            ))
        };
        self.tables.locations.iter().map(location).collect()
    }

    /// Gives the sample's depth.
    fn add(
        &self,
        sample: &pb::Sample,
        columns: Columns,
        locations: &FxHashMap<u64, LocationId>,
        profile: &mut Profile,
    ) -> Result<usize> {
        let (values, types) = (sample.values.len(), self.tables.sample_types.len());
        ensure!(
            values == types,
            damaged(format_args!("{values} values for {types} sample types"))
        );
        let value = |column: usize| {
            let value = sample.values[column];
            let negative =
                "is negative, as in a difference of profiles. To compare them, use `profiler diff`";
            u64::try_from(value).map_err(|_| anyhow!("the value {value} {negative}"))
        };
        let (weight, samples) = (
            value(columns.weight)?,
            columns.samples.map_or(Ok(0), value)?,
        );
        ensure!(
            profile.total().weight.checked_add(weight).is_some(),
            TOO_HEAVY
        );
        let stack = sample
            .locations
            .iter()
            .rev()
            .map(|&id| find(locations, "location", id));
        let stack: Vec<LocationId> = stack.collect::<Result<_>>()?;
        let depth = stack
            .iter()
            .map(|&id| profile.location_of(id).lines.len())
            .sum();
        let mut task = Task::default();
        for label in &sample.labels {
            let text = self.string(label.text)?;
            let number = || text.parse().or(label.number.try_into()).unwrap_or(0);
            match self.string(label.key)? {
                "process" => task.process = text,
                "thread" => task.thread = text,
                "cgroup" => task.cgroup = text,
                "pid" => task.pid = number(),
                "tid" => task.tid = number(),
                _ => {}
            }
        }
        if weight > 0 || samples > 0 {
            let (task, stack) = (profile.task(task), profile.stack(&stack));
            profile.add(task, stack, samples, weight);
        }
        Ok(depth)
    }

    /// What follows `prefix`, in each comment that starts with it.
    fn comment(&self, prefix: &str) -> impl Iterator<Item = &str> {
        let comments = self.tables.comments.iter().take(100);
        comments.filter_map(move |&id| self.string(id).ok()?.strip_prefix(prefix))
    }

    /// Sets the measure and the rest of what the file says of itself.
    fn describe(&self, columns: Columns, profile: &mut Profile) -> Result<()> {
        let tables = &self.tables;
        let column = tables.sample_types[columns.weight];
        let (name, unit) = (self.string(column.name)?, self.string(column.unit)?);
        let period = u64::try_from(tables.period).unwrap_or(0);
        let saved = self.comment(MEASURE_COMMENT).next().unwrap_or("");
        let (saved, figure) = saved.split_once(' ').unwrap_or((saved, ""));
        let other = Measure::Other {
            name: name.into(),
            unit: unit.into(),
        };
        let measure = match (saved, figure.parse::<u32>(), name, unit) {
            ("cpu", Ok(frequency @ 1..=1_000_000_000), "cpu", "nanoseconds") => {
                Measure::CpuTime { frequency }
            }
            ("off-cpu", _, "off_cpu", "nanoseconds") => Measure::OffCpu,
            ("wall", _, "wall", "nanoseconds") => Measure::Wall,
            ("counts", Ok(decimals @ 0..=18), "scaled_samples", _) => Measure::Counts { decimals },
            (_, _, "samples", "count") => Measure::default(),
            ("events", _, _, "count") => Measure::Events {
                name: name.into(),
                period,
            },
            ("", _, "cpu", "nanoseconds") => Measure::at_period(period).unwrap_or(other.clone()),
            _ => other.clone(),
        };
        // Another tool may have merged or scaled the file since, so the figures have the last word.
        let each = measure
            .nanoseconds()
            .filter(|_| measure != other)
            .unwrap_or(1);
        let is_whole = profile
            .samples()
            .all(|sample| sample.amount.weight % each == 0);
        match is_whole {
            true => profile.reweigh(measure, |weight| weight / each),
            false => profile.meta.measure = other,
        }
        let time = |nanoseconds: i64| Duration::from_nanos(nanoseconds.max(0) as u64);
        profile.meta.start = (tables.time_nanos > 0).then(|| UNIX_EPOCH + time(tables.time_nanos));
        profile.meta.duration = time(tables.duration_nanos);
        profile.meta.target = self.comment(TARGET_COMMENT).next().unwrap_or("").to_owned();
        profile.notes = self.comment(NOTE_COMMENT).map(str::to_owned).collect();
        Ok(())
    }
}
