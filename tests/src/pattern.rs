//! Patterns of frames, written as folded stacks are. [`crate::Truth`] gives the syntax.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    /// Alternatives, in which `*` is any text. There are none for `...`.
    names: Vec<String>,
    is_optional: bool,
    repeats: bool,
}

/// How far along a pattern a stack gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    None,
    /// The stack ends in one of the pattern's callers.
    Partway,
    Whole,
}

impl Step {
    fn parse(text: &str) -> Self {
        let names = text.trim_end_matches(['?', '+']);
        let is_gap = text == "...";
        let suffix = &text[names.len()..];
        let names = names.split('|').map(str::to_owned);
        Self {
            names: if is_gap { Vec::new() } else { names.collect() },
            is_optional: is_gap || suffix.contains('?'),
            repeats: is_gap || suffix.contains('+'),
        }
    }

    fn accepts(&self, frame: &str, reserved: &BTreeSet<String>) -> bool {
        if ["[unknown]", "[truncated]"].contains(&frame) {
            self.names.iter().any(|name| name == frame)
        } else if self.names.is_empty() {
            !reserved.contains(frame)
        } else {
            self.names.iter().any(|name| glob(name, frame))
        }
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Self {
        Self(text.split(';').map(Step::parse).collect())
    }

    /// The names that it spells out in full.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let names = self.0.iter().flat_map(|step| &step.names);
        names.filter(|name| !name.contains('*')).cloned()
    }

    /// This pattern as far as the frame that `branch` starts with, and then `branch`.
    pub fn branch(&self, branch: &Self) -> Option<Self> {
        let is_fork = |step: &Step| step.names == branch.0[0].names;
        let fork = self.0.iter().rposition(is_fork)?;
        Some(Self([&self.0[..fork], &branch.0].concat()))
    }

    /// Matches frames, outermost first. `...` stands for none of the `reserved` names.
    pub fn fit(&self, frames: &[String], reserved: &BTreeSet<String>) -> Fit {
        let mut next_steps = self.skipping_optional([0]);
        for frame in frames {
            let taken = next_steps.into_iter().filter(|&index| {
                let step = self.0.get(index);
                step.is_some_and(|step| step.accepts(frame, reserved))
            });
            let again = |index: usize| {
                if self.0[index].repeats {
                    index
                } else {
                    index + 1
                }
            };
            next_steps = self.skipping_optional(taken.flat_map(|index| [again(index), index + 1]));
        }
        match next_steps.last() {
            None => Fit::None,
            Some(&index) if index == self.0.len() => Fit::Whole,
            Some(_) => Fit::Partway,
        }
    }

    /// These steps, and those that follow optional ones among them.
    fn skipping_optional(&self, steps: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let reach = |index: usize| {
            let optional = self.0[index..].iter().take_while(|step| step.is_optional);
            index..=index + optional.count()
        };
        steps.into_iter().flat_map(reach).collect()
    }
}

/// Whether `text` is `pattern`, in which `*` is any text.
pub fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).any(|start| rest.get(start..).is_some_and(|end| glob(tail, end)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_what_it_says() {
        let reserved = BTreeSet::from(["own".to_owned()]);
        for (pattern, stack, fit) in [
            ("a;b;c", "a;b;c", Fit::Whole),
            ("a;b;c", "a;b", Fit::Partway),
            ("a;b;c", "a;c", Fit::None),
            ("a;b;c", "b;c", Fit::None),
            ("a;b;c", "a;b;b;c", Fit::None),
            ("a;b;c", "a;b;c;d", Fit::None),
            ("a;b?;c", "a;c", Fit::Whole),
            ("a;b+;c", "a;c", Fit::None),
            ("a;b+;c", "a;b;b;c", Fit::Whole),
            ("a;b+?;c", "a;c", Fit::Whole),
            ("a;b|x*z", "a;xéz", Fit::Whole),
            ("a;b|x*z", "a;xzy", Fit::None),
            ("a;...;own", "a;own", Fit::Whole),
            ("a;...;own", "a;x;y;own", Fit::Whole),
            ("a;...", "a;x;own", Fit::None),
            ("a;...", "a;[unknown]", Fit::None),
            ("a;*", "a;[unknown]", Fit::None),
            ("a;*|[unknown]+", "a;[unknown];b", Fit::Whole),
        ] {
            let frames: Vec<String> = stack.split(';').map(str::to_owned).collect();
            let found = Pattern::parse(pattern).fit(&frames, &reserved);
            assert_eq!(found, fit, "{pattern} on {stack}");
        }
    }
}
