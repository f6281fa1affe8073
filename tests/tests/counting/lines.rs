//! `calls --lines`.

use std::{collections::BTreeMap, fs, process::Command};

use profiler_tests::{build, scratch, source};
use serde_json::Value;

use crate::{Launch, entry, number, own_output, with};

/// What gcov counts for `lines.c`, and what the program prints.
fn by_gcov() -> (BTreeMap<u64, u64>, String) {
    let folder = scratch();
    let run = |program: &str, words: &str| {
        let mut command = Command::new("env");
        command
            .arg(program)
            .args(words.split_whitespace())
            .current_dir(folder.path());
        command.texts().stdout
    };
    fs::copy(source("lines.c"), folder.path().join("lines.c")).unwrap();
    run("gcc", "-O0 --coverage -o lines lines.c");
    let printed = run("./lines", "");
    let report: Value =
        serde_json::from_str(&run("gcov", "--json-format --stdout lines.c")).unwrap();
    (counts(&report["files"][0], "line_number"), printed)
}

fn counts(file: &Value, key: &str) -> BTreeMap<u64, u64> {
    let lines = file["lines"].as_array().unwrap().iter();
    lines
        .map(|line| (number(&line[key]), number(&line["count"])))
        .collect()
}

fn file<'a>(result: &'a Value, name: &str) -> &'a Value {
    entry(&result["lines"], "source", source(name).to_str().unwrap())
}

/// The number of the first line that holds this text.
fn line_with(name: &str, text: &str) -> u64 {
    let all = fs::read_to_string(source(name)).unwrap();
    1 + all.lines().position(|line| line.contains(text)).unwrap() as u64
}

#[test]
fn counts_are_those_of_gcov() {
    let (mut theirs, printed) = by_gcov();
    assert!(theirs.len() > 50);
    let program = build("lines.c", &["-O0", "-g"]);
    let texts = with("calls --json --lines *")
        .launching(&program.path, "")
        .texts();
    assert_eq!(own_output(&texts.stderr), [printed.trim()]);
    let result: Value = serde_json::from_str(&texts.stdout).unwrap();
    let mut ours = counts(file(&result, "lines.c"), "line");
    // gcov counts labels, which have no code, and not the brace at which a function returns a value.
    let text = fs::read_to_string(source("lines.c")).unwrap();
    let text_of = |line: u64| text.lines().nth(line as usize - 1).unwrap();
    theirs.retain(|&line, _| !text_of(line).ends_with(':'));
    ours.retain(|&line, _| theirs.contains_key(&line) || text_of(line) != "}");
    assert_eq!(ours, theirs);
    assert!(number(&result["probe_cost"]["lines"]["per_hit_ns"]) > 0);
    let why = &entry(&result["lines_not_counted"], "name", "_start")["why"];
    assert!(why.as_str().unwrap().contains("no line numbers"));

    let lcov = program.folder.path().join("lines.info");
    with("calls --lines * -o")
        .arg(&lcov)
        .launching(&program.path, "")
        .texts();
    let lcov = fs::read_to_string(lcov).unwrap();
    let mut records: Vec<String> = theirs
        .iter()
        .map(|(line, count)| format!("DA:{line},{count}"))
        .collect();
    records.extend(
        [
            "FNDA:177,fibonacci",
            "FNDA:0,never_called",
            "FNF:8",
            "FNH:7",
            "end_of_record",
        ]
        .map(String::from),
    );
    for record in records {
        assert!(
            lcov.lines().any(|line| line == record),
            "no {record} in\n{lcov}"
        );
    }
}

#[test]
fn optimised_code_runs_unharmed_and_is_shown_beside_its_source() {
    let program = build("lines.c", &["-O3", "-g", "-fno-inline"]);
    let printed = Command::new(&program.path).texts().stdout;
    let texts = with("calls --lines *").launching(&program.path, "").texts();
    assert_eq!(own_output(&texts.stderr), [printed.trim()]);
    for (count, text) in [
        ("never", "puts(\"nothing\");"),
        ("35", "switch (number % 8) {"),
        ("1", "exit(0);"),
        ("5", "sum += 1;"),
        ("10", "sum += 2;"),
    ] {
        let line = texts.stdout.lines().find(|line| line.ends_with(text));
        assert_eq!(
            line.and_then(|line| line.split_whitespace().next()),
            Some(count),
            "{}",
            texts.stdout
        );
    }
}

#[test]
fn lines_after_a_throw_and_lines_of_go() {
    let program = build("called.cpp", &["-O0", "-g"]);
    let result = with("calls --json --lines catcher")
        .launching(&program.path, "throws")
        .json();
    let found = counts(file(&result, "called.cpp"), "line");
    let call = line_with("called.cpp", "thrown_through(number);");
    assert_eq!([0, 2, 4].map(|below| found[&(call + below)]), [100, 25, 75]);

    let program = build("called.go", &["-gcflags=-N"]);
    let result = with("calls --json --lines main.deep")
        .launching(&program.path, "")
        .json();
    let found = counts(file(&result, "called.go"), "line");
    for (text, count) in [
        ("func deep", 10_000),
        ("Gosched", 20),
        ("return deep", 9980),
    ] {
        assert_eq!(found[&line_with("called.go", text)], count, "{text}");
    }
}
