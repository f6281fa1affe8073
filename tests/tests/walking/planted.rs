//! The check of true stacks notices faults that are planted in a real recording.

use std::sync::LazyLock;

use profiler_tests::{Folded, Recorder, Stack, Truth, build, known};

fn record(case: &str) -> Folded {
    let program = build("stacks.c", &[]);
    Recorder::new().launch(&program.path, &[case, "400"]).folded
}

static PLAIN: LazyLock<Folded> = LazyLock::new(|| record("plain"));

/// Spoils this share of the samples, all taken from stacks of the work.
fn plant(folded: &Folded, truth: &Truth, percent: u64, spoil: impl Fn(&mut Stack)) -> Folded {
    folded.assert_true_stacks(truth);
    let mut left = folded.total() * percent / 100;
    let mut stacks = folded.0.clone();
    let mut spoiled = Vec::new();
    for stack in stacks.iter_mut().filter(|stack| truth.is_work(stack)) {
        let mut copy = stack.clone();
        copy.count = left.min(stack.count);
        stack.count -= copy.count;
        left -= copy.count;
        spoil(&mut copy);
        spoiled.push(copy);
    }
    Folded([stacks, spoiled].concat())
}

#[track_caller]
fn assert_noticed(
    folded: &Folded,
    truth: &Truth,
    percent: u64,
    spoil: impl Fn(&mut Stack),
    words: &str,
) {
    let spoiled = plant(folded, truth, percent, spoil);
    let fault = truth.check(&spoiled).expect_err("a fault");
    assert!(fault.contains(&format!("samples are {words}")), "{fault}");
}

#[test]
fn a_caller_that_is_skipped_doubled_or_misnamed_in_1_percent() {
    let truth = known::stacks("plain");
    // From `_start` to `work`.
    for depth in 1..=6 {
        let faults: [&dyn Fn(&mut Stack); 3] = [
            &|stack| drop(stack.frames.remove(depth)),
            &|stack| stack.frames.insert(depth, stack.frames[depth].clone()),
            &|stack| stack.frames[depth] = "bystander".into(),
        ];
        for fault in faults {
            assert_noticed(&PLAIN, &truth, 1, fault, "wrong");
        }
    }
}

#[test]
fn a_user_half_that_is_dropped_in_10_percent() {
    let (folded, truth) = (record("system_calls"), known::system_calls());
    let drop_user_half = |stack: &mut Stack| drop(stack.frames.drain(1..=stack.user_half().len()));
    assert_noticed(&folded, &truth, 10, drop_user_half, "wrong");

    // The share is bounded even where the kernel's frames would excuse each stack.
    let as_if_exiting = |stack: &mut Stack| {
        drop_user_half(stack);
        stack.frames.push("do_exit_[k]".into());
    };
    assert_noticed(&folded, &truth, 10, as_if_exiting, "the kernel's alone");
}

#[test]
fn stacks_that_are_marked_as_truncated_in_5_percent() {
    let truncate = |stack: &mut Stack| stack.frames[1] = "[truncated]".into();
    assert_noticed(&PLAIN, &known::stacks("plain"), 5, truncate, "truncated");
}

/// What is left is a stack that the program does have, but seldom.
#[test]
fn a_leaf_that_is_dropped_in_15_percent() {
    let drop_leaf = |stack: &mut Stack| stack.frames.truncate(7);
    assert_noticed(
        &PLAIN,
        &known::stacks("plain"),
        15,
        drop_leaf,
        "beside the work",
    );
}
