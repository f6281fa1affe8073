//! What the saved form keeps beside the stacks: values, labels, languages, faults and times.

use prost::Message;

use super::*;
use crate::profile::{
    Filters, Gap, Label, Language, Location, Losses, Stack, Summary, ThreadState, TimedSample,
};

fn saved(profile: &Profile) -> Vec<u8> {
    written(profile, Format::Pprof, &ViewOptions::default())
}

fn reopened(profile: &Profile, event: Option<&str>) -> Profile {
    let reading = Reading {
        event,
        timeline: true,
    };
    read_from(&*saved(profile), "file", reading)
        .unwrap()
        .profile
}

/// Each sample's first label, and its values.
fn values(profile: &Profile) -> Vec<(&str, Vec<u64>)> {
    let rows = profile.samples().enumerate().map(|(index, sample)| {
        let values = (0..profile.measures().len()).map(|measure| profile.value_of(index, measure));
        (
            profile.text_of(profile.task_of(sample.task).labels[0].text),
            values.collect(),
        )
    });
    rows.collect()
}

fn heap(names: [&str; 3]) -> Profile {
    let mut profile = Profile::default();
    profile.set_measures(
        names
            .map(|name| Measure::Other {
                name: name.into(),
                unit: "bytes".into(),
            })
            .into(),
        1,
    );
    let location = Location {
        kind: Kind::Jit,
        language: Language::Java,
        module: None,
        address: 0,
        lines: [profile.line(&Line::named("grow"))].into(),
    };
    let frames = [profile.insert_location(location)];
    let stack = profile.stack(&frames);
    for (route, values) in [("/a", [1, 2, 3]), ("/b", [4, 0, 6])] {
        let [key, text, unit] = ["route", route, ""].map(|text| profile.text(text));
        let labels = &[Label {
            key,
            text,
            number: 0,
            unit,
        }];
        let task = profile.task(Task {
            pid: 1,
            labels,
            ..Task::default()
        });
        profile.add_values(task, stack, 0, &values);
    }
    profile
}

#[test]
fn values_labels_and_languages_survive_saving_filters_and_merges() {
    let mut profile = reopened(&heap(["made", "live", "peak"]), Some("peak"));
    assert_eq!(
        (profile.meta.measure.name(), profile.total().weight),
        ("peak", 9)
    );
    profile = reopened(&profile, Some("live"));
    profile.merge(heap(["peak", "live", "made"])).unwrap();
    let filters = Filters {
        pids: vec![1],
        ..Filters::default()
    };
    profile = reopened(
        &profile.filtered(&ViewOptions {
            filters,
            ..ViewOptions::default()
        }),
        None,
    );
    assert_eq!(
        values(&profile),
        [("/a", vec![4, 4, 4]), ("/b", vec![10, 0, 10])]
    );
    let location = profile.locations().next().unwrap();
    assert_eq!(
        (location.kind, location.language),
        (Kind::Jit, Language::Java)
    );

    profile.merge(heap(["other", "live", "peak"])).unwrap();
    assert_eq!(values(&profile), [("/a", vec![6, 7]), ("/b", vec![0, 16])]);
    assert!(profile.describe().contains("made is left out"));
}

#[test]
fn a_negative_value_that_is_not_selected_is_no_reason_to_refuse_a_file() {
    // Types `a` and `b`, and one sample of -1 and 5.
    let mut file = b"\x0a\x02\x08\x01\x0a\x02\x08\x02\x12\x0d\x12\x0b".to_vec();
    file.extend(&(-1_i64).encode_to_vec()[1..]);
    file.extend(b"\x05\x32\x00\x32\x01a\x32\x01b");
    let profile = load(file).unwrap().profile;
    assert_eq!((profile.total().weight, profile.measures().len()), (5, 1));
}

#[test]
fn every_format_says_what_was_lost_even_after_a_merge() {
    let mut profile = load("app;[truncated];work 40\n").unwrap().profile;
    profile.meta.host = "db<1>".into();
    let gap = Gap {
        place: "<libjvm>".into(),
        remedy: "pass a flag.".into(),
        count: 30,
        ..Gap::default()
    };
    profile.summary = Summary {
        samples: 40,
        losses: Losses {
            ring_full: 60,
            ..Losses::default()
        },
        truncations: vec![gap],
        ..Summary::default()
    };
    profile.merge(reopened(&profile, None)).unwrap();
    let profile = reopened(&profile, None);
    for format in [
        Format::Text,
        Format::Svg,
        Format::Speedscope,
        Format::Firefox,
        Format::Callgrind,
    ] {
        let text = text(&profile, format);
        let words =
            "120 samples were lost (60.0%), so totals are too low; 75.0% of stacks are truncated";
        assert!(text.contains(words), "{format:?}: {text}");
    }
    let svg = text(&profile, Format::Svg);
    assert!(svg.contains("75.0% of stacks stop in &lt;libjvm&gt;: pass a flag."));
    assert!(svg.contains("recorded on db&lt;1&gt;"));
}

/// A thread, the microseconds since its last wait, this one's length, and whether it was blocked.
type Wait = (u32, u64, u64, bool);

fn waits() -> impl Strategy<Value = Vec<Wait>> {
    vec((1..4_u32, 0..5000_u64, 1..5000_u64, any::<bool>()), 1..40)
}

fn timed(waits: &[Wait], start: Duration) -> Profile {
    let mut profile = Profile::new(Meta {
        measure: Measure::OffCpu,
        start: Some(UNIX_EPOCH + start),
        ..Meta::default()
    });
    let locations = &[profile.location(Kind::User, None, 0, &[Line::named("nap")])];
    let mut clocks = [0; 4];
    for &(tid, gap, weight, is_counted) in waits {
        let state = if is_counted {
            ThreadState::Blocked
        } else {
            ThreadState::Runnable
        };
        let stack = profile.insert_stack(Stack {
            locations,
            truncated: tid == 2,
            state,
        });
        let task = profile.task(Task {
            pid: tid,
            tid,
            ..Task::default()
        });
        let nanoseconds = (clocks[tid as usize] + gap) * 1000;
        clocks[tid as usize] += gap + weight;
        profile.add(task, stack, is_counted.into(), weight);
        profile.add_to_timeline(TimedSample {
            nanoseconds,
            task,
            stack,
            weight,
            is_counted,
        });
    }
    profile.meta.duration = Duration::from_micros(clocks.into_iter().max().unwrap());
    profile
}

/// Each entry's thread, time since 1970, length and state.
fn entries(profile: &Profile) -> Vec<(u32, Duration, u64, String)> {
    let start = profile
        .meta
        .start
        .unwrap()
        .duration_since(UNIX_EPOCH)
        .unwrap();
    let entries = profile.timeline().iter().map(|timed| {
        let stack = profile.stack_of(timed.stack);
        let state = format!("{:?} {} {}", stack.state, stack.truncated, timed.is_counted);
        (
            profile.task_of(timed.task).tid,
            start + Duration::from_nanos(timed.nanoseconds),
            timed.weight,
            state,
        )
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    entries
}

#[test]
fn the_timeline_survives_saving_filters_and_merges() {
    check(
        100,
        (waits(), waits(), 1..9_u64),
        |(first, second, start)| {
            let mut profile = timed(&first, Duration::from_secs(5));
            let other = timed(&second, Duration::from_secs(start));
            let mut expected = [entries(&profile), entries(&other)].concat();
            expected.retain(|(tid, ..)| *tid != 3);
            expected.sort();
            profile.merge(reopened(&other, None)).unwrap();
            let filters = Filters {
                pids: vec![1, 2],
                ..Filters::default()
            };
            let kept = profile.filtered(&ViewOptions {
                filters,
                ..ViewOptions::default()
            });
            let back = reopened(&kept, None);
            assert_eq!(entries(&back), expected);
            assert_eq!(back.meta, profile.meta);
        },
    );
}

#[test]
fn a_cut_shares_each_wait_between_its_two_sides() {
    check(100, (waits(), 0..30_000_000_u64), |(waits, edge)| {
        let (profile, edge) = (
            timed(&waits, Duration::from_secs(5)),
            Duration::from_nanos(edge),
        );
        let inside = |timed: &TimedSample| {
            (edge.as_micros() as u64)
                .saturating_sub(timed.nanoseconds / 1000)
                .min(timed.weight)
        };
        let before: u64 = profile.timeline().iter().map(inside).sum();
        let sides = [Duration::ZERO..edge, edge..Duration::MAX]
            .map(|range| profile.between(range).total().weight);
        assert_eq!(sides, [before, profile.total().weight - before]);
    });
}

#[test]
fn a_damaged_timeline_is_refused_or_adds_up() {
    check(
        400,
        (waits(), vec((1..200_usize, any::<u8>()), 1..4)),
        |(waits, damage)| {
            let packed = saved(&timed(&waits, Duration::from_secs(5)));
            let mut bytes = Vec::new();
            std::io::copy(&mut flate2::read::GzDecoder::new(&*packed), &mut bytes).unwrap();
            for (back, byte) in damage {
                let at = bytes.len().saturating_sub(back);
                bytes[at] = byte;
            }
            if let Ok(Loaded { profile, .. }) = read_from(
                &*bytes,
                "file",
                Reading {
                    event: None,
                    timeline: true,
                },
            ) {
                let part = profile.between(Duration::ZERO..Duration::MAX);
                assert!(!profile.has_timeline() || part.total().weight == profile.total().weight);
            }
        },
    );
}
