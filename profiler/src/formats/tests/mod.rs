//! Seeded property tests of every reader and writer.

mod damage;
mod folded;
mod other_pprof;
mod parca;
mod perf_script;
mod round_trips;
mod saved;
mod tracers;
mod units;

use std::time::{Duration, UNIX_EPOCH};

use proptest::{collection::vec, prelude::*, test_runner::TestRunner};

use super::{Format, Reading, input::Loaded, open::read_from};
use crate::{
    profile::{Kind, Line, Measure, Meta, Profile, Task, ViewOptions},
    testing::seeded,
};

const FORMATS: [Format; 7] = [
    Format::Svg,
    Format::Folded,
    Format::Pprof,
    Format::Text,
    Format::Speedscope,
    Format::Firefox,
    Format::Callgrind,
];

#[track_caller]
fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let result = TestRunner::new(seeded(cases)).run(&strategy, |case| {
        test(case);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

fn written(profile: &Profile, format: Format, options: &ViewOptions) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(profile, options, &mut bytes).unwrap();
    bytes
}

fn text(profile: &Profile, format: Format) -> String {
    String::from_utf8(written(profile, format, &ViewOptions::default())).unwrap()
}

fn load(bytes: impl AsRef<[u8]>) -> anyhow::Result<Loaded> {
    read_from(bytes.as_ref(), "file", Reading::default())
}

#[track_caller]
fn refolded(bytes: impl AsRef<[u8]>) -> String {
    text(&load(bytes).unwrap().profile, Format::Folded)
}

#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    format!("{:#}", load(bytes).map(drop).unwrap_err())
}

/// Ordinary names, and the ones that have broken other tools.
fn name() -> impl Strategy<Value = String> {
    let odd = [
        "<[u8; 2] as Clone>::clone",
        "operator<<",
        "a&b</title><script>",
        "]]>",
        "step 2",
        "tab\there",
        "two\nlines",
        "\u{1b}[2J",
        "café \u{fffd}",
        "\u{202e}",
        "# hash",
        "(anonymous namespace)::f",
        "\"quoted\\\"",
        " ",
        "",
        "0",
        "[unknown]",
        "libc.so.6+0x1a0",
        "\u{ffff}",
        "--",
    ];
    prop_oneof![3 => "[a-d]{1,2}", 1 => prop::sample::select(odd.to_vec()).prop_map(str::to_owned)]
}

fn measures() -> Vec<Measure> {
    let events = |period| Measure::Events {
        name: "page-faults".into(),
        period,
    };
    vec![
        Measure::CpuTime { frequency: 999 },
        Measure::CpuTime { frequency: 99_999 },
        Measure::OffCpu,
        Measure::Wall,
        events(0),
        events(100),
        Measure::default(),
        Measure::Counts { decimals: 3 },
        Measure::cpu_nanoseconds(),
        Measure::Other {
            name: "alloc_space".into(),
            unit: "bytes".into(),
        },
    ]
}

fn profile() -> impl Strategy<Value = Profile> {
    let kind = prop::sample::select(vec![
        Kind::User,
        Kind::User,
        Kind::Kernel,
        Kind::Jit,
        Kind::Marker,
    ]);
    let location = (
        kind,
        prop::option::of(name()),
        any::<u64>(),
        vec((name(), name(), 0..3_u32), 1..4),
    );
    let task = (1..3_u32, 1..4_u32, name(), name());
    let sample = (task, vec(any::<prop::sample::Index>(), 0..6), 1..2000_u64);
    let parts = (
        prop::sample::select(measures()),
        name(),
        vec(location, 1..10),
        vec(sample, 1..12),
    );
    parts.prop_map(|(measure, target, locations, samples)| {
        let mut profile = Profile::new(Meta {
            measure,
            start: Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000)),
            duration: Duration::from_millis(1500),
            target,
            ..Meta::default()
        });
        let mut ids = Vec::new();
        for (kind, module, address, lines) in &locations {
            let module = module.as_ref().map(|path| profile.module(path, "ab01"));
            let lines: Vec<Line> = lines
                .iter()
                .map(|(function, file, line)| Line {
                    function,
                    file,
                    line: *line,
                })
                .collect();
            ids.push(match kind {
                Kind::Marker => profile.marker(["[truncated]", "[blocked]"][*address as usize % 2]),
                _ => profile.location(*kind, module, *address, &lines),
            });
        }
        for ((pid, tid, process, thread), stack, weight) in &samples {
            let task = profile.task(Task {
                pid: *pid,
                tid: *tid,
                process,
                title: thread,
                thread,
                cgroup: "/a.slice",
                labels: &[],
            });
            let stack = profile.stack(
                &stack
                    .iter()
                    .map(|index| *index.get(&ids))
                    .collect::<Vec<_>>(),
            );
            profile.add(task, stack, *weight, *weight);
        }
        profile
    })
}
