//! Reading folded stacks, as other tools write them and as people edit them.

use anyhow::{Result, bail, ensure};

use super::{count, count::Count, frames::Locator};
use crate::{
    formats::input::{
        Lines, Loaded, READABLE, Reading, Skipped, TextLine,
        limits::{Budget, TOO_HEAVY},
    },
    profile::{Measure, Profile, StackId, Task},
};

pub fn is_stack(line: &str) -> bool {
    split_count(line).is_some()
}

/// The frames, the count as written, and its value.
fn split_count(line: &str) -> Option<(&str, &str, Count)> {
    let line = line.trim_matches(|character: char| character.is_whitespace() || character == ';');
    let (frames, word) = line.rsplit_once(char::is_whitespace)?;
    Some((frames.trim_end(), word, count::parse(word)?))
}

pub fn read(lines: Lines, reading: Reading) -> Result<Loaded> {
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
    counts: Vec<u128>,
    total: u128,
    lines: u64,
    /// How many lines have a number before their count.
    doubled: u64,
    /// The first line that was read as a stack, if it has the look of a title.
    doubtful: Option<(u64, String)>,
    skipped: Skipped,
    budget: Budget,
}

impl Reader {
    fn line(&mut self, line: TextLine) -> Result<()> {
        let text = line.text.trim_start();
        if text.is_empty() || text.starts_with('#') || text.starts_with("// ") {
            return Ok(());
        }
        let Some((frames, word, count)) = split_count(text) else {
            self.skipped.add(line);
            return Ok(());
        };
        let may_be_title = self.lines == 0 && !frames.contains(';');
        let value = match count {
            Count::Value(value) => value,
            Count::Ambiguous if may_be_title && frames.contains(' ') => {
                self.skipped.add(line);
                return Ok(());
            }
            Count::Negative => {
                bail!("the count {word} is negative. To compare profiles, use `profiler diff`")
            }
            Count::TooLarge => {
                bail!("the count {word:.40} is more than 64 bits can hold. Scale the counts down")
            }
            Count::Ambiguous => {
                bail!("the count {word:.40} could be read in two ways. Write it as 1234 or 1.234")
            }
        };
        if may_be_title && frames.starts_with(char::is_uppercase) {
            self.doubtful = Some((line.number, text.to_owned()));
        }
        self.lines += 1;
        let last_word = frames.trim_end_matches(|character: char| character.is_ascii_digit());
        self.doubled += u64::from(last_word.ends_with([' ', '\t']));
        self.total += value;
        ensure!(self.total <= count::MOST, TOO_HEAVY);

        let (locations, depth) =
            self.locator
                .locate(frames, &mut self.profile, &mut self.budget)?;
        let stack = self.profile.stack(locations);
        if stack.index() == self.stacks.len() {
            self.budget.entry(64 + 4 * depth)?;
            self.budget.watch(&self.profile)?;
            self.stacks.push(stack);
            self.counts.push(0);
        }
        self.counts[stack.index()] += value;
        Ok(())
    }

    fn finish(mut self) -> Result<Loaded> {
        let mut remarks: Vec<String> = self
            .skipped
            .remark("a stack and a count")
            .into_iter()
            .collect();
        if self.lines == 0 {
            let skipped = remarks
                .pop()
                .map(|remark| format!(" ({remark})"))
                .unwrap_or_default();
            bail!("the file has no stacks{skipped}. {READABLE}");
        }
        if self.lines >= 3 && self.doubled == self.lines {
            remarks.push("every line has two numbers, and the first is taken as part of a name. To compare profiles, use `profiler diff`".into());
        }
        if let Some((number, text)) = self.doubtful.take().filter(|_| self.first_stands_alone()) {
            // `Results for 2024` is a title. `Xorg 2024` may well be a stack.
            remarks.push(if text.split_whitespace().count() > 2 {
                self.total -= std::mem::take(&mut self.counts[0]);
                format!("skipped what looks like a title, line {number}: {text:.60}")
            } else {
                format!("line {number} is read as a stack: {text:.60}. If it is a title, start it with #")
            });
        }
        let decimals = count::decimals(&self.counts, self.total);
        let unit = 10_u128.pow(count::PLACES - decimals);
        // Only our own files have stacks that end this way, and their counts are microseconds.
        let waits = self
            .stacks
            .iter()
            .filter(|&&stack| self.profile.is_waiting(stack))
            .count();
        self.profile.meta.measure = match waits {
            _ if waits == 0 || decimals > 0 => Measure::Counts { decimals },
            _ if waits == self.stacks.len() => Measure::OffCpu,
            _ => Measure::Wall,
        };
        let task = self.profile.task(Task::default());
        self.profile.reserve(self.stacks.len());
        for (&stack, count) in self.stacks.iter().zip(&self.counts) {
            let weight = ((count + unit / 2) / unit) as u64;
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

    /// Whether the first stack's root is in no other stack, all of which have callers.
    fn first_stands_alone(&self) -> bool {
        let mut stacks = self
            .stacks
            .iter()
            .map(|&stack| self.profile.stack_of(stack));
        let root = stacks.next().and_then(<[_]>::first);
        stacks.len() > 0 && stacks.all(|stack| stack.len() > 1 && stack.first() != root)
    }
}
