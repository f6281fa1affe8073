//! What the property tests share.

use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Bytes to overwrite, and perhaps a place to cut.
pub type Damage = (Vec<(Index, u8)>, Option<Index>);

pub fn damage() -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![Just(0), Just(0x7f), Just(0xff), any::<u8>()];
    let changes = prop::collection::vec((any::<Index>(), byte), 1..12);
    (changes, prop::option::weighted(0.1, any::<Index>()))
}

pub fn overwrite(bytes: &mut [u8], (changes, _): &Damage) {
    for (at, byte) in changes {
        *at.get_mut(bytes) = *byte;
    }
}

pub fn damaged(mut bytes: Vec<u8>, damage: &Damage) -> Vec<u8> {
    overwrite(&mut bytes, damage);
    bytes.truncate(damage.1.map_or(usize::MAX, |cut| cut.index(bytes.len())));
    bytes
}

/// Without the checks, a property or mutation test would miss arithmetic that wraps.
#[test]
fn tests_are_built_with_overflow_checks() {
    let sum = std::panic::catch_unwind(|| std::hint::black_box(u8::MAX) + 1);
    assert!(
        sum.is_err(),
        "overflow checks are off. Use `cargo xtask test unit`"
    );
}
