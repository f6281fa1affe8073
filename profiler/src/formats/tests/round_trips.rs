//! What is written can be read back, and no name breaks any format.

use std::collections::BTreeMap;

use serde_json::Value;

use super::*;
use crate::profile::{GroupBy, View};

/// Everything that the model holds of each sample, free of ids.
fn contents(profile: &Profile) -> Vec<String> {
    let location = |id| {
        let location = profile.location_of(id);
        let lines: Vec<Line> = location
            .lines
            .iter()
            .map(|&line| profile.line_of(line))
            .collect();
        (
            location.kind,
            location.module.map(|module| profile.module_of(module)),
            location.address,
            lines,
        )
    };
    let samples = profile.samples().map(|sample| {
        let stack: Vec<_> = profile.frames_of(sample.stack).map(location).collect();
        format!(
            "{:?} {stack:?} {:?}",
            profile.task_of(sample.task),
            sample.amount
        )
    });
    samples.collect()
}

#[test]
fn pprof_keeps_the_whole_profile() {
    check(300, profile(), |profile| {
        let loaded = load(written(&profile, Format::Pprof, &ViewOptions::default())).unwrap();
        assert_eq!(loaded.profile.meta, profile.meta);
        assert_eq!(contents(&loaded.profile), contents(&profile));
        assert_eq!(
            text(&loaded.profile, Format::Folded),
            text(&profile, Format::Folded)
        );
        assert_eq!(loaded.remarks, [""; 0]);
    });
}

fn counts(folded: &str) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    for (stack, count) in folded.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        *counts.entry(stack).or_default() +=
            (count.parse::<f64>().unwrap() * 1000.0).round() as u64;
    }
    counts
}

#[test]
fn folded_stacks_read_back_as_they_were_written() {
    check(300, profile(), |profile| {
        let folded = text(&profile, Format::Folded);
        assert_eq!(counts(&refolded(&folded)), counts(&folded));
    });
}

#[test]
fn folded_lines_are_merged_and_in_the_order_of_their_bytes() {
    let stack = (vec("[ab][a.:<]{0,2}", 1..4), 1..99_u8);
    check(300, vec(stack, 1..30), |stacks| {
        let lines = stacks
            .iter()
            .map(|(frames, count)| format!("{} {count}\n", frames.join(";")));
        let input: String = lines.collect();
        let folded = refolded(&input);
        assert!(folded.lines().is_sorted(), "{folded}");
        assert_eq!(folded.lines().count(), counts(&input).len());
        assert_eq!(counts(&folded), counts(&input));
    });
}

#[test]
fn no_name_escapes_into_any_format() {
    check(
        150,
        (profile(), any::<[bool; 5]>(), name()),
        |(profile, flags, title)| {
            let [split_thread, lines, no_inline, reverse, tree] = flags;
            let mut options = ViewOptions {
                split_thread,
                lines,
                no_inline,
                reverse,
                title: Some(title),
                ..ViewOptions::default()
            };
            options.query.tree = tree;
            for format in FORMATS
                .into_iter()
                .filter(|&format| format != Format::Pprof)
            {
                let text = String::from_utf8(written(&profile, format, &options)).unwrap();
                assert!(
                    !text.contains(['\u{1b}', '\u{202e}', '\u{ffff}']),
                    "{format:?}"
                );
                match format {
                    Format::Svg => {
                        assert!(!text.contains("</title><script>") && !text.contains("a&b"));
                        assert_eq!(
                            text.matches("<title>").count(),
                            text.matches("</title>").count()
                        );
                    }
                    Format::Speedscope | Format::Firefox => {
                        _ = serde_json::from_str::<Value>(&text).unwrap()
                    }
                    _ => assert!(
                        !text.contains("\nlines") && !text.contains('\t'),
                        "{format:?}"
                    ),
                }
            }
        },
    );
}

#[test]
fn every_format_is_valid_with_no_samples() {
    for measure in measures() {
        let profile = Profile::new(Meta {
            measure,
            ..Meta::default()
        });
        let saved = load(written(&profile, Format::Pprof, &ViewOptions::default())).unwrap();
        assert_eq!(saved.profile.meta, profile.meta);
        assert_eq!(text(&profile, Format::Folded), "");
        let svg = text(&profile, Format::Svg);
        assert!(svg.contains(">no samples</text>") && !svg.contains("ERROR"));
        assert!(text(&profile, Format::Callgrind).ends_with("totals: 0\n"));
        for (format, list) in [
            (Format::Speedscope, "profiles"),
            (Format::Firefox, "threads"),
        ] {
            let json: Value = serde_json::from_str(&text(&profile, format)).unwrap();
            assert_eq!(json[list].as_array().unwrap().len(), 1);
        }
    }
}

#[test]
fn sums_agree_with_counting_each_stack_by_itself() {
    check(200, profile(), |profile| {
        let view = View::new(&profile, &ViewOptions::default(), GroupBy::Function);
        let sums = view.sums();
        assert_eq!(
            sums.iter().map(|sum| sum.own.weight).sum::<u64>(),
            profile.total().weight
        );
        for sum in sums {
            let rows = view
                .rows
                .iter()
                .filter(|row| view.frames_of(row).contains(&sum.frame));
            assert_eq!(
                sum.total.weight,
                rows.map(|row| row.amount.weight).sum::<u64>()
            );
        }
    });
}

/// Each frame's title, start and width.
fn boxes(svg: &str) -> Vec<(&str, u64, u64)> {
    let number = |frame: &str, key| {
        frame
            .split(key)
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let frames = svg.split("<g><title>").skip(1);
    frames
        .map(|element| {
            (
                element.split("</title>").next().unwrap(),
                number(element, "fg:x=\""),
                number(element, "fg:w=\""),
            )
        })
        .collect()
}

#[test]
fn the_graph_puts_each_frame_over_its_caller() {
    let profile = load("p;b;c_[i] 30\np;a 50\np;b 10\np;b;k_[k] 10\n")
        .unwrap()
        .profile;
    let svg = text(&profile, Format::Svg);
    let mut boxes = boxes(&svg);
    boxes.sort_unstable();
    let expected = [
        ("a (50 samples, 50.00%)", 0, 50),
        ("all (100 samples, 100.00%)", 0, 100),
        ("b (50 samples, 50.00%)", 50, 50),
        ("c (30 samples, 30.00%; inlined)", 60, 30),
        ("k (10 samples, 10.00%; kernel)", 90, 10),
        ("p (100 samples, 100.00%)", 0, 100),
    ];
    assert_eq!(boxes, expected);
}

#[test]
fn a_crowded_graph_drops_narrow_frames_and_keeps_the_widths() {
    let narrow = (0..20_000).map(|number| format!("root{number};leaf 1\nmain;f{number} 1\n"));
    let profile = load(narrow.collect::<String>() + "main;hot 10000\n")
        .unwrap()
        .profile;
    let svg = text(&profile, Format::Svg);
    let mut widths: Vec<u64> = boxes(&svg).iter().map(|&(_, _, width)| width).collect();
    widths.sort_unstable();
    assert_eq!(widths, [10_000, 30_000, 50_000]);
    assert!(svg.contains("frames up to 0.002% are not drawn"));
}

#[test]
fn callgrind_numbers_namesakes_apart() {
    let script = "a 1 1.000000: 1 cycles: 1000 init (/liba.so)\na 1 1.000001: 1 cycles: 1000 init (/libb.so)\n";
    let text = text(&load(script).unwrap().profile, Format::Callgrind);
    let numbers = text
        .lines()
        .filter_map(|line| line.strip_suffix(" init")?.split_once('='));
    let numbers: Vec<&str> = numbers.map(|(_, number)| number).collect();
    assert!(numbers.len() == 2 && numbers[0] != numbers[1], "{text}");
}
