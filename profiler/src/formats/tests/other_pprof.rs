//! pprof files as other tools write them.

use prost::encoding::{bytes, int64, uint64};

use super::*;

/// `types` are pairs of name and unit. Each sample is in function `f1` or `f2`.
fn file(types: &[[&str; 2]], period: i64, samples: &[(u64, &[i64])]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut add = |tag, build: &dyn Fn(&mut Vec<u8>)| {
        let mut message = Vec::new();
        build(&mut message);
        bytes::encode(tag, &message, &mut file);
    };
    let pair = |to: &mut Vec<u8>, first, second| {
        uint64::encode(1, &first, to);
        uint64::encode(2, &second, to);
    };
    for index in 0..types.len() as u64 {
        add(1, &|to| pair(to, 3 + 2 * index, 4 + 2 * index));
    }
    for (location, values) in samples {
        add(2, &|to| {
            uint64::encode(1, location, to);
            int64::encode_packed(2, values, to);
        });
    }
    for id in [1, 2] {
        add(4, &|to| {
            uint64::encode(1, &id, to);
            bytes::encode(4, &vec![8, id as u8], to);
        });
        add(5, &|to| pair(to, id, id));
    }
    for text in ["", "f1", "f2"].iter().chain(types.as_flattened()) {
        add(6, &|to| to.extend(text.as_bytes()));
    }
    int64::encode(12, &period, &mut file);
    file
}

const CPU: [&str; 2] = ["cpu", "nanoseconds"];

#[test]
fn samples_are_counted_only_by_a_true_period() {
    let described = |file| load(file).unwrap().profile.describe();
    let (counted, time) = ([["samples", "count"], CPU], 2_000_000_000);
    for period in [0, 1, 1000] {
        assert_eq!(
            described(file(&[CPU], period, &[(1, &[time])])),
            "2.00 s of CPU time"
        );
    }
    assert_eq!(
        described(file(&counted, 1_000_000, &[(1, &[7, time])])),
        "2.00 s of CPU time in 7 samples"
    );
    assert!(
        described(file(&counted, 10_000_000, &[(1, &[200, time])]))
            .starts_with("200 samples at 100 Hz")
    );
}

#[test]
fn an_empty_default_gives_way_to_a_type_with_values() {
    let loaded = load(file(&[CPU, ["lock", "count"]], 1, &[(1, &[5, 0])])).unwrap();
    assert_eq!(text(&loaded.profile, Format::Folded), "f1 5\n");
    assert!(loaded.remarks[0].contains("The default, lock, is 0 throughout"));
}

#[test]
fn a_difference_shows_each_stacks_net_growth_and_says_what_fell() {
    let space = [["inuse_space", "bytes"]];
    let loaded = load(file(
        &space,
        0,
        &[(1, &[50]), (2, &[10]), (1, &[-20]), (2, &[-18])],
    ))
    .unwrap();
    assert_eq!(text(&loaded.profile, Format::Folded), "f1 30\n");
    assert!(
        loaded
            .profile
            .describe()
            .contains("negative values of 8 bytes are left out")
    );
    assert!(refusal(file(&space, 0, &[(1, &[-3])])).contains("fell by 3 bytes"));
}
