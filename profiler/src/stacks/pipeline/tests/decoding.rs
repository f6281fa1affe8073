//! Putting records together as samples, and placing their frames in time.

use profiler_common::records::{PAGE, Page};
use proptest::prelude::*;

use super::*;
use crate::testing;

fn handover(source: u32, time: u64) -> Vec<u64> {
    let tag = Tag {
        source,
        ..tag(Tag::HANDOVER, time)
    };
    record(
        &Handover {
            tag,
            ..Handover::zeroed()
        },
        &[],
    )
}

fn page(source: u32, time: u64, address: u64) -> Vec<u64> {
    let tag = Tag {
        source,
        ..tag(Tag::PAGE, time)
    };
    record(
        &Page {
            tag,
            address,
            bytes: [source as u8; PAGE],
        },
        &[],
    )
}

fn handed_over_sample(source: u32, time: u64) -> Vec<u64> {
    let mut sample = sample(PID, time, WalkEnd::NO_TABLE, 2);
    sample.tag.source = source;
    record(&sample, &[1, 2, 3])
}

fn interleaved() -> Vec<Vec<u64>> {
    vec![
        handover(1, 10),
        handover(2, 11),
        page(2, 11, 0x8000),
        page(1, 10, 0x3000),
        page(1, 10, 0x4000),
        handed_over_sample(2, 11),
        handed_over_sample(1, 10),
    ]
}

#[test]
fn each_sample_gets_its_own_pages_across_cpus_and_batches() {
    let mut batch = SampleBatch::default();
    for (index, record) in interleaved().iter().enumerate() {
        if index == 4 {
            batch.clear();
        }
        batch.push(bytemuck::cast_slice(record)).unwrap();
    }
    let samples: Vec<RawSample> = batch.samples().collect();
    assert_eq!(samples.len(), 2);
    for (raw, pages) in samples.iter().zip([&[0x8000][..], &[0x3000, 0x4000]]) {
        let stack = raw.handed_over.unwrap();
        assert_eq!(stack.pages, pages);
        assert_eq!(
            stack.bytes,
            vec![raw.sample.tag.source as u8; pages.len() * PAGE]
        );
        assert_eq!(
            (raw.user_frames, raw.kernel_frames),
            (&[1, 2][..], &[3][..])
        );
    }
}

#[test]
fn a_sample_never_takes_the_stack_of_one_that_was_lost() {
    let mut batch = SampleBatch::default();
    for record in [handover(1, 10), page(1, 10, 0), handed_over_sample(1, 20)] {
        batch.push(bytemuck::cast_slice(&record)).unwrap();
    }
    assert!(batch.samples().next().unwrap().handed_over.is_none());
}

#[test]
fn a_walk_with_old_regions_is_cut_where_the_code_was_replaced() {
    let walked = |(time, as_of)| {
        let sample = Sample {
            as_of,
            ..sample(PID, time, WalkEnd::ROOT, 3)
        };
        record(&sample, &[0x1010, 0x2020, 0x1030])
    };
    let mut replay = Replay::of_cpu_time();
    replay.read(
        40,
        &[map(3, 0x2000, "/none/old"), map(20, 0x2000, "/none/new")],
        &[(15, 10), (25, 10), (26, 10), (35, 30)].map(walked),
    );
    assert_eq!(
        replay.cut(&[]),
        [
            "[truncated];new+0x20;main+0x10 2",
            "main+0x30;new+0x20;main+0x10 1",
            "main+0x30;old+0x20;main+0x10 1",
        ]
    );
}

proptest! {
    #![proptest_config(testing::seeded(256))]
    #[test]
    fn a_damaged_record_is_refused_or_read_within_its_bounds(which in 0..7_usize, damage in testing::damage()) {
        let mut records = interleaved();
        let header = records[which].len().min(size_of::<Sample>() / 8);
        testing::overwrite(bytemuck::cast_slice_mut(&mut records[which][..header]), &damage);
        let mut batch = SampleBatch::default();
        for record in &records {
            batch.push(bytemuck::cast_slice(record));
        }
        for raw in batch.samples() {
            prop_assert_eq!(raw.user_frames.len(), raw.sample.user_frames as usize);
            prop_assert!(raw.handed_over.is_none_or(|stack| stack.bytes.len() == stack.pages.len() * PAGE));
        }
    }
}
