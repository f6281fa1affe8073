//! Naming the kinds of file that are given by mistake, and saying what to do with each.

use super::input::{READABLE, bytes::GZIP_MAGIC};

/// Why a file is refused, if its first bytes show it to be of a kind that is not read.
pub fn refusal(head: &[u8], name: &str) -> Option<String> {
    let starts = |magics: &[&[u8]]| magics.iter().any(|magic| head.starts_with(magic));
    let drawn = |what| {
        format!("this is {what}, which cannot be read back. Record with `-o profile.pb.gz` as well")
    };
    let packed = |tool| format!("the file is packed with {tool}, and only gzip is read. Unpack it");
    let json_key = head.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    let text = String::from_utf8_lossy(&head[..head.len().min(4096)]);
    let has_line = |start| text.lines().any(|line| line.starts_with(start));
    Some(if starts(&[b"2ELIFREP"]) {
        format!(
            "this is perf's format, from a big-endian machine. Convert it: \
             perf script -i {name} | profiler report -"
        )
    } else if let Some(what) = legacy_pprof(head, &text) {
        format!(
            "this is {what}, in one of pprof's older forms. Convert it: \
             go tool pprof -proto PROGRAM {name} > profile.pb.gz"
        )
    } else if starts(&[b"heap_v2/"]) {
        format!("this is jemalloc's heap profile. Convert it: jeprof --collapsed PROGRAM {name}")
    } else if starts(&[b"<?xml", b"<svg", b"<!DOCTYPE svg"]) {
        drawn("an SVG picture")
    } else if starts(&[b"<!DOCTYPE html", b"<!doctype html", b"<html"]) {
        format!("this is a web page. {READABLE}")
    } else if json_key.is_some_and(|key| key.starts_with(b"\"")) || starts(&[b"[{\""]) {
        drawn("JSON")
    } else if starts(&[b"# callgrind format"]) || has_line("events: ") && has_line("cmd: ") {
        drawn("a callgrind file")
    } else if starts(&[b"# tracer: "]) || starts(&[b"cpus="]) && text.contains("] ") {
        format!("this is the text of ftrace. {READABLE}")
    } else if has_line("# HELP ") && has_line("# TYPE ") {
        format!("these are Prometheus metrics. {READABLE}")
    } else if starts(&[b"FLR\0"]) {
        "this is a Java Flight Recorder file. Convert it to folded stacks, as jfrconv does".into()
    } else if starts(&[b"gmon\x01\0"]) {
        format!("this is gprof's data, which holds no stacks. {READABLE}")
    } else if starts(&[b"\x7fELF"]) {
        format!(
            "this is a program, not a profile. Record it: sudo profiler -o profile.pb.gz -- {name}"
        )
    } else if starts(&[GZIP_MAGIC]) {
        "the file is gzipped twice. Unpack it once, with gunzip".to_owned()
    } else if starts(&[b"\x28\xb5\x2f\xfd"]) {
        packed("zstd")
    } else if starts(&[b"\xfd7zXZ"]) {
        packed("xz")
    } else if starts(&[b"BZh"]) && head.get(4..10) == Some(b"1AY&SY") {
        packed("bzip2")
    } else if starts(&[b"PK\x03\x04"]) {
        packed("zip")
    } else {
        return None;
    })
}

/// The forms from before `profile.proto`.
fn legacy_pprof(head: &[u8], text: &str) -> Option<&'static str> {
    // The first words are 0 and 3, in the size and the byte order of the machine.
    let starts_with_words = |size: usize, three_at: usize| {
        let words = head.get(..2 * size + 1).unwrap_or_default();
        let expected = (0..=2 * size).map(|at| if at == three_at { 3 } else { 0 });
        words.iter().copied().eq(expected)
    };
    let mut sizes = [4, 8].into_iter();
    if sizes.any(|size| starts_with_words(size, size) || starts_with_words(size, 2 * size - 1)) {
        return Some("a CPU profile from gperftools");
    }
    let first = text.lines().find(|line| !line.starts_with('#'))?;
    let section = first.strip_prefix("--- ").unwrap_or_default();
    let starts = |names: &[&str]| names.iter().any(|name| section.starts_with(name));
    let total = first.split_once(" profile: total ");
    if first.starts_with("heap profile: ") && first.contains("] @ ") || starts(&["heapz"]) {
        Some("a heap profile from gperftools or Go")
    } else if starts(&["contention", "mutex:", "threadz", "growthz", "symbol"])
        || total.is_some_and(|(_, total)| total.trim().parse::<u64>().is_ok())
    {
        Some("a profile as text, such as Go gives for debug=1")
    } else {
        None
    }
}

/// Words that a format's files nearly always hold.
struct Clue {
    words: &'static [&'static str],
    format: &'static str,
}

const fn clue(words: &'static [&'static str], format: &'static str) -> Clue {
    Clue { words, format }
}

const CLUES: [Clue; 12] = [
    clue(
        &["# Samples: ", "Event count"],
        "the text of `perf report`. Use `perf script`",
    ),
    clue(
        &["Performance counter stats"],
        "the text of `perf stat`, which has no stacks. Use `perf record -g` and `perf script`",
    ),
    clue(
        &["goroutine ", "]:", ".go:"],
        "a dump of Go's goroutines. Fetch the profile without debug=2",
    ),
    clue(
        &["flat%", "cum%"],
        "a table from pprof. Give the profile that it was made from",
    ),
    clue(
        &["-----------+---"],
        "the text of `pprof -traces`. Give the profile that it was made from",
    ),
    clue(
        &["java.lang.Thread.State"],
        "a Java thread dump. Fold it with stackcollapse-jstack.pl",
    ),
    clue(
        &["--- Execution profile ---"],
        "async-profiler's text. Run that with `-o collapsed`",
    ),
    clue(
        &["Flat profile:"],
        "a table from gprof, which has no stacks",
    ),
    clue(
        &["ncalls", "tottime"],
        "a table from Python's cProfile, which has no stacks",
    ),
    clue(
        &["mem_heap_B="],
        "a file of Valgrind's Massif. Open it with ms_print",
    ),
    clue(
        &["Tracing ", "Ctrl-C"],
        "the text of a bcc tool. Run that with -f, for folded stacks",
    ),
    clue(
        &["`", "+0x"],
        "DTrace's text. Fold it with stackcollapse.pl",
    ),
];

/// What a text that could not be read is likely to be, worded to follow "It looks like".
pub fn likely_format(head: &str) -> Option<&'static str> {
    let fits = |clue: &&Clue| clue.words.iter().all(|words| head.contains(words));
    CLUES.iter().find(fits).map(|clue| clue.format)
}
