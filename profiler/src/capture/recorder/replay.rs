//! The benchmark of the pipeline: samples that the kernel took once, replayed again and again.

use std::time::{Duration, Instant};

use profiler_common::records::Sample;

use super::Settings;
use crate::{
    capture::{
        bpf::{Event, Halves, Plan, Rate, Sampler, Tables},
        targets::Selector,
    },
    profile::Measure,
    stacks::{
        pipeline::{Inquiry, Pipeline, SampleBatch},
        symbols,
    },
    sys::clock,
};

const MEASURE: Measure = Measure::CpuTime { frequency: 999 };

fn settings() -> Settings {
    let plan = Plan {
        event: Some((Event::cpu_clock(), Rate::Frequency(999))),
        off_cpu: false,
        inquiry: Inquiry::None,
        true_wait_times: false,
        halves: Halves {
            user: true,
            kernel: true,
        },
        include_idle: false,
        scripts: false,
        heap: None,
    };
    Settings {
        plan,
        timeline: false,
        symbols: symbols::Options::default(),
    }
}

/// A sample as it is in the ring.
fn record(sample: &Sample, frames: &[u64]) -> Vec<u64> {
    [bytemuck::cast_slice(bytemuck::bytes_of(sample)), frames].concat()
}

/// Records the process in `REPLAY_PID`, then replays what the kernel walked as 256 threads.
#[test]
#[ignore = "a benchmark, which `cargo xtask bench replay` runs"]
fn sustained_rate() {
    const THREADS: u32 = 256;
    let selector = Selector::Pids(vec![std::env::var("REPLAY_PID").unwrap().parse().unwrap()]);
    let mut sampler = Sampler::load(&selector, &settings().plan).unwrap();
    let mut pipeline = Pipeline::new(&selector.scope(), &settings().symbols, false, &MEASURE);
    let (mut batch, mut stream) = (SampleBatch::default(), Vec::new());
    sampler.set_running(true).unwrap();
    while stream.len() < 5000 {
        std::thread::sleep(Duration::from_millis(10));
        sampler.read(&mut batch);
        pipeline.take(&[], &batch, clock::now(), sampler.tables.as_mut());
        let walked = batch.samples().filter(|raw| raw.handed_over.is_none());
        stream.extend(
            walked.map(|raw| record(raw.sample, &[raw.user_frames, raw.kernel_frames].concat())),
        );
    }
    drop(sampler);

    let (began, mut replayed) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(3) {
        for records in stream.chunks_mut(1000) {
            batch.clear();
            for record in records {
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(record);
                let sample: &mut Sample =
                    bytemuck::from_bytes_mut(&mut bytes[..size_of::<Sample>()]);
                sample.tid = replayed % THREADS;
                batch.push(bytes).unwrap();
                replayed += 1;
            }
            pipeline.take(&[], &batch, clock::now(), None::<&mut Tables>);
        }
    }
    assert!(pipeline.aggregator.counts.samples >= replayed.into());
    println!(
        "samples a second: {:.0}",
        f64::from(replayed) / began.elapsed().as_secs_f64()
    );
}
