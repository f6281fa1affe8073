//! Samples on the CPU, which catch frames at every stage of being built.

use profiler_tests::{Folded, Recorder, Stack};

use super::record;
use crate::MISSING;

const PATHS: [&[&str]; 2] = [
    &["calls", "sorts", "key", "Box.__init__", "leaf"],
    &["calls", "packs"],
];

fn functions(stack: &Stack) -> Vec<&str> {
    let frames = stack.script_frames().into_iter();
    frames
        .map(|frame| frame.trim_end_matches(" (python_stacks.py)"))
        .collect()
}

/// `root` is what leads to `calls`.
#[track_caller]
fn assert_true_or_marked(folded: &Folded, root: &[&str]) {
    let is_work = |stack: &Stack| {
        let mut work = PATHS.iter().copied().flatten();
        work.any(|name| functions(stack).contains(name))
    };
    let working = folded.only(is_work);
    working.assert_all(|stack| {
        let functions = functions(stack);
        let calls = functions.strip_prefix(root);
        calls.is_some_and(|calls| PATHS.iter().any(|path| path.starts_with(calls)))
    });
    // `sorted` is native, so `key` has an evaluator of its own. zlib calls no script.
    working.assert_all(|stack| {
        let at = |name: &str| {
            stack
                .frames
                .iter()
                .position(|frame| frame.starts_with(name))
        };
        let is_key_placed = at("key (").zip(at("sorts (")).is_none_or(|(key, sorts)| {
            key > sorts + 2 && stack.frames[key - 1].starts_with("_PyEval_EvalFrameDefault")
        });
        let is_zlib_placed =
            at("deflate").is_none_or(|zlib| at("packs (").is_some_and(|packs| packs < zlib));
        is_key_placed && is_zlib_placed
    });
    let marked = folded.count(|stack| stack.has(MISSING) && !stack.has_like("Py_Initialize*"));
    assert!(
        marked * 20 <= working.total() + 200,
        "{}",
        folded.only(|stack| stack.has(MISSING)).heaviest()
    );
}

#[test]
fn every_sample_is_on_a_true_path_or_marked() {
    let folded = record(Recorder::new().args(["-F", "9999"]), &["calls", "400"]).folded;
    assert_true_or_marked(&folded, &["<module>"]);
    assert!(folded.count(|stack| functions(stack).ends_with(&["leaf"])) > 0);
}

#[test]
fn threads_have_their_own_frames_with_or_without_the_gil() {
    let folded = record(Recorder::new(), &["threads", "100"]).folded;
    let root = [
        "Thread._bootstrap (threading.py)",
        "Thread._bootstrap_inner (threading.py)",
        "Thread.run (threading.py)",
    ];
    assert_true_or_marked(&folded, &root);
    assert!(folded.count(|stack| stack.has("deflate")) > 0);
}

#[test]
fn a_script_of_thirty_milliseconds_has_its_frames() {
    let folded = record(Recorder::new().args(["-F", "1999"]), &["calls", "30"]).folded;
    assert_true_or_marked(&folded, &["<module>"]);
}
