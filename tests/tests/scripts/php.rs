//! PHP's frames, against the stacks that a script reports and the paths that it can be on.

use std::process::Command;

use profiler_tests::{Folded, Stack, scratch, source};

use crate::reported::{
    Frame, assert_as_reported, assert_between, assert_on_paths, frames, names, record,
};

/// Settings that turn the JIT on.
pub const JIT: [&str; 4] = [
    "opcache.enable_cli=1",
    "opcache.jit=tracing",
    "opcache.jit_buffer_size=16M",
    "opcache.file_update_protection=0",
];

fn php(settings: &[&str]) -> Command {
    let mut php = Command::new(crate::interpreter("php", "/usr/bin/php"));
    php.arg("-n");
    php.args(settings.iter().map(|setting| format!("-d{setting}")));
    php
}

fn ask(settings: &[&str], expression: &str) -> String {
    let output = php(settings)
        .args(["-r", &format!("echo {expression};")])
        .output();
    String::from_utf8(output.expect("CANNOT RUN: no PHP").stdout).unwrap()
}

fn with_jit(mode: &str) -> Command {
    let mut settings = [&JIT[..], &[mode]].concat();
    if ask(&[], "extension_loaded('Zend OPcache')").is_empty() {
        settings.push("zend_extension=opcache");
    }
    let is_on = ask(&settings, "opcache_get_status()['jit']['on']");
    assert_eq!(is_on, "1", "CANNOT RUN: no JIT");
    php(&settings)
}

fn assert_waits_as_reported(mut php: Command) {
    let recorded = record(
        php.arg(source("scripts/scenes.php")),
        &["--off-cpu", "--lines"],
    );
    let agree = |ours: &Frame, theirs: &Frame| {
        let name = if theirs.name.contains("{closure") {
            "{closure}"
        } else {
            &theirs.name
        };
        let file = if theirs.file.ends_with("eval()'d code") {
            "<eval>"
        } else {
            &theirs.file
        };
        (&*ours.name, &*ours.file, &ours.line) == (name, file, &theirs.line)
    };
    assert_as_reported(&recorded, "usleep", agree);
    // The thread was asleep here before the recording began.
    let before = recorded
        .folded
        .count(|stack| names(stack) == ["{main}", "fread"]);
    assert!(before > 0, "{}", recorded.folded.heaviest());
}

#[test]
fn waits_have_the_stacks_that_php_reports() {
    assert_waits_as_reported(php(&[]));
}

#[test]
fn waits_in_compiled_code_have_them_too() {
    assert_waits_as_reported(with_jit("opcache.jit=function"));
}

pub fn assert_true_while_busy(folded: &Folded) {
    let paths = [
        "main;sorter;usort;compare;leaf",
        "main;counter;other_leaf;leaf",
        "main;milliseconds;getrusage",
        "main;milliseconds;intdiv",
    ];
    assert_on_paths(folded, &paths, |name| name);
    assert_between(folded, "usort", "zend_call_function", "compare");
    // No frame is at a line of another function's.
    let text = std::fs::read_to_string(source("scripts/busy.php")).unwrap();
    let is_at_home = |frame: &Frame| {
        let before: Vec<&str> = text.lines().take(frame.line.parse().unwrap_or(0)).collect();
        let home = before
            .iter()
            .rev()
            .find_map(|line| line.strip_prefix("function "));
        frame.name == "{main}"
            || home.is_none_or(|home| home.starts_with(&format!("{}(", frame.name)))
    };
    folded.assert_all(|stack| frames(stack).iter().all(is_at_home));
}

#[test]
fn frames_that_come_and_go_are_true_or_marked() {
    for mut php in [php(&[]), with_jit("opcache.jit=tracing")] {
        let busy = php.arg(source("scripts/busy.php")).arg("400");
        assert_true_while_busy(&record(busy, &["-F", "4999", "--lines"]).folded);
    }
}

#[test]
fn a_freed_file_never_lends_its_name() {
    let (mut php, folder) = (php(&[]), scratch());
    let busy = php
        .arg(source("scripts/busy.php"))
        .arg("300")
        .arg(folder.path());
    let folded = record(busy, &["-F", "1999"]).folded;
    let last_two = |stack: &Stack| frames(stack).last_chunk::<2>().cloned();
    let in_kind = folded
        .only(|stack| last_two(stack).is_some_and(|[_, leaf]| leaf.name.starts_with("kind_")));
    in_kind.assert_all(|stack| {
        let [caller, leaf] = last_two(stack).unwrap();
        caller.file == leaf.name.replace("kind", "made") + ".php"
    });
}
