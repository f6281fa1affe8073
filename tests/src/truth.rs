//! What a program's stacks truly are, and the check that a profile shows no others.

use std::collections::BTreeSet;

use crate::{
    Folded, Stack,
    pattern::{Fit, Pattern},
};

/// Kernel functions under which a task has no user stack to show: it is being born, replacing its
/// program, or dying. `[kernel]` may hide one of them, as the kernel's walk stops at unnamed code.
const WITH_NO_USER_STACK: [&str; 7] = [
    "ret_from_fork*_[k]",
    "*execve*_[k]",
    // On arm64 the kernel skips the caller of a frameless function, which may be `do_exit`.
    "do_exit_[k]",
    "do_group_exit_[k]",
    "__arm64_sys_exit_[k]",
    "[kernel]_[k]",
    // The kernel's walk also stops in its own branch thunks, some of which have a `__pi_` alias.
    "*__x86_*thunk*_[k]",
];

/// Each bound on a share allows this many samples more, so that it holds for short recordings too.
const SLACK: f64 = 3.0;

/// The paths of calls that a program can be on.
///
/// ```no_run
/// # use profiler_tests::{Folded, Truth};
/// # let folded = Folded::parse("");
/// let truth = Truth::c().work("main;outer;leaf").timed_in("outer");
/// folded.assert_true_stacks(&truth);
/// ```
///
/// A path is written as a folded stack is, caller first, and covers the whole of the user half. If
/// an earlier path has its first frame, it goes on from there. Otherwise that frame is a root.
///
/// | Frame | Matches |
/// |---|---|
/// | `a\|b` | either name |
/// | `a*` | any name that starts so; `*` may stand anywhere |
/// | `a?`, `a+`, `a+?` | at most one such frame, at least one, any number |
/// | `...` | any number of a library's frames: those with a name that no [`work`](Self::work) spells out |
///
/// `[unknown]` and `[truncated]` match only where a path spells them out.
///
/// A stack must follow a path from its root, to the end or partway; or be marked as truncated; or
/// be the kernel's alone, in `fork`, `exec` or `exit`. One stack of any other kind fails the check.
#[derive(Clone, Debug)]
pub struct Truth {
    work: Vec<Pattern>,
    asides: Vec<Pattern>,
    interruptions: Vec<Pattern>,
    /// The names that `...` does not stand for.
    own_names: BTreeSet<String>,
    least_work: f64,
    most_truncated: f64,
    most_kernel_only: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Work,
    Aside,
    Truncated,
    KernelOnly,
    Wrong,
}

impl Default for Truth {
    /// No paths, and the usual bounds.
    fn default() -> Self {
        Self {
            work: Vec::new(),
            asides: Vec::new(),
            interruptions: Vec::new(),
            own_names: BTreeSet::new(),
            least_work: 90.0,
            most_truncated: 2.0,
            most_kernel_only: 3.0,
        }
    }
}

impl Truth {
    /// Adds a path at whose end the program spends its time.
    pub fn work(self, path: &str) -> Self {
        self.reserving(path).library_work(path)
    }

    /// Keeps `...` from standing for the names in this path.
    pub(crate) fn reserving(mut self, path: &str) -> Self {
        self.own_names.extend(Pattern::parse(path).names());
        self
    }

    /// Adds a path that is part of the work, but leads into a library whose names others share.
    pub fn library_work(mut self, path: &str) -> Self {
        self.work.extend(self.rooted(path));
        self
    }

    /// Adds a path that is true but brief, such as setting up.
    pub fn aside(mut self, path: &str) -> Self {
        self.asides.extend(self.rooted(path));
        self
    }

    /// Adds a path that a runtime may put on top of any true stack, as a signal handler is.
    pub fn interrupted_by(mut self, path: &str) -> Self {
        self.interruptions.push(Pattern::parse(path));
        self
    }

    /// The share of samples that must reach the end of a path of work. By default it is 90%.
    pub fn work_at_least(mut self, percent: f64) -> Self {
        self.least_work = percent;
        self
    }

    /// By default, 2%. Stacks that a path from `[truncated]` describes do not count.
    pub fn truncated_at_most(mut self, percent: f64) -> Self {
        self.most_truncated = percent;
        self
    }

    /// By default, 3%.
    pub fn kernel_only_at_most(mut self, percent: f64) -> Self {
        self.most_kernel_only = percent;
        self
    }

    /// Whether the stack reaches the end of a path of work.
    pub fn is_work(&self, stack: &Stack) -> bool {
        self.judge(stack) == Verdict::Work
    }

    /// Says what is wrong with a profile, and shows the stacks at fault.
    pub fn check(&self, folded: &Folded) -> Result<(), String> {
        let verdicts: Vec<Verdict> = folded.0.iter().map(|stack| self.judge(stack)).collect();
        let total = folded.total();
        let bound = |what: &str, kinds: &[Verdict], most: f64| {
            let judged = folded.0.iter().zip(&verdicts);
            let found = judged.filter(|(_, verdict)| kinds.contains(verdict));
            let found = Folded(found.map(|(stack, _)| stack.clone()).collect());
            let count = found.total();
            if count as f64 <= most {
                return Ok(());
            }
            let stacks = found.heaviest();
            Err(format!(
                "{count} of {total} samples are {what}, and at most {most:.0} may be:\n{stacks}"
            ))
        };
        let share = |percent: f64| total as f64 * percent / 100.0 + SLACK;
        let idle = [Verdict::Aside, Verdict::Truncated, Verdict::KernelOnly];

        bound("wrong", &[Verdict::Wrong], 0.0)?;
        bound(
            "truncated",
            &[Verdict::Truncated],
            share(self.most_truncated),
        )?;
        bound(
            "the kernel's alone",
            &[Verdict::KernelOnly],
            share(self.most_kernel_only),
        )?;
        bound("beside the work", &idle, share(100.0 - self.least_work))?;
        if total < 20 {
            return Err(format!("only {total} samples:\n{}", folded.heaviest()));
        }
        Ok(())
    }

    fn judge(&self, stack: &Stack) -> Verdict {
        let user = stack.user_half();
        if !stack.has_halves_in_order() {
            return Verdict::Wrong;
        }
        if user.is_empty() {
            let has_reason = WITH_NO_USER_STACK.iter().any(|name| stack.has_like(name));
            return if has_reason {
                Verdict::KernelOnly
            } else {
                Verdict::Wrong
            };
        }
        let fit = |paths: &[Pattern], frames: &[String]| {
            let fits = paths.iter().map(|path| path.fit(frames, &self.own_names));
            fits.max().unwrap_or(Fit::None)
        };
        let is_true =
            |frames: &[String]| fit(&self.work, frames).max(fit(&self.asides, frames)) > Fit::None;
        let is_interrupted_at = |depth: usize| {
            fit(&self.interruptions, &user[depth..]) > Fit::None && is_true(&user[..depth])
        };
        if fit(&self.work, user) == Fit::Whole {
            Verdict::Work
        } else if is_true(user) || (1..user.len()).any(is_interrupted_at) {
            Verdict::Aside
        } else if stack.is_truncated() {
            Verdict::Truncated
        } else {
            Verdict::Wrong
        }
    }

    /// The path, after each known way to its first frame.
    fn rooted(&self, path: &str) -> Vec<Pattern> {
        let path = Pattern::parse(path);
        let known = self.work.iter().chain(&self.asides);
        let rooted: BTreeSet<Pattern> = known.filter_map(|known| known.branch(&path)).collect();
        if rooted.is_empty() {
            vec![path]
        } else {
            rooted.into_iter().collect()
        }
    }
}
