//! Making a profile of a `perf.data` file, by replaying its records through the pipeline.

mod files;
mod kernel;
mod machine;
mod remedies;
mod samples;
mod tasks;

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use linux_perf_data::PerfFile;
use linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawEventRecord, RecordType,
    constants::PERF_RECORD_MISC_FORK_EXEC,
};

use self::{
    files::{Files, RecordedMapping},
    kernel::RecordedKernel,
    machine::Machine,
    samples::{Event, Frames},
    tasks::Tasks,
};
use super::{binary::perf_cache, pipeline::Pipeline, symbols};
use crate::{
    formats::{
        input::{
            Loaded, Reading,
            limits::{Budget, TOO_HEAVY},
            weights::{Periods, set_measure},
        },
        perf_data::{PerfData, damaged},
    },
    profile::{Losses, Meta, Pace, Summary, file_name, grouped},
    sys::procfs::Mapped,
};

/// How many of a file's other events are named in a remark.
const MAX_EVENTS: usize = 16;

pub fn read(mut data: PerfData, reading: Reading, options: &symbols::Options) -> Result<Loaded> {
    let mut events = Event::all_of(&data.description);
    let first = events.iter().find(|event| !event.is_dummy);
    let chosen = (reading.event.map(samples::name_of))
        .or(first.map(|event| event.name.clone()))
        .unwrap_or_default();
    for event in events.iter_mut().filter(|event| event.name == chosen) {
        event.choose()?;
    }

    let machine = Machine::of(&data, &options.debug_dirs);
    let mut options = options.clone();
    options.debug_dirs.extend(perf_cache());
    let kernel = RecordedKernel::new(&machine, &options.debug_dirs);
    let kernel = Arc::new(Mutex::new(kernel));
    options.kernel_lookup = Some(kernel.clone());
    let mut replay = Replay {
        files: Files::new(&data.description, options.debug_dirs.clone()),
        pipeline: Pipeline::for_recording(&options, reading.timeline),
        machine,
        kernel,
        events,
        tasks: Tasks::default(),
        frames: Frames::default(),
        totals: Totals::default(),
        budget: Budget::default(),
    };
    data.preview_mappings(&mut |_, record| match mapping_of(&parse(record)?) {
        Some(mapping) => replay.files.preview(&mapping, &mut replay.budget),
        None => Ok(()),
    })?;
    data.replay(&mut |event, record| replay.take(event, record))?;
    replay.finish(chosen, &data.description)
}

struct Replay {
    machine: Machine,
    events: Vec<Event>,
    files: Files,
    kernel: Arc<Mutex<RecordedKernel>>,
    tasks: Tasks,
    pipeline: Pipeline,
    frames: Frames,
    totals: Totals,
    budget: Budget,
}

#[derive(Default)]
struct Totals {
    weight: u64,
    periods: Option<Periods>,
    /// From the first sample to the last.
    times: Option<Range<u64>>,
    /// Records of any type that found perf's ring full.
    lost_records: u64,
    /// Mostly the same ones, as perf 6.1 and later count them again at the end.
    lost_samples: u64,
}

fn parse<'a>(record: &RawEventRecord<'a>) -> Result<EventRecord<'a>> {
    let parsed = record.parse().ok();
    parsed.with_context(|| damaged("a record is too small for its type"))
}

/// The mapping of code in a record.
fn mapping_of(record: &EventRecord) -> Option<RecordedMapping> {
    let (mut mapped, mut build_id) = (Mapped::default(), Vec::new());
    let (pid, mode, start, length, offset, path) = match record {
        EventRecord::Mmap(map) if map.is_executable => {
            let (start, offset) = (map.address, map.page_offset);
            (map.pid, map.cpu_mode, start, map.length, offset, map.path)
        }
        EventRecord::Mmap2(map)
            if map.protection & libc::PROT_EXEC as u32 != 0 || map.cpu_mode == CpuMode::Kernel =>
        {
            match &map.file_id {
                Mmap2FileId::BuildId(id) => build_id.clone_from(id),
                Mmap2FileId::InodeAndVersion(file) => {
                    (mapped.major, mapped.minor) = (file.major, file.minor);
                    (mapped.inode, mapped.generation) = (file.inode, file.inode_generation);
                }
            }
            let (start, offset) = (map.address, map.page_offset);
            (map.pid, map.cpu_mode, start, map.length, offset, map.path)
        }
        _ => return None,
    };
    (mapped.start, mapped.end) = (start, start.saturating_add(length));
    (mapped.offset, mapped.path) = (offset, path.as_slice().into_owned());
    matches!(mode, CpuMode::Kernel | CpuMode::User).then_some(RecordedMapping {
        pid: (mode == CpuMode::User).then_some(pid as u32),
        mapped,
        build_id,
    })
}

impl Replay {
    fn take(&mut self, event: usize, record: &RawEventRecord) -> Result<()> {
        if record.record_type == RecordType::SAMPLE {
            self.events[event].samples += 1;
            if !self.events[event].is_chosen {
                return Ok(());
            }
        }
        let (processes, totals) = (&mut self.pipeline.processes, &mut self.totals);
        match parse(record)? {
            EventRecord::Sample(recorded) => {
                let (event, machine) = (&self.events[event], &self.machine);
                let mut sample = self.tasks.sample_of(&recorded)?;
                sample.period = recorded.period.unwrap_or(event.period);
                let weight = totals.weight.checked_add(sample.period);
                totals.weight = weight.context(TOO_HEAVY)?;
                Periods::note(&mut totals.periods, sample.period);
                let time = sample.tag.time;
                let times = totals.times.get_or_insert(time..time);
                *times = times.start.min(time)..times.end.max(time);

                let pid = sample.space.pid;
                let is_executing = self.tasks.is_executing(pid);
                let (kernel, user) = self.frames.split(&recorded, event, is_executing);
                let perf_map = || machine.perf_map(pid);
                let bytes = self.pipeline.add_recorded(sample, kernel, user, &perf_map);
                if bytes > 0 {
                    self.budget.entry(bytes)?;
                }
            }
            EventRecord::Comm(comm) => self.tasks.rename(&comm, processes)?,
            EventRecord::Fork(fork) => {
                // perf makes up such forks for the processes that ran before it.
                let is_real = record.misc & PERF_RECORD_MISC_FORK_EXEC == 0;
                self.tasks.fork(&fork, is_real, processes)?;
            }
            EventRecord::Exit(exit) => self.tasks.exit(exit.tid as u32, processes),
            EventRecord::Lost(lost) => {
                totals.lost_records = totals.lost_records.saturating_add(lost.count);
            }
            EventRecord::Throttle(_) => self.pipeline.aggregator.counts.throttled += 1,
            EventRecord::Raw(raw) if raw.record_type == RecordType::LOST_SAMPLES => {
                let count = raw.data.as_slice().first_chunk().copied();
                let count = count.map_or(0, u64::from_le_bytes);
                totals.lost_samples = totals.lost_samples.saturating_add(count);
            }
            other => match mapping_of(&other) {
                Some(mapping @ RecordedMapping { pid: Some(pid), .. }) => {
                    let time = record.timestamp().unwrap_or(0);
                    let code =
                        (self.files).open(&mapping, time, &self.machine, &mut self.budget)?;
                    self.tasks.map(pid, &mapping.mapped, code, processes)?;
                }
                Some(mapping) => {
                    self.budget.entry(mapping.mapped.path.len())?;
                    let mut kernel = self.kernel.lock().unwrap_or_else(PoisonError::into_inner);
                    kernel.map(&mapping);
                }
                None => {}
            },
        }
        Ok(())
    }

    fn finish(self, chosen: String, description: &PerfFile) -> Result<Loaded> {
        let (taken, others): (Vec<&Event>, Vec<_>) =
            self.events.iter().partition(|event| event.is_chosen);
        let others = others.iter().filter(|event| event.samples > 0);
        let others = others.map(|event| format!("{} ({})", event.name, grouped(event.samples)));
        let others = others.take(MAX_EVENTS).collect::<Vec<_>>().join(", ");
        let Some(times) = self.totals.times else {
            ensure!(
                !others.is_empty(),
                "the file has no samples. Record for longer, or with a higher -F"
            );
            bail!("no sample is of the event {chosen}. The file has {others}. --event picks one");
        };
        let mut remarks = Vec::new();
        if !others.is_empty() {
            let count = grouped(taken.iter().map(|event| event.samples).sum());
            remarks.push(format!(
                "took the {count} samples of {chosen}, and left {others}. --event picks another"
            ));
        }
        let meta = Meta {
            start: wall_time(description, times.start),
            duration: Duration::from_nanos(times.end - times.start),
            target: command_line(description).unwrap_or_default(),
            host: self.machine.host,
            ..Meta::default()
        };
        let summary = Summary {
            duration: meta.duration,
            losses: Losses {
                ring_full: self.totals.lost_records.max(self.totals.lost_samples),
                ..Losses::default()
            },
            ..Summary::default()
        };
        let mut profile = self.pipeline.finish_recorded(meta, summary, times.start);
        set_measure(&mut profile, chosen, self.totals.periods);
        profile.summary.pace = Pace::of(&profile.meta.measure);
        profile.summary.handed_over = 0;
        remedies::reword(&mut profile.summary, taken[0], &self.files);
        if !taken[0].has_call_graphs() {
            profile.notes.push("no call graphs".into());
            remarks.push("it has no callers. Record with `perf record --call-graph dwarf`".into());
        }
        if self.totals.lost_records > 0 {
            remarks.push(
                "perf lost records. If they told of new code, its frames are unknown or misnamed. \
                 Give `perf record` a larger -m"
                    .into(),
            );
        }
        Ok(Loaded { profile, remarks })
    }
}

/// Only a recording that was made with `-k` ties its clock to the date.
fn wall_time(description: &PerfFile, time: u64) -> Option<SystemTime> {
    let clock = description.clock_data().ok()??;
    let since_1970 = (clock.wall_clock_ns.checked_add(time)?).checked_sub(clock.clockid_time_ns)?;
    Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(since_1970))
}

fn command_line(description: &PerfFile) -> Option<String> {
    let mut words = description.cmdline().ok()??;
    let program = words.first_mut()?;
    *program = file_name(program);
    Some(words.join(" "))
}
