//! Each format says what its figures really are.

use serde_json::{Value, json};

use super::*;
use crate::profile::TimedSample;

/// One thread: 1,500 on the CPU in `work`, and then 4,500 under `[blocked]`.
fn of(measure: Measure) -> Profile {
    let mut profile = Profile::new(Meta {
        measure,
        ..Meta::default()
    });
    let task = profile.task(Task {
        pid: 7,
        tid: 8,
        process: "app",
        thread: "pool",
        ..Task::default()
    });
    let [main, work, nap] = ["main", "work", "nap"]
        .map(|name| profile.location(Kind::User, None, 0, &[Line::named(name)]));
    let blocked = profile.marker("[blocked]");
    for (stack, time, weight) in [
        (&[main, work][..], 1_000_000, 1500),
        (&[main, nap, blocked], 3_000_000, 4500),
    ] {
        let stack = profile.stack(stack);
        profile.add(task, stack, 3, weight);
        profile.add_to_timeline(TimedSample {
            nanoseconds: time,
            task,
            stack,
            weight,
            is_counted: true,
        });
    }
    profile
}

/// 1,500 samples in `work`.
fn on_cpu(frequency: u32) -> Profile {
    let mut profile = load("app;main;work 1500\n").unwrap().profile;
    profile.meta.measure = Measure::CpuTime { frequency };
    profile.with_roots_as_processes()
}

fn json(profile: &Profile, format: Format) -> Value {
    serde_json::from_str(&text(profile, format)).unwrap()
}

#[test]
fn every_format_has_the_true_unit() {
    let faults = Measure::Events {
        name: "page-faults".into(),
        period: 0,
    };
    let cases = [
        (
            Measure::CpuTime { frequency: 100 },
            "1,500 samples",
            "samples",
            json!(["nanoseconds", 15_000_000_000_u64, "samples", 1500]),
        ),
        (
            Measure::Wall,
            "1.5 ms",
            "microseconds",
            json!(["microseconds", 1500, "tracing-ms", 1.5]),
        ),
        (
            Measure::OffCpu,
            "1.5 ms",
            "microseconds",
            json!(["microseconds", 1500, "tracing-ms", 1.5]),
        ),
        (
            faults,
            "1,500 page-faults",
            "page_faults",
            json!(["none", 1500, "samples", 1500]),
        ),
        (
            Measure::Counts { decimals: 3 },
            "1.5 samples",
            "samples_times_1000",
            json!(["none", 1.5, "samples", 1.5]),
        ),
    ];
    for (measure, quantity, event, in_json) in cases {
        let profile = of(measure);
        assert!(text(&profile, Format::Svg).contains(&format!("<title>work ({quantity}, 25.00%")));
        assert!(
            text(&profile, Format::Callgrind)
                .contains(&format!("events: {event}\nsummary: 6000\n"))
        );
        let speedscope = &json(&profile, Format::Speedscope)["profiles"][0];
        let firefox = &json(&profile, Format::Firefox)["threads"][0]["samples"];
        let found = json!([
            speedscope["unit"],
            speedscope["weights"][0],
            firefox["weightType"],
            firefox["weight"][0]
        ]);
        assert_eq!(found, in_json);
    }
}

#[test]
fn waiting_is_drawn_apart_from_running() {
    let svg = text(&of(Measure::Wall), Format::Svg);
    let is_blue = |name: &str| {
        let frame = svg.split(&format!("<title>{name} (")).nth(1).unwrap();
        let fill = frame
            .split("rgb(")
            .nth(1)
            .unwrap()
            .split(')')
            .next()
            .unwrap();
        let fill: Vec<u8> = fill
            .split(',')
            .map(|channel| channel.parse().unwrap())
            .collect();
        fill[2] > fill[0]
    };
    assert_eq!(
        ["main", "work", "nap", "[blocked]"].map(is_blue),
        [false, false, true, true]
    );
    assert!(svg.contains("main (6.0 ms, 100.00%; 75% of it off the CPU)"));
}

#[test]
fn the_table_says_where_the_waiting_is() {
    let table = text(&of(Measure::Wall), Format::Text);
    let rows: Vec<&str> = table.lines().skip(2).take(4).collect();
    let expected = [
        " Self%    Self   Total%   Total  Waits here  Function",
        "75.00%  4.5 ms   75.00%  4.5 ms              [blocked]",
        " 0.00%     0 s   75.00%  4.5 ms      4.5 ms  nap",
        "25.00%  1.5 ms   25.00%  1.5 ms              work",
    ];
    assert_eq!(rows, expected);
}

#[test]
fn the_timeline_has_each_sample_and_only_running_uses_the_cpu() {
    let thread = &json(&of(Measure::Wall), Format::Firefox)["threads"][0];
    assert_eq!(
        json!([thread["processName"], thread["name"]]),
        json!(["app", "pool"])
    );
    assert_eq!(thread["samples"]["timeDeltas"], json!([1.0, 2.0]));
    assert_eq!(thread["samples"]["threadCPUDelta"], json!([1500, 0]));
}

#[test]
fn merging_allows_for_rates_and_refuses_other_units() {
    let mut both = on_cpu(100);
    both.merge(on_cpu(1000)).unwrap();
    assert_eq!(both.meta.measure, Measure::cpu_nanoseconds());
    assert_eq!(both.total().weight, 16_500_000_000);
    assert_eq!(both.total().samples, 3000);

    for other in [
        Measure::OffCpu,
        Measure::default(),
        Measure::Events {
            name: "cycles".into(),
            period: 1,
        },
    ] {
        let refusal = of(Measure::Wall).merge(of(other)).unwrap_err().to_string();
        assert!(
            refusal.contains("units differ: wall-clock time in microseconds, and"),
            "{refusal}"
        );
    }
}

#[test]
fn a_folded_file_merges_with_the_profile_that_it_came_from() {
    let waiting = "app;main;nap;[blocked] 9000\n";
    for (mut profile, first) in [(on_cpu(999), ""), (of(Measure::Wall), waiting)] {
        let folded = load(text(&profile, Format::Folded)).unwrap().profile;
        profile.merge(folded).unwrap();
        let expected = format!("{first}app;main;work 3000\n");
        assert_eq!(text(&profile, Format::Folded), expected);
    }
}
