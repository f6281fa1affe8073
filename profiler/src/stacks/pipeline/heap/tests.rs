//! The ledger against a plain model, and the sampler's estimates against the truth.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use profiler_common::{
    heap::{is_sampled, objects_of},
    tables::SpaceKey,
};
use proptest::prelude::*;

use super::*;

fn block(change: u32, pid: u32, address: u64, size: u64) -> Block {
    Block {
        space: SpaceKey {
            pid,
            ..SpaceKey::zeroed()
        },
        address,
        size,
        change,
        ..Block::zeroed()
    }
}

fn site(stack: u32) -> SampleKey {
    SampleKey { task: 0, stack }
}

/// One of the values, by stack.
fn column(ledger: &Ledger, column: usize) -> BTreeMap<u32, u64> {
    let rows = ledger.rows().into_iter();
    let values = rows.map(|(key, values)| (key.stack, values[column]));
    values.filter(|&(_, value)| value > 0).collect()
}

const PEAK_SPACE: usize = 4;

#[test]
fn an_exec_frees_every_block_and_an_exit_leaves_them_in_use() {
    let mut ledger = Ledger::new(1, true);
    ledger.allocate(&block(Block::ALLOCATED, 1, 16, 100), site(1));
    ledger.executed(1);
    ledger.allocate(&block(Block::ALLOCATED, 2, 16, 30), site(2));
    ledger.thread_ended(2, 3);
    assert_eq!(ledger.live, 30);
    ledger.thread_ended(2, 2);
    assert_eq!(ledger.live, 0);
    // The PID is used again.
    ledger.executed(2);
    ledger.change(&block(Block::FREED, 2, 16, 0));
    assert_eq!(column(&ledger, INUSE_SPACE), [(2, 30)].into());
    assert_eq!(column(&ledger, PEAK_SPACE), [(1, 100)].into());
}

#[test]
fn threads_that_outlive_their_leader_keep_the_heap() {
    let mut ledger = Ledger::new(1, true);
    ledger.allocate(&block(Block::ALLOCATED, 1, 16, 100), site(1));
    ledger.allocate(&block(Block::ALLOCATED, 1, 32, 7), site(2));
    ledger.thread_ended(1, 1);
    ledger.change(&block(Block::FREED, 1, 16, 0));
    assert_eq!(ledger.live, 7);
    ledger.thread_ended(1, 2);
    assert_eq!((ledger.live, ledger.peak), (0, 107));
    assert_eq!(column(&ledger, INUSE_SPACE), [(2, 7)].into());
}

#[test]
fn a_failed_realloc_keeps_only_its_own_block() {
    let mut ledger = Ledger::new(1, true);
    ledger.allocate(&block(Block::ALLOCATED, 1, 16, 100), site(1));
    ledger.change(&block(Block::MOVING, 1, 16, 0));
    ledger.change(&block(Block::KEPT, 1, 16, 0));
    assert_eq!(ledger.live, 100);
    ledger.change(&block(Block::MOVING, 1, 16, 0));
    // The address now holds a block that was not sampled.
    ledger.change(&block(Block::MOVING, 1, 16, 0));
    ledger.change(&block(Block::KEPT, 1, 16, 0));
    assert_eq!(ledger.live, 0);
}

proptest! {
    #![proptest_config(crate::testing::seeded(128))]

    #[test]
    fn the_ledger_agrees_with_a_model_that_copies_the_heap_at_each_peak(
        steps in prop::collection::vec((0_u32..5, 1_u32..3, 1_u64..9, 1_u64..500), 0..200),
    ) {
        let mut ledger = Ledger::new(1, true);
        let (mut heap, mut at_peak) = (BTreeMap::new(), BTreeMap::new());
        for (stack, pid, address, size) in steps {
            if stack < 2 {
                ledger.change(&block(Block::FREED, pid, address, 0));
                heap.remove(&(pid, address));
            } else {
                ledger.allocate(&block(Block::ALLOCATED, pid, address, size), site(stack));
                heap.insert((pid, address), (stack, size));
            }
            let mut by_stack = BTreeMap::new();
            for &(stack, size) in heap.values() {
                *by_stack.entry(stack).or_default() += size;
            }
            prop_assert_eq!(&column(&ledger, INUSE_SPACE), &by_stack);
            if by_stack.values().sum::<u64>() > at_peak.values().sum() {
                at_peak = by_stack;
            }
        }
        prop_assert_eq!(ledger.peak, at_peak.values().sum::<u64>());
        prop_assert_eq!(column(&ledger, PEAK_SPACE), at_peak);
    }

    /// Over evenly spaced draws, so that the mean is the expectation itself.
    #[test]
    fn a_block_of_any_size_is_expected_to_weigh_its_size(size in 0_u64..3000, distance in 1_u64..2000) {
        let draws = (0..distance).map(|index| (((2 * index + 1) << 31) / distance) as u32);
        let sampled = draws.filter(|&draw| is_sampled(draw, size, distance)).count() as u64;
        prop_assert_eq!(sampled * bytes_of(size, distance), size * distance);
        let objects = sampled as f64 * objects_of(size, distance) / distance as f64;
        prop_assert!((objects - 1.0).abs() < 1e-9);
    }

    #[test]
    fn the_curve_has_the_most_that_was_live_in_each_step(
        changes in prop::collection::vec((0_u64..3_000_000, 0_u64..1000), 1..100),
    ) {
        let (mut curve, mut time, mut levels) = (Curve::default(), 0, vec![(0, 0)]);
        for (delay, bytes) in changes {
            time += delay;
            curve.set(time, bytes);
            levels.push((time, bytes));
        }
        let live = curve.finish();
        prop_assert_eq!(live.bytes.len() as u64, time / live.step_ns + 1);
        let mut expected = vec![0; live.bytes.len()];
        for (index, &(from, bytes)) in levels.iter().enumerate() {
            let to = levels.get(index + 1).map_or(time, |&(next, _)| next);
            for step in from / live.step_ns..=to / live.step_ns {
                expected[step as usize] = bytes.max(expected[step as usize]);
            }
        }
        prop_assert_eq!(live.bytes, expected);
    }
}
