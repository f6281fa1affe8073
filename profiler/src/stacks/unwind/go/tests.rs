//! The steps between Go's stacks, for both architectures, on records that are laid out by hand.

use profiler_common::{
    arch::{aarch64, x86_64},
    rule::{Kind, Rule},
    walk::{Cursor, Memory, WalkEnd},
};
use proptest::prelude::*;
use rustc_hash::FxHashMap;

use crate::testing;

const THREAD: u64 = 0x1000;
const SYSTEM: u64 = 0x2000;
const GOROUTINE: u64 = 0x3000;
const SYSTEM_SP: u64 = 0x9_0800;
const SAVED_SP: u64 = 0x5_0400;
const SAVED_PC: u64 = 0x40_1234;
const SAVED_LINK: u64 = 0x40_5678;

const MORESTACK: Rule = Rule {
    kind: Kind::GO_MORESTACK,
    operand: 184,
    ra: 88,
    ..Rule::MISSING
};

/// A thread on its system stack. Every register holds `in_registers`.
struct Frozen {
    words: FxHashMap<u64, u64>,
    in_registers: u64,
}

impl Frozen {
    fn serving(goroutine: u64) -> Self {
        let words = [
            (THREAD, SYSTEM),
            (THREAD + 184, goroutine),
            (SYSTEM, 0x9_0000),
            (SYSTEM + 8, 0x9_1000),
            (SYSTEM + 48, THREAD),
            (GOROUTINE + 56, SAVED_SP),
            (GOROUTINE + 64, SAVED_PC),
            (GOROUTINE + 88, SAVED_LINK),
        ];
        Self {
            words: words.into_iter().collect(),
            in_registers: SYSTEM,
        }
    }
}

impl Memory for Frozen {
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.words.get(&address).copied().ok_or(WalkEnd::UNREADABLE)
    }

    fn register(&mut self, _: usize) -> Result<u64, WalkEnd> {
        Ok(self.in_registers)
    }

    fn code(&mut self, _: u64) -> u64 {
        0
    }
}

/// Where a rule leads on x86-64, and on arm64.
fn after(rule: Rule, cursor: Cursor, memory: &mut Frozen) -> [Result<Cursor, WalkEnd>; 2] {
    [x86_64::step, aarch64::step].map(|step| {
        let mut cursor = cursor;
        step(&rule, &mut cursor, memory).map(|()| cursor)
    })
}

fn at(sp: u64) -> Cursor {
    Cursor::at_leaf(1, sp, 0, 0)
}

#[test]
fn morestack_leads_to_the_function_that_called_it() {
    let [x86, arm] =
        after(MORESTACK, at(SYSTEM_SP), &mut Frozen::serving(GOROUTINE)).map(Result::unwrap);
    assert_eq!((x86.instruction(), x86.sp), (SAVED_PC - 1, SAVED_SP));
    assert_eq!(
        (arm.instruction(), arm.sp, arm.lr),
        (SAVED_PC - 4, SAVED_SP, SAVED_LINK)
    );
}

#[test]
fn the_scheduler_is_not_put_under_the_goroutine_that_it_is_about_to_run() {
    let executing = Cursor {
        marks: Cursor::PASSED_GO_SCHEDULER,
        ..at(SYSTEM_SP)
    };
    for (cursor, goroutine) in [(executing, GOROUTINE), (at(SYSTEM_SP), 0)] {
        assert_eq!(
            after(MORESTACK, cursor, &mut Frozen::serving(goroutine)),
            [Err(WalkEnd::ROOT); 2]
        );
    }
}

#[test]
fn another_threads_records_are_not_followed() {
    let elsewhere = at(SYSTEM_SP + 0x1000);
    assert_eq!(
        after(MORESTACK, elsewhere, &mut Frozen::serving(GOROUTINE)),
        [Err(WalkEnd::BAD_FRAME); 2]
    );
}

proptest! {
    #![proptest_config(testing::seeded(256))]

    /// C code may have anything in Go's register, and a target may have anything in its records.
    #[test]
    fn any_records_end_the_walk_or_lead_to_some_code(
        kind in prop::sample::select(vec![Kind::GO_SYSTEM_STACK, Kind::GO_MORESTACK, Kind::GO_CALLBACK, Kind::GO_CALL_TO_C]),
        operand in prop_oneof![Just(184), any::<i16>()],
        in_registers in prop_oneof![Just(SYSTEM), Just(u64::MAX), any::<u64>()],
        spoiled in 0..8usize,
        noise in prop_oneof![Just(0), Just(u64::MAX), any::<u64>()],
    ) {
        let mut memory = Frozen { in_registers, ..Frozen::serving(GOROUTINE) };
        *memory.words.values_mut().nth(spoiled).unwrap() = noise;
        for caller in after(Rule { kind, operand, ..MORESTACK }, at(SYSTEM_SP), &mut memory).into_iter().flatten() {
            prop_assert!(caller.pc != 0 && in_registers == SYSTEM);
        }
    }
}
