//! Folded stacks, and the shares that tests assert on.

/// One line of a folded file. The first frame is the process name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub frames: Vec<String>,
    pub count: u64,
}

impl Stack {
    pub fn has(&self, frame: &str) -> bool {
        self.frames.iter().any(|it| it == frame)
    }

    /// Whether these frames follow one another, caller first, with nothing between them.
    pub fn has_run(&self, run: &[&str]) -> bool {
        self.frames.windows(run.len()).any(|window| window == run)
    }

    /// Whether these frames appear in this order, whatever lies between them.
    pub fn has_in_order(&self, wanted: &[&str]) -> bool {
        let mut frames = self.frames.iter();
        wanted.iter().all(|name| frames.any(|it| it == name))
    }

    pub fn process(&self) -> &str {
        &self.frames[0]
    }

    pub fn leaf(&self) -> &str {
        &self.frames[self.frames.len() - 1]
    }

    /// Whether the outermost frame, after the process name, is this one.
    pub fn is_rooted_at(&self, root: &str) -> bool {
        self.frames.get(1).is_some_and(|it| it == root)
    }

    pub fn is_truncated(&self) -> bool {
        self.has("[truncated]")
    }

    pub fn has_kernel_half(&self) -> bool {
        self.frames.iter().any(|it| it.ends_with("_[k]"))
    }

    pub fn has_user_half(&self) -> bool {
        self.frames[1..].iter().any(|it| !it.ends_with("_[k]"))
    }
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
        self.0.iter().filter(|it| test(it)).map(|it| it.count).sum()
    }

    /// From 0 to 100.
    pub fn percent(&self, test: impl Fn(&Stack) -> bool) -> f64 {
        100.0 * self.count(test) as f64 / self.total().max(1) as f64
    }

    pub fn only(&self, test: impl Fn(&Stack) -> bool) -> Self {
        Self(self.0.iter().filter(|it| test(it)).cloned().collect())
    }

    /// Fails, showing the heaviest stacks that do not pass, unless `least` percent do.
    #[track_caller]
    pub fn assert_percent(&self, least: f64, test: impl Fn(&Stack) -> bool) {
        let (total, percent) = (self.total(), self.percent(&test));
        assert!(total >= 20, "only {total} samples:\n{}", self.heaviest());
        assert!(
            percent >= least,
            "{percent:.1}% of {total} pass, and {least}% must. The others:\n{}",
            self.only(|it| !test(it)).heaviest()
        );
    }

    /// Leaves out what a workload does beside its work, which grows on a busy machine: starting,
    /// exiting, reading its clock. A truncated stack always counts.
    #[track_caller]
    pub fn assert_true_stacks(&self, is_true: impl Fn(&Stack) -> bool) {
        const BESIDE: [&str; 6] = [
            "_dl_start",
            "exit",
            "cpu_ms_[i]",
            "clock_gettime",
            "main.cpuTime",
            "runtime.sysmon",
        ];
        let is_work = |stack: &Stack| {
            stack.is_truncated() || stack.has_user_half() && !BESIDE.iter().any(|it| stack.has(it))
        };
        self.assert_percent(60.0, &is_true);
        let work = self.only(|it| is_true(it) || is_work(it));
        work.assert_percent(97.0, is_true);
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
        stacks.sort_by_key(|it| std::cmp::Reverse(it.count));
        let line = |stack: &&Stack| {
            let text: String = stack.frames.join(";").chars().take(700).collect();
            format!("{:6} {text}\n", stack.count)
        };
        stacks.iter().take(12).map(line).collect()
    }
}
