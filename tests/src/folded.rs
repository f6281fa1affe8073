//! Folded stacks, and the shares that tests assert on.

use crate::{Truth, pattern::glob};

/// One line of a folded file. The first frame is the process name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub frames: Vec<String>,
    pub count: u64,
}

impl Stack {
    pub fn has(&self, frame: &str) -> bool {
        self.frames.iter().any(|name| name == frame)
    }

    /// Whether these frames follow one another, caller first, with nothing between them.
    pub fn has_run(&self, run: &[&str]) -> bool {
        self.frames.windows(run.len()).any(|window| window == run)
    }

    /// Whether a frame has such a name, in which `*` is any text.
    pub fn has_like(&self, name: &str) -> bool {
        self.frames[1..].iter().any(|frame| glob(name, frame))
    }

    pub fn process(&self) -> &str {
        &self.frames[0]
    }

    pub fn leaf(&self) -> &str {
        &self.frames[self.frames.len() - 1]
    }

    /// Whether the outermost frame, after the process name, is this one.
    pub fn is_rooted_at(&self, root: &str) -> bool {
        self.frames.get(1).is_some_and(|frame| frame == root)
    }

    pub fn is_truncated(&self) -> bool {
        self.has("[truncated]")
    }

    pub fn has_kernel_half(&self) -> bool {
        self.frames.iter().any(|frame| is_kernel(frame))
    }

    pub fn has_user_half(&self) -> bool {
        self.calls().iter().any(|frame| !is_kernel(frame))
    }

    /// The frames above the kernel's, outermost first.
    pub fn user_half(&self) -> &[String] {
        let calls = self.calls();
        let kernel = calls.iter().position(|frame| is_kernel(frame));
        &calls[..kernel.unwrap_or(calls.len())]
    }

    /// The frames of a language runtime, and the marks that stand for some, outermost first.
    pub fn script_frames(&self) -> Vec<&str> {
        let frames = self.frames.iter();
        let frames =
            frames.filter(|frame| frame.ends_with("_[j]") || *frame == "[script frames missing]");
        frames.map(|frame| frame.trim_end_matches("_[j]")).collect()
    }

    pub(crate) fn has_halves_in_order(&self) -> bool {
        self.calls().is_sorted_by_key(|frame| is_kernel(frame))
    }

    /// The frames between the process's name and, in a wait, the thread's state.
    fn calls(&self) -> &[String] {
        let has_state = ["[blocked]", "[runnable]"].contains(&self.leaf());
        &self.frames[1..self.frames.len() - usize::from(has_state)]
    }
}

fn is_kernel(frame: &str) -> bool {
    frame.ends_with("_[k]")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folded(pub Vec<Stack>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let stack = |line: &str| {
            let (frames, count) = line.rsplit_once(' ').expect("a stack and a count");
            Stack {
                frames: frames.split(';').map(str::to_owned).collect(),
                count: count.parse().expect("a count"),
            }
        };
        Self(text.lines().map(stack).collect())
    }

    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    pub fn count(&self, test: impl Fn(&Stack) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|stack| test(stack))
            .map(|stack| stack.count)
            .sum()
    }

    /// From 0 to 100.
    pub fn percent(&self, test: impl Fn(&Stack) -> bool) -> f64 {
        100.0 * self.count(test) as f64 / self.total().max(1) as f64
    }

    pub fn only(&self, test: impl Fn(&Stack) -> bool) -> Self {
        Self(self.0.iter().filter(|stack| test(stack)).cloned().collect())
    }

    pub fn of_process(&self, name: &str) -> Self {
        self.only(|stack| stack.process() == name)
    }

    /// The same samples, with the frames of each stack edited.
    pub fn edited(&self, edit: impl Fn(&mut Vec<String>)) -> Self {
        let mut copy = self.clone();
        copy.0.iter_mut().for_each(|stack| edit(&mut stack.frames));
        copy
    }

    /// Fails, showing the heaviest stacks that do not pass, unless `least` percent do. This is for
    /// how time is shared. Whether stacks are right is for [`Self::assert_true_stacks`].
    #[track_caller]
    pub fn assert_percent(&self, least: f64, test: impl Fn(&Stack) -> bool) {
        let (total, percent) = (self.total(), self.percent(&test));
        assert!(total >= 20, "only {total} samples:\n{}", self.heaviest());
        assert!(
            percent >= least,
            "{percent:.1}% of {total} pass, and {least}% must. The others:\n{}",
            self.only(|stack| !test(stack)).heaviest()
        );
    }

    /// Fails unless every stack is true or marked, and the shares are within the truth's bounds.
    #[track_caller]
    pub fn assert_true_stacks(&self, truth: &Truth) {
        if let Err(fault) = truth.check(self) {
            panic!("{fault}");
        }
    }

    /// Fails unless there are enough samples to tell, and every stack passes.
    #[track_caller]
    pub fn assert_all(&self, test: impl Fn(&Stack) -> bool) {
        self.assert_percent(100.0, test);
    }

    /// Fails if any stack passes.
    #[track_caller]
    pub fn assert_none(&self, test: impl Fn(&Stack) -> bool) {
        let found = self.only(test);
        assert!(found.0.is_empty(), "wrong stacks:\n{}", found.heaviest());
    }

    /// The heaviest stacks, as text for a failure message.
    pub fn heaviest(&self) -> String {
        let mut stacks: Vec<&Stack> = self.0.iter().collect();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.count));
        let line = |stack: &&Stack| {
            let frames: Vec<&str> = stack.frames.iter().map(String::as_str).collect();
            // A deep recursion would fill the screen.
            let run = |run: &[&str]| match run.len() {
                1 => run[0].to_owned(),
                length => format!("{} x{length}", run[0]),
            };
            let runs: Vec<String> = frames.chunk_by(PartialEq::eq).map(run).collect();
            let text = runs.join(";");
            format!("{:6} {text}\n", stack.count)
        };
        stacks.iter().take(12).map(line).collect()
    }
}
