//! Replaying a stream of samples through the pipeline, with no kernel.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use profiler_common::{
    records::{Sample, Tag},
    walk::End,
};

use super::{Period, Settings, Summary, pipeline::Pipeline};
use crate::{
    kernel::{self, Batch, Change, Event, Halves, Mapped, Plan, Rate, Sampler, What},
    profile::{Measure, Meta},
    symbols,
    target::Selector,
};

const MEASURE: Measure = Measure::CpuTime { frequency: 999 };

fn settings() -> Settings {
    let plan = Plan {
        event: Some((Event::cpu_clock(), Rate::Frequency(999))),
        off_cpu: false,
        halves: Halves {
            user: true,
            kernel: true,
        },
        include_idle: false,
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

#[test]
fn a_walk_with_old_regions_is_cut_where_the_code_was_replaced() {
    const PID: u32 = 5_000_000;
    let change = |time, what| Change {
        time,
        pid: PID,
        what,
    };
    let map = |time, start: u64, path: &str| {
        let (path, inode) = (path.as_bytes().to_vec(), time);
        change(
            time,
            What::Mapped(Mapped {
                start,
                end: start + 0x1000,
                inode,
                path,
                ..Mapped::default()
            }),
        )
    };
    let changes = [
        change(1, What::Executed),
        map(2, 0x1000, "/none/main"),
        map(3, 0x2000, "/none/old"),
        map(20, 0x2000, "/none/new"),
    ];
    let mut batch = Batch::default();
    for (time, as_of) in [(15, 10), (25, 10), (26, 10), (35, 30)] {
        let mut sample = Sample {
            as_of,
            end: End::ROOT,
            user_frames: 3,
            ..Sample::zeroed()
        };
        (sample.tag.kind, sample.tag.time, sample.space.pid) = (Tag::SAMPLE, time, PID);
        batch
            .push(bytemuck::cast_slice(&record(
                &sample,
                &[0x1010, 0x2020, 0x1030],
            )))
            .unwrap();
    }
    let mut pipeline = Pipeline::new(&Selector::Everything, &settings(), &MEASURE);
    pipeline.take(&changes, &batch, 40, None);

    let period = Period {
        meta: Meta::default(),
        tally: pipeline.next_tally(&[]),
        summary: Summary::default(),
    };
    let (profile, summary) = period.finish();
    let name = |&it: &_| profile.line_of(profile.location_of(it).lines[0]).function;
    let line = |it: crate::profile::Sample| {
        let names: Vec<&str> = profile.stack_of(it.stack).iter().map(name).collect();
        format!("{} {}", names.join(";"), it.amount.samples)
    };
    assert_eq!(
        profile.samples().map(line).collect::<Vec<_>>(),
        [
            "main+0x30;old+0x20;main+0x10 1",
            "[truncated];new+0x20;main+0x10 2",
            "main+0x30;new+0x20;main+0x10 1"
        ]
    );
    assert_eq!((summary.samples, summary.truncated()), (4, 2));
}

/// Records the process in `REPLAY_PID`, then replays what the kernel walked as 256 threads.
#[test]
#[ignore = "a benchmark, which `cargo xtask bench replay` runs"]
fn sustained_rate() {
    const THREADS: u32 = 256;
    let selector = Selector::Pids(vec![std::env::var("REPLAY_PID").unwrap().parse().unwrap()]);
    let mut sampler = Sampler::load(&selector, &settings().plan).unwrap();
    let mut pipeline = Pipeline::new(&selector, &settings(), &MEASURE);
    let (mut batch, mut stream) = (Batch::default(), Vec::new());
    sampler.set_running(true).unwrap();
    while stream.len() < 5000 {
        std::thread::sleep(Duration::from_millis(10));
        sampler.read(&mut batch);
        pipeline.take(&[], &batch, kernel::now(), sampler.tables.as_mut());
        let walked = batch.samples().filter(|it| it.handed_over.is_none());
        stream.extend(
            walked.map(|it| record(it.sample, &[it.user_frames, it.kernel_frames].concat())),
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
            pipeline.take(&[], &batch, kernel::now(), None);
        }
    }
    assert!(pipeline.tally.counts.samples >= replayed.into());
    println!(
        "samples a second: {:.0}",
        f64::from(replayed) / began.elapsed().as_secs_f64()
    );
}
