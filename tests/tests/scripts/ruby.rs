//! Ruby's frames, against the stacks that a script reports and the paths that it can be on.

use std::process::Command;

use profiler_tests::{Stack, source};

use crate::reported::{
    Frame, assert_as_reported, assert_between, assert_on_paths, frames, names, record,
};

fn ruby(flags: &[&str]) -> Command {
    let mut ruby = Command::new(crate::interpreter("ruby", "/usr/bin/ruby"));
    ruby.arg("--disable-gems").args(flags);
    ruby
}

fn ask(flags: &[&str], expression: &str) -> String {
    let output = ruby(flags)
        .args(["-e", &format!("print(({expression}))")])
        .output();
    String::from_utf8(output.expect("CANNOT RUN: no Ruby").stdout).unwrap()
}

/// A name without its class, which Ruby's own backtraces have only from 3.4.
fn unqualified(name: &str) -> String {
    let (blocks, method) = name.split_at(name.rfind(" in ").map_or(0, |at| at + 4));
    format!("{blocks}{}", method.rsplit(['#', '.']).next().unwrap())
}

fn method(name: &str) -> &str {
    match name.starts_with("block ") {
        true => "block",
        false => name.rsplit(['#', '.']).next().unwrap(),
    }
}

#[test]
fn waits_have_the_stacks_that_ruby_reports() {
    let version = ask(&[], "RUBY_VERSION");
    let recorded = record(
        ruby(&[]).arg(source("scripts/scenes.rb")),
        &["--off-cpu", "--lines"],
    );
    let agree = |ours: &Frame, theirs: &Frame| {
        let name = if *version < *"3.4" {
            unqualified(&ours.name)
        } else {
            ours.name.clone()
        };
        // Ruby gives a built-in method its caller's place.
        let is_built_in = ours.file.is_empty() || ours.file.starts_with("<internal:");
        name == theirs.name
            && theirs.file.starts_with("<internal:") <= is_built_in
            && (is_built_in || (&ours.file, &ours.line) == (&theirs.file, &theirs.line))
    };
    assert_as_reported(&recorded, "sleep", agree);

    let has = |run: &[&str]| {
        let is_in = |stack: &Stack| names(stack).windows(run.len()).any(|names| names == run);
        assert!(
            recorded.folded.count(is_in) > 0,
            "no {run:?}:\n{}",
            recorded.folded.heaviest()
        );
    };
    if version.starts_with("3.2") {
        // The thread was asleep here before the recording began.
        has(&["<main>", "gets"]);
    } else {
        has(&["<main>", "IO#gets"]);
        has(&["<main>", "Shop::Cart.open"]);
        has(&["Shop::Cart#initialize", "Object#rest", "Kernel#sleep"]);
        has(&["Shop::Till#initialize", "Object#rest"]);
        has(&["block (2 levels) in Shop::Cart#matching", "Object#rest"]);
    }
}

fn assert_true_while_busy(flags: &[&str]) {
    let mut busy = ruby(flags);
    let folded = record(
        busy.arg(source("scripts/busy.rb")).arg("400"),
        &["-F", "4999"],
    )
    .folded;
    let paths = [
        "main;sorter;sort;block;compare;<=>",
        "main;sorter;sort;block;compare;leaf;+",
        "main;counter;other_leaf;leaf;+",
        "main;counter;other_leaf;-",
        "main;counter;+",
        "main;counter;<",
        "main;counter;size",
        "main;<",
        "main;clock_gettime",
    ];
    assert_on_paths(&folded, &paths, method);
    assert_between(&folded, "sort", "rb_ary_sort_bang", "compare");
    // Generated code stands for the script's frames, and is no frame of its own.
    folded
        .only(|stack| !frames(stack).is_empty() && !stack.is_truncated())
        .assert_none(|stack| stack.has_like("[*]_[j]"));
}

#[test]
fn frames_that_come_and_go_are_true_or_marked() {
    assert_true_while_busy(&[]);
}

#[test]
fn yjit_has_whole_stacks() {
    // Our builds of 3.2, and the stripped one of 3.3, were made without it.
    let has_yjit = ask(
        &["--yjit"],
        "defined?(RubyVM::YJIT) && RubyVM::YJIT.enabled?",
    ) == "true";
    assert!(
        has_yjit || ask(&[], "RUBY_VERSION.start_with?(*%w[3.2 3.3])") == "true",
        "CANNOT RUN: no YJIT"
    );
    assert_true_while_busy(&["--yjit"]);
}

#[test]
fn a_freed_method_never_lends_its_name() {
    let mut busy = ruby(&[]);
    let busy = busy.arg(source("scripts/busy.rb")).args(["400", "eval"]);
    let folded = record(busy, &["-F", "1999"]).folded;
    let kinds = |stack: &Stack| -> Vec<char> {
        let names = names(stack);
        let numbered = names
            .iter()
            .filter(|name| name.contains("made_") || name.contains("kind_"));
        numbered.filter_map(|name| name.chars().last()).collect()
    };
    let both = folded.only(|stack| kinds(stack).len() == 2);
    both.assert_all(|stack| kinds(stack)[0] == kinds(stack)[1]);
    assert!(both.0.len() > 50, "{}", folded.heaviest());
}
