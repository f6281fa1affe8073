//! Reading folded stacks, as other tools write them and as people edit them.

use anyhow::{Context, Result, bail, ensure};

use super::{
    count::{self, BadCount, Count, Scaled},
    frames::Locator,
};
use crate::{
    formats::input::{
        Lines, Loaded, NOT_UTF8, NotUnderstood, Reading, Skipped, TextLine,
        limits::{Budget, TOO_HEAVY},
    },
    profile::{Measure, Profile, StackId, Task},
};

pub fn is_stack(line: &str) -> bool {
    StackLine::parse(line).is_some()
}

struct StackLine<'a> {
    frames: &'a str,
    /// The count as it was written.
    word: &'a str,
    count: Result<Count, BadCount>,
}

impl<'a> StackLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let line =
            line.trim_matches(|character: char| character.is_whitespace() || character == ';');
        let (frames, word) = line.rsplit_once(char::is_whitespace)?;
        Some(Self {
            frames: frames.trim_end(),
            word,
            count: Count::parse(word)?,
        })
    }
}

/// A first line that was read as a stack, but has the look of a title.
struct PossibleTitle {
    number: u64,
    text: String,
}

pub fn read(lines: &mut Lines, reading: Reading) -> Result<Loaded> {
    ensure!(
        reading.event.is_none(),
        "folded stacks name no events. Leave out --event"
    );
    let mut reader = Reader::default();
    lines.each(|line| reader.line(line))?;
    reader.finish()
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    locator: Locator,
    /// The stacks, in the order of their ids, and their counts.
    stacks: Vec<StackId>,
    counts: Vec<Count>,
    total: Count,
    lines: u64,
    /// Whether some line has no number before its count.
    has_single_count: bool,
    has_callers: bool,
    possible_title: Option<PossibleTitle>,
    skipped: Skipped,
    budget: Budget,
}

impl Reader {
    fn line(&mut self, line: TextLine) -> Result<()> {
        let text = line.text.trim_start();
        if text.is_empty() || text.starts_with('#') || text.starts_with("// ") {
            return Ok(());
        }
        // Only a process's name, which comes first, can have been cut inside a character.
        let functions = || text.split_once(';').map_or(text, |(_, rest)| rest);
        ensure!(
            line.is_utf8 || !functions().contains(char::REPLACEMENT_CHARACTER),
            NOT_UTF8
        );
        let Some(StackLine {
            frames,
            word,
            count,
        }) = StackLine::parse(text)
        else {
            self.skipped.add(line);
            return Ok(());
        };
        let may_be_title = self.lines == 0 && !frames.contains(';');
        let value = match count {
            Ok(value) => value,
            Err(BadCount::Ambiguous) if may_be_title && frames.contains(' ') => {
                self.skipped.add(line);
                return Ok(());
            }
            Err(BadCount::Negative) => {
                bail!("the count {word} is negative. To compare profiles, use `profiler diff`")
            }
            Err(BadCount::TooLarge) => {
                bail!("the count {word:.40} is more than 64 bits can hold. Scale the counts down")
            }
            Err(BadCount::Ambiguous) => {
                bail!("the count {word:.40} could be read in two ways. Write it as 1234 or 1.234")
            }
        };
        if may_be_title && frames.starts_with(char::is_uppercase) {
            self.possible_title = Some(PossibleTitle {
                number: line.number,
                text: text.to_owned(),
            });
        }
        self.lines += 1;
        self.has_single_count = self.has_single_count || frames.ends_with(';') || !is_stack(frames);
        self.has_callers = self.has_callers || frames.trim_end_matches(';').contains(';');
        self.total = self.total.checked_add(value).context(TOO_HEAVY)?;

        let (locations, depth) =
            self.locator
                .locate(frames, &mut self.profile, &mut self.budget)?;
        let stack = self.profile.stack(locations);
        if stack.index() == self.stacks.len() {
            self.budget.entry(64 + 4 * depth)?;
            self.budget.watch(&self.profile)?;
            self.stacks.push(stack);
            self.counts.push(Count::default());
        }
        let sum = &mut self.counts[stack.index()];
        *sum = sum.checked_add(value).context(TOO_HEAVY)?;
        Ok(())
    }

    fn finish(mut self) -> Result<Loaded> {
        let mut remarks = self.check_form()?;
        if let Some(PossibleTitle { number, text }) = self.possible_title.take()
            && self.first_stands_alone()
        {
            // `Results for 2024` is a title. `Xorg 2024` may well be a stack.
            remarks.push(if text.split_whitespace().count() > 2 {
                self.counts[0] = Count::default();
                format!("skipped what looks like a title, line {number}: {text:.60}")
            } else {
                format!("line {number} is read as a stack: {text:.60}. If it is a title, start it with #")
            });
        }
        let Scaled { weights, decimals } = count::scale(&self.counts);
        // Only our own files have stacks that end in a thread's state. They count microseconds.
        let waits = self
            .stacks
            .iter()
            .filter(|&&stack| self.profile.is_waiting(stack))
            .count();
        self.profile.meta.measure = match waits {
            _ if waits == 0 || decimals > 0 => Measure::Counts { decimals },
            _ if waits == self.stacks.len() && self.profile.has_locks() => Measure::Locks,
            _ if waits == self.stacks.len() => Measure::OffCpu,
            _ => Measure::Wall,
        };
        let task = self.profile.task(Task::default());
        self.profile.reserve(self.stacks.len());
        for (&stack, weight) in self.stacks.iter().zip(weights) {
            // Times and fractions are not counts of samples, and nothing else says how many there were.
            let samples = if decimals == 0 && waits == 0 {
                weight
            } else {
                0
            };
            if weight > 0 {
                self.profile.add(task, stack, samples, weight);
            }
        }
        let profile = self.profile;
        Ok(Loaded { profile, remarks })
    }

    /// Refuses a text that only happens to have lines that end in numbers. Returns the remarks.
    fn check_form(&self) -> Result<Vec<String>> {
        const WANTED: &str = "a stack and a count";
        if self.lines == 0 {
            let skipped = self
                .skipped
                .remark(WANTED)
                .map(|remark| format!(" ({remark})"));
            bail!(NotUnderstood(format!(
                "the file has no stacks{}",
                skipped.unwrap_or_default()
            )));
        }
        // With no `;` anywhere, there is little to say that these are stacks.
        if !self.has_callers && self.skipped.count() >= self.lines.max(2) {
            bail!(self.skipped.refusal(self.lines, WANTED));
        }
        let mut remarks = self.skipped.verdict(self.lines, WANTED)?;
        if !self.has_single_count {
            let remedy = "To compare profiles, give the two files to `profiler diff`";
            ensure!(
                self.lines == 1,
                "every line has two counts, as from difffolded.pl. {remedy}. If the first number \
                 ends a name, put `;` after it"
            );
            remarks.push(format!(
                "the line has two counts, as from difffolded.pl, and the first is taken as part of a name. {remedy}"
            ));
        }
        Ok(remarks)
    }

    /// Whether the first stack's root is in no other stack, all of which have callers.
    fn first_stands_alone(&self) -> bool {
        let mut stacks = self
            .stacks
            .iter()
            .map(|&stack| self.profile.frames_of(stack));
        let root = stacks.next().and_then(|mut frames| frames.next());
        stacks.len() > 0
            && stacks.all(|mut frames| frames.next() != root && frames.next().is_some())
    }
}
