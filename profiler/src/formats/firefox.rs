//! The Firefox Profiler's processed format: a timeline for each thread.

use std::{
    io::{self, Write},
    time::UNIX_EPOCH,
};

use fxprof_processed_profile::{
    self as fx, CategoryColor, CpuDelta, FrameFlags, FrameInfo, SamplingInterval, Timestamp,
    WeightType,
};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::printable;
use crate::profile::{
    Amount, GroupBy, Measure, Profile, Role, TaskId, ThreadState, TimedSample, View, ViewOptions,
};

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let measure = &profile.meta.measure;
    let mut name = profile.titled(options.title.as_ref());
    let mut timeline = profile.timeline().to_vec();
    if timeline.is_empty() {
        name += "; no times were kept, so the order of samples means nothing";
        timeline = end_to_end(profile);
    }
    timeline.sort_by_key(|timed| timed.nanoseconds);
    let interval = match measure {
        Measure::CpuTime { .. } => measure.nanoseconds().unwrap_or(1),
        _ => 1_000_000,
    };
    let start = profile.meta.start.unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH);
    let mut file = fx::Profile::new(
        &printable(&name),
        start.into(),
        SamplingInterval::from_nanos(interval),
    );
    file.set_symbolicated(true);

    let (weight_type, scale) = match (measure.unit(), measure.nanoseconds()) {
        ("samples", _) => (WeightType::Samples, 1.0 / measure.divisor() as f64),
        (_, Some(each)) => (WeightType::TracingMs, each as f64 / 1e6),
        ("bytes", None) => (WeightType::Bytes, 1.0),
        (_, None) => (WeightType::Samples, 1.0),
    };
    // The crate takes only 32-bit whole weights, and the format takes any. When ours do not fit,
    // it is given each sample's index, and the weights are put in afterwards.
    let fits = scale == 1.0
        && timeline
            .iter()
            .all(|timed| i32::try_from(timed.weight).is_ok());
    let threads = add_threads(&mut file, profile, &timeline, &weight_type);
    let view = View::new(profile, options, GroupBy::Picture);
    let frames = frames(&mut file, &view);
    let rows = profile.samples().zip(&view.rows);
    let mut stacks = FxHashMap::default();
    for (sample, row) in rows.filter(|(sample, _)| threads.contains_key(&sample.task)) {
        // The timeline has its own places for the process and the thread.
        let code = view
            .frames_of(row)
            .iter()
            .filter_map(|&frame| frames[frame as usize].clone());
        let stack = file.intern_stack_frames(threads[&sample.task], code);
        stacks.insert((sample.task, sample.stack), stack);
    }
    for (index, timed) in timeline.iter().enumerate() {
        let stack = stacks.get(&(timed.task, timed.stack)).copied().flatten();
        let on_cpu =
            measure.is_cpu_time() || *measure == Measure::Wall && !profile.is_waiting(timed.stack);
        let each = measure.nanoseconds().filter(|_| on_cpu).unwrap_or(0);
        let cpu = CpuDelta::from_nanos(timed.weight.saturating_mul(each));
        let time = Timestamp::from_nanos_since_reference(timed.nanoseconds);
        let weight = if fits {
            timed.weight as i32
        } else {
            index as i32
        };
        file.add_sample(threads[&timed.task], time, stack, cpu, weight);
    }
    if fits {
        return Ok(serde_json::to_writer(to, &file)?);
    }
    let mut json = serde_json::to_value(&file)?;
    for thread in json["threads"].as_array_mut().into_iter().flatten() {
        for weight in thread["samples"]["weight"]
            .as_array_mut()
            .into_iter()
            .flatten()
        {
            let timed = weight
                .as_u64()
                .and_then(|index| timeline.get(index as usize));
            *weight = timed.map(|timed| timed.weight as f64 * scale).into();
        }
    }
    Ok(serde_json::to_writer(to, &json)?)
}

/// For a profile with no timeline: each task's stacks, one after another.
fn end_to_end(profile: &Profile) -> Vec<TimedSample> {
    let each = profile.meta.measure.nanoseconds();
    let mut clocks: FxHashMap<TaskId, u64> = FxHashMap::default();
    let mut samples: Vec<_> = profile.samples().collect();
    samples.retain(|sample| sample.amount != Amount::default());
    samples.sort_by(|a, b| profile.frames_of(a.stack).cmp(profile.frames_of(b.stack)));
    let timed = |sample: crate::profile::Sample| {
        let (clock, weight) = (clocks.entry(sample.task).or_default(), sample.amount.weight);
        *clock = clock.saturating_add(each.map_or(1_000_000, |each| each.saturating_mul(weight)));
        TimedSample {
            nanoseconds: *clock,
            task: sample.task,
            stack: sample.stack,
            weight,
            is_counted: true,
        }
    };
    samples.into_iter().map(timed).collect()
}

struct Track {
    start: u64,
    weight: u64,
}

/// A thread that was renamed, or that ran another program, keeps one track, under its last name.
fn add_threads(
    file: &mut fx::Profile,
    profile: &Profile,
    timeline: &[TimedSample],
    weight_type: &WeightType,
) -> FxHashMap<TaskId, fx::ThreadHandle> {
    let mut weights: IndexMap<TaskId, Track> = IndexMap::new();
    for timed in timeline {
        let Track { weight, .. } = weights.entry(timed.task).or_insert(Track {
            start: timed.nanoseconds,
            weight: 0,
        });
        *weight = weight.saturating_add(timed.weight);
    }
    let (mut processes, mut threads) = (FxHashMap::default(), FxHashMap::default());
    let mut handles = FxHashMap::default();
    for (&id, &Track { start, .. }) in &weights {
        let (task, start) = (
            profile.task_of(id),
            Timestamp::from_nanos_since_reference(start),
        );
        let names = [task.process, task.thread, "all"];
        let [process_name, thread_name] = [0, 1].map(|first| {
            printable(
                names[first..]
                    .iter()
                    .find(|name| !name.is_empty())
                    .unwrap_or(&""),
            )
        });
        // Without numbers, only names tell tasks apart.
        let key = |number, name| (number, if number == 0 { name } else { "" });
        let process_key = key(task.pid, task.process);
        let process = *processes
            .entry(process_key)
            .or_insert_with(|| file.add_process("", task.pid, start));
        let thread = *threads
            .entry((process_key, key(task.tid, task.thread)))
            .or_insert_with(|| file.add_thread(process, task.tid, start, task.tid == task.pid));
        file.set_process_name(process, &process_name);
        file.set_thread_name(thread, &thread_name);
        file.set_thread_samples_weight_type(thread, weight_type.clone());
        handles.insert(id, thread);
    }
    match weights.iter().max_by_key(|(_, track)| track.weight) {
        Some((heaviest, _)) => file.add_initial_selected_thread(handles[heaviest]),
        // The viewer refuses a profile with no thread.
        None => {
            let start = Timestamp::from_nanos_since_reference(0);
            let process = file.add_process("no samples", 0, start);
            file.add_thread(process, 0, start, true);
        }
    }
    handles
}

/// For each of the view's frames; none for those that name a task.
fn frames(file: &mut fx::Profile, view: &View) -> Vec<Option<FrameInfo>> {
    let user = file.add_category("User", CategoryColor::Yellow);
    let inlined = file.add_subcategory(user, "Inlined");
    let kernel = file.add_category("Kernel", CategoryColor::Orange);
    let jit = file.add_category("JIT", CategoryColor::Green);
    let waiting = file.add_category("Off CPU", CategoryColor::Blue);
    let info = |frame: &crate::profile::DisplayFrame| {
        let category_pair = match frame.role {
            Role::Task => return None,
            Role::User => user.into(),
            Role::Inlined => inlined,
            Role::Kernel => kernel.into(),
            Role::Jit => jit.into(),
            Role::Marker if ThreadState::of_marker(&frame.name) != ThreadState::Running => {
                waiting.into()
            }
            Role::Marker => fx::CategoryHandle::OTHER.into(),
        };
        Some(FrameInfo {
            frame: fx::Frame::Label(file.intern_string(&printable(&frame.name))),
            category_pair,
            flags: FrameFlags::empty(),
        })
    };
    view.frames.iter().map(info).collect()
}
