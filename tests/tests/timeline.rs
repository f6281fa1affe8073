//! `--timeline`, and selecting by time, process and cgroup from what was saved.

use std::{fs, path::Path, process::Command};

use profiler_tests::{Folded, build, profiler, require_root, scratch};
use serde_json::Value;

/// Runs the profiler in `folder`. Gives its output, or if it fails what it said.
fn run(folder: &Path, words: &str) -> Result<String, String> {
    // Five and a half hours ahead of UTC.
    let mut command = profiler();
    command.env("TZ", "IST-5:30").current_dir(folder);
    let output = command.args(words.split(' ')).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

/// Records `phases.c`, and gives the times that it printed.
fn record(folder: &Path, flags: &str) -> [u64; 4] {
    require_root();
    let program = build("phases.c", &[]);
    let printed = run(folder, &format!("{flags} -- {}", program.path.display())).unwrap();
    let times = printed.split_whitespace().map(|word| word.parse().unwrap());
    times.collect::<Vec<u64>>().try_into().unwrap()
}

/// What a clock in UTC showed, so many microseconds after 1970.
fn clock(microseconds: u64) -> String {
    let seconds = microseconds / 1_000_000;
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!(
        "{hour:02}:{minute:02}:{second:02}.{:06}",
        microseconds % 1_000_000
    )
}

fn files(folder: &Path) -> String {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .map(|name| name.into_string().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn times_of_day_select_across_rotated_files() {
    let folder = scratch();
    let [before, after, ..] = record(folder.path(), "--wall --timeline --rotate 1s -o %t.pb.gz");
    let files = files(folder.path());
    assert!(files.contains(' '), "{files}");
    let report = |range: String| {
        Folded::parse(&run(folder.path(), &format!("report {files} -f folded {range}")).unwrap())
    };
    let (middle, local) = ((before + after) / 2, 19_800_000_000);

    let first = report(format!("--to {}Z", clock(middle)));
    let second = report(format!("--from {}", clock(middle + local)));
    assert!(
        first.count(|stack| stack.has("early")) > 0 && second.count(|stack| stack.has("late")) > 0
    );
    first.assert_none(|stack| stack.has("late"));
    second.assert_none(|stack| stack.has("early"));
    assert_eq!(
        first.total() + second.total(),
        report("--from 0".into()).total()
    );

    let asleep = report(format!(
        "--from {}Z --to {}Z",
        clock(middle - 50_000),
        clock(middle + 50_000)
    ));
    asleep.assert_all(|stack| stack.has("pauses"));
    // Each file reads the time of day for itself, so two may disagree by a little.
    assert!(
        asleep.total().abs_diff(100_000) < 10_000,
        "{}",
        asleep.total()
    );
}

#[test]
fn each_of_very_frequent_waits_keeps_its_own_time() {
    let folder = scratch();
    let [.., began, ended] = record(
        folder.path(),
        "--off-cpu --timeline --summary summary -o a.pb.gz",
    );
    let summary: Value =
        serde_json::from_slice(&fs::read(folder.path().join("summary")).unwrap()).unwrap();
    assert_eq!(summary["diagnostics"]["merged_waits"], 0);

    run(folder.path(), "report a.pb.gz --focus ^naps$ -o naps.pb.gz").unwrap();
    let firefox: Value =
        serde_json::from_str(&run(folder.path(), "report naps.pb.gz -f firefox").unwrap()).unwrap();
    let numbers = |key: &str| {
        let list = firefox["threads"][0]["samples"][key]
            .as_array()
            .unwrap()
            .iter();
        list.map(|number| number.as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    let (gaps, lengths) = (numbers("timeDeltas"), numbers("weight"));
    assert!(gaps.len() > 1000, "{}", gaps.len());
    // One thread's waits never overlap, and they lie within the time that it spent napping.
    assert!(
        gaps[1..]
            .iter()
            .zip(&lengths)
            .all(|(gap, length)| gap + 1e-6 >= *length)
    );
    assert!(gaps[1..].iter().sum::<f64>() * 1000.0 <= (ended - began) as f64 * 1.001);

    let mut go = Command::new("go");
    let top = go
        .args(["tool", "pprof", "-top", "naps.pb.gz"])
        .current_dir(&folder)
        .output();
    let top = top.expect("CANNOT RUN: go. Use `cargo xtask test`");
    assert!(
        top.status.success() && String::from_utf8_lossy(&top.stdout).contains(" naps\n"),
        "{top:?}"
    );
}

#[test]
fn saved_profiles_are_selected_by_offset_process_and_cgroup() {
    let saved = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/saved"));
    let report = |words: &str| run(saved, &format!("report {words}"));
    let asleep =
        Folded::parse(&report("timeline-wall.pb.gz -f folded --from 0.7s --to 900ms").unwrap());
    asleep.assert_all(|stack| stack.has("pauses") && stack.leaf() == "[blocked]");
    assert_eq!(asleep.total(), 200_000);

    let whole = report("timeline-wall.pb.gz -f folded").unwrap();
    assert_eq!(
        report("timeline-wall.pb.gz 0.1.0-wall.pb.gz -f folded --pid 17").unwrap(),
        whole
    );
    let cgroups = report("timeline-wall.pb.gz --by cgroup").unwrap();
    assert!(
        cgroups.contains("Cgroup\n100.00%") && cgroups.ends_with(" /\n"),
        "{cgroups}"
    );

    for (words, cause) in [
        (
            "timeline-wall.pb.gz --from 1m",
            "nothing was recorded from 1m",
        ),
        ("timeline-wall.pb.gz --from 2s --to 1s", "must be earlier"),
        (
            "timeline-wall.pb.gz --pid 99999",
            "no sample is of PID 99999",
        ),
        ("0.1.0-cpu.pb.gz --from 1s", "Record with --timeline"),
        ("0.1.0-cpu.folded --to 1s", "Record with --timeline"),
    ] {
        let refusal = report(words).unwrap_err();
        assert!(refusal.contains(cause), "{words}: {refusal}");
    }
}
