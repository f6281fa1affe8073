//! What the tests of Ruby and PHP share: the script frames of a stack, and the two ways of holding
//! them to the truth.

use std::{collections::BTreeSet, io::Write, process::Command};

use profiler_tests::{Folded, Recorder, Running, Stack, wait_until_asleep, wait_until_sampling};

use crate::MISSING;

pub struct Recorded {
    pub folded: Folded,
    pub printed: String,
}

/// Records a script from the line of input that it waits for, until it ends.
pub fn record(script: &mut Command, flags: &[&str]) -> Recorded {
    let mut script = Running::start(script);
    wait_until_asleep(script.pid());
    let pid = script.pid().to_string();
    let mut recorder = Recorder::new().args(flags).args(["-p", &pid]);
    let profiler = recorder.start();
    wait_until_sampling(profiler);
    wait_until_asleep(profiler);
    writeln!(script.child.stdin.as_ref().unwrap()).unwrap();
    let lines = std::iter::repeat_with(|| script.read_line());
    let printed = lines.take_while(|line| !line.is_empty()).collect();
    assert!(script.child.wait().unwrap().success(), "{printed}");
    let folded = recorder.finish().folded;
    Recorded { folded, printed }
}

/// A frame of a script. A built-in function has no file, and a line is there with `--lines`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub name: String,
    pub file: String,
    pub line: String,
}

impl Frame {
    /// From `name (path:line)_[j]`.
    fn shown(frame: &str) -> Option<Self> {
        let frame = frame
            .strip_suffix("_[j]")
            .filter(|frame| !frame.starts_with('['))?;
        let in_file = frame
            .strip_suffix(')')
            .and_then(|frame| frame.rsplit_once(" ("));
        let (name, place) = in_file.unwrap_or((frame, ""));
        let (path, line) = match place.rsplit_once(':') {
            Some((path, line)) if line.parse::<u32>().is_ok() => (path, line),
            _ => (place, ""),
        };
        Some(Self::new(name, path, line))
    }

    /// From `name|path|line`, as the workloads print it.
    fn reported(frame: &str) -> Self {
        let fields: Vec<&str> = frame.split('|').collect();
        Self::new(fields[0], fields[1], fields[2].trim_start_matches('0'))
    }

    fn new(name: &str, path: &str, line: &str) -> Self {
        Self {
            name: name.into(),
            file: path.rsplit('/').next().unwrap().into(),
            line: line.into(),
        }
    }
}

/// Outermost first.
pub fn frames(stack: &Stack) -> Vec<Frame> {
    stack
        .frames
        .iter()
        .filter_map(|frame| Frame::shown(frame))
        .collect()
}

pub fn names(stack: &Stack) -> Vec<String> {
    frames(stack).into_iter().map(|frame| frame.name).collect()
}

/// Fails unless each stack that the script printed is that of a wait in `sleep`, and each such
/// wait has a stack that it printed. `agree` compares a frame of ours with one of the script's.
pub fn assert_as_reported(
    Recorded { folded, printed }: &Recorded,
    sleep: &str,
    agree: impl Fn(&Frame, &Frame) -> bool,
) {
    let asleep = |stack: &Stack| {
        let mut frames = frames(stack);
        frames.pop_if(|leaf| leaf.name.ends_with(sleep))?;
        // A fiber's native stack ends in no frame that says that it is the first.
        let is_main = frames[0].name.trim_matches(['<', '>', '{', '}']) == "main";
        assert!(
            !(is_main && stack.is_truncated() || stack.has(MISSING)),
            "{stack:?}"
        );
        Some(frames)
    };
    let found: BTreeSet<Vec<Frame>> = folded.0.iter().filter_map(asleep).collect();
    let stack = |line: &str| line.split(';').map(Frame::reported).collect();
    let reported: BTreeSet<Vec<Frame>> = printed.lines().map(stack).collect();
    assert!(reported.len() >= 15, "{printed}");
    let same = |ours: &Vec<Frame>, theirs: &Vec<Frame>| {
        ours.len() == theirs.len()
            && ours
                .iter()
                .zip(theirs)
                .all(|(ours, theirs)| agree(ours, theirs))
    };
    let leaf_side = |stack: &Vec<Frame>| format!("{:?}", &stack[stack.len().saturating_sub(9)..]);
    for ours in &found {
        let is_reported = reported.iter().any(|theirs| same(ours, theirs));
        assert!(is_reported, "the script did not report {}", leaf_side(ours));
    }
    for theirs in &reported {
        let is_found = found.iter().any(|ours| same(ours, theirs));
        assert!(
            is_found,
            "no wait has {}:\n{}",
            leaf_side(theirs),
            folded.heaviest()
        );
    }
}

/// Fails unless each sample that has the first frame of `paths` is partway along one of them, or is
/// marked. Few may be marked.
pub fn assert_on_paths(folded: &Folded, paths: &[&str], short: impl Fn(&str) -> &str) {
    let first = paths[0].split(';').next().unwrap();
    let is_within = |stack: &Stack| names(stack).iter().any(|name| short(name) == first);
    let is_on_a_path = |stack: &Stack| {
        let names = names(stack);
        let names: Vec<&str> = names.iter().map(|name| short(name)).collect();
        let from_first = names.iter().skip_while(|name| **name != first);
        paths.iter().any(|path| {
            let mut steps = path.split(';');
            from_first.clone().all(|name| steps.next() == Some(name))
        })
    };
    let within = folded.only(is_within);
    within.assert_all(is_on_a_path);
    folded.assert_percent(95.0, |stack| !stack.is_truncated() && !stack.has(MISSING));
    assert!(within.total() > folded.total() / 2, "{}", folded.heaviest());
}

/// Fails unless a native frame lies between two script frames, wherever both are in a whole stack.
pub fn assert_between(folded: &Folded, outer: &str, native: &str, inner: &str) {
    let position = |stack: &Stack, name: &str| {
        let is_it =
            |frame: &String| Frame::shown(frame).is_some_and(|frame| frame.name.ends_with(name));
        stack.frames.iter().position(is_it)
    };
    let both = folded.only(|stack| position(stack, inner).is_some() && !stack.is_truncated());
    both.assert_all(|stack| {
        let ends = position(stack, outer).zip(position(stack, inner));
        ends.is_some_and(|(outer, inner)| {
            stack.frames[outer..inner]
                .iter()
                .any(|frame| frame == native)
        })
    });
}
