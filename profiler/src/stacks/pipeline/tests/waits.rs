//! Joining a wait's sample to the reports on its length. Folded weights are microseconds.

use profiler_common::waking::Woken;
use proptest::prelude::*;

use super::*;

const MICROSECOND: u64 = 1000;

fn wait(time: u64, address: u64) -> Vec<u64> {
    let sample = Sample {
        tag: tag(Tag::WAIT, time),
        ..sample(PID, time, WalkEnd::ROOT, 1)
    };
    record(&sample, &[address])
}

fn waited(time: u64, blocked: u64, runnable: u64) -> Waited {
    Waited {
        tag: tag(Tag::WAITED, time),
        blocked: blocked * MICROSECOND,
        runnable: runnable * MICROSECOND,
        ..Waited::zeroed()
    }
}

#[test]
fn each_wait_gets_its_own_report_whichever_is_read_first() {
    let mut replay = Replay::new(Measure::OffCpu);
    replay.read(
        20,
        &[],
        &[wait(10, 0x1010), record(&waited(11, 70, 0), &[])],
    );
    replay.read(
        30,
        &[],
        &[record(&waited(10, 500, 20), &[]), wait(11, 0x1020)],
    );
    assert_eq!(
        replay.cut(&[]),
        [
            "main+0x10;[blocked] 500",
            "main+0x10;[runnable] 20",
            "main+0x20;[blocked] 70"
        ]
    );
}

#[test]
fn a_report_on_a_sample_that_never_comes_is_forgotten() {
    let mut replay = Replay::new(Measure::OffCpu);
    replay.read(20, &[], &[record(&waited(10, 70, 0), &[])]);
    replay.pipeline.waits.forget_before(21);
    replay.read(30, &[], &[wait(10, 0x1010)]);
    assert_eq!(replay.cut(&[]), [""; 0]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(8))]
    #[test]
    fn each_interval_gets_its_own_part_of_a_long_wait(parts in prop::collection::vec(1..1_000_000_u64, 2..6)) {
        let mut replay = Replay::new(Measure::OffCpu);
        replay.read(20, &[], &[wait(10, 0x1010)]);
        let (last, earlier) = parts.split_last().unwrap();
        let mut so_far = 0;
        for part in earlier {
            so_far += part;
            prop_assert_eq!(replay.cut(&[waited(10, so_far, 0)]), [format!("main+0x10;[blocked] {part}")]);
        }
        replay.read(30, &[], &[record(&waited(10, so_far + last, 0), &[])]);
        prop_assert_eq!(replay.cut(&[]), [format!("main+0x10;[blocked] {last}")]);
        prop_assert_eq!(replay.cut(&[]), [""; 0]);
    }
}

fn waker(time: u64, address: u64) -> Vec<u64> {
    let mut sample = sample(PID, time, WalkEnd::ROOT, 1);
    sample.tag.kind = Tag::WAKER;
    sample.thread_name[0] = b'w'.into();
    record(&sample, &[address])
}

/// Times are microseconds, but for those of the samples.
fn woken(wait: u64, waker: u64, blocked_before: u64, length: u64, merged: u64) -> Vec<u64> {
    let woken = Woken {
        tag: tag(Tag::WOKEN, SECOND + length * MICROSECOND),
        wait: tag(Tag::WAIT, wait),
        waker: tag(Tag::WAKER, waker),
        since: SECOND,
        blocked_before: blocked_before * MICROSECOND,
        merged,
        last_loss: 0,
    };
    record(&woken, &[])
}

#[test]
fn wakers_share_out_the_blocked_time_across_a_cut_and_a_lost_record() {
    let mut replay = Replay::new(Measure::OffCpu);
    replay.pipeline.waits.inquire(Inquiry::Wakers, &[]);
    let first = [
        wait(10, 0x1010),
        waker(11, 0x1020),
        woken(10, 11, 0, 100, 0),
    ];
    replay.read(20, &[], &first);
    let by_waker = "main+0x10;[woken by w, or an interrupt];main+0x20;[blocked]";
    let by_none = "main+0x10;[no waker seen];[blocked]";
    assert_eq!(
        replay.cut(&[waited(10, 130, 0)]),
        [format!("{by_none} 30"), format!("{by_waker} 100")]
    );
    // The second wait took 50, and its end was lost.
    let last = [woken(10, 11, 150, 400, 2), record(&waited(10, 550, 7), &[])];
    replay.read(30, &[], &last);
    assert_eq!(
        replay.cut(&[]),
        [
            format!("{by_none} 20"),
            "main+0x10;[runnable] 7".into(),
            format!("{by_waker} 400")
        ]
    );
}
