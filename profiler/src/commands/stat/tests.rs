//! The figures that `stat` makes of given counts.

use std::time::Duration;

use super::report::Report;
use crate::capture::counters::{Count, Run, Wanted};

fn run(seconds: u64, counts: &[(&str, [u64; 3])]) -> Run {
    let count = |&(name, words): &(&str, [u64; 3])| Count {
        of: Wanted::parse(&[name.to_owned()]).unwrap().remove(0),
        words: Ok(words),
    };
    Run {
        elapsed: Duration::from_secs(seconds),
        times: None,
        peak_memory: None,
        counts: counts.iter().map(count).collect(),
        skipped: 0,
    }
}

fn text(runs: &[Run]) -> String {
    let mut text = Vec::new();
    Report::new("it".into(), runs, &[])
        .write_text(&mut text)
        .unwrap();
    let text = String::from_utf8(text).unwrap();
    text.split(' ')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn derives_figures_from_scaled_counts() {
    let text = text(&[run(
        2,
        &[
            ("task-clock", [1_000_000_000, 1, 1]),
            ("cycles", [1_500_000_000, 2, 1]),
            ("instructions", [6_000_000_000, 1, 1]),
            ("branches", [1000, 1, 1]),
            ("branch-misses", [25, 1, 1]),
            ("LLC-loads:u", [400, 1, 1]),
            ("LLC-load-misses:u", [100, 1, 1]),
            ("cache-misses", [0, 1, 0]),
        ],
    )]);
    for line in [
        "1,000.00 ms task-clock 0.50 CPUs used",
        "3,000,000,000 cycles 3.00 GHz (scaled from 50% of the time)",
        "instructions 2.00 per cycle",
        "1,000 branches 500 per second",
        "branch-misses 2.50% of branches",
        "LLC-load-misses:u 25.00% of LLC-loads",
        "not counted cache-misses",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
}

#[test]
fn gives_the_mean_and_the_deviation() {
    let text = text(&[1, 2, 3].map(|number| run(number, &[("faults", [90 + 5 * number, 1, 1])])));
    assert!(text.contains("2,000.00 ms ±50.0% elapsed"), "{text}");
    assert!(text.contains("100 ±5.0% page-faults"), "{text}");
}

#[test]
fn each_interval_is_scaled_by_its_own_times() {
    let first = run(1, &[("cycles", [100, 10, 10])]);
    let second = run(3, &[("cycles", [150, 30, 15])]);
    let text = text(&[second.since(Some(&first))]);
    assert!(
        text.contains("200 cycles 100 per second (scaled from 25%"),
        "{text}"
    );
}
