//! Go programs, with their own runtime as the oracle.

use super::{Workshop, described, name};
use crate::stacks::binary::GoVersion;

pub fn build(flags: &str) -> Workshop {
    let workshop = Workshop::new();
    workshop.sh(&format!(
        "cp $SOURCES/named*.go .; go build -o program {flags}"
    ));
    workshop
}

#[track_caller]
fn assert_agrees_with_runtime(flags: &str) {
    let workshop = build(flags);
    let output = workshop.sh("./program 20");
    let (into_outer, expected) = output.split_once('\n').unwrap();
    let binary = workshop.binary("program");
    let table = binary.go().expect("a table");
    let find = |name| {
        table
            .functions()
            .find(|function| function.name == name)
            .unwrap()
    };
    let outer = find("main.outer");
    let call = outer.start.0 + into_outer.parse::<u64>().unwrap() - 1;
    assert!(expected.starts_with("main.middle "), "{expected}");
    assert_eq!(described(&name(&binary, call)), expected);

    assert_eq!(table.function_at(outer.start).as_ref(), Some(&outer));
    let sizes: Vec<_> = table.frame_sizes(&outer).collect();
    assert_eq!((sizes[0].0.start, sizes[0].1), (outer.start.0, 0));
    assert!(
        sizes
            .iter()
            .any(|(range, size)| range.contains(&call) && *size > 0)
    );
    // The entry point is the one address that the file gives independently of the table.
    let entry = table.function_at(binary.entry().unwrap());
    assert!(entry.is_none_or(|function| Some(function.start) == binary.entry()));
    if table.version() > GoVersion::V1_16 {
        assert!(find("runtime.goexit").is_top_frame && !outer.is_top_frame);
        assert!(find("runtime.mcall").writes_sp && !outer.writes_sp);
    }
}

#[test]
fn stripped() {
    assert_agrees_with_runtime("-ldflags='-s -w' named.go");
}

#[test]
fn position_independent() {
    assert_agrees_with_runtime("-buildmode=pie -ldflags='-s -w' named.go");
}

#[test]
fn linked_by_the_system_linker() {
    assert_agrees_with_runtime("-ldflags='-s -w' named.go named_cgo.go");
}

#[test]
fn position_independent_with_pointers_left_to_relocations() {
    assert_agrees_with_runtime(
        "-buildmode=pie -ldflags='-s -w -extldflags=-fuse-ld=lld' named.go named_cgo.go",
    );
}
