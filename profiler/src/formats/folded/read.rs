//! Reading folded stacks, as other tools write them and as people edit them.

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::count::{self, Count};
use crate::{
    formats::input::{
        Lines, Loaded, READABLE, Reading, Skipped, TextLine,
        limits::{Budget, TOO_HEAVY, check_depth},
    },
    profile::{Kind, Line, LocationId, Measure, Profile, Role, StackId, Task},
};

pub fn is_stack(line: &str) -> bool {
    split_count(line).is_some()
}

/// The frames, the count as written, and its value.
fn split_count(line: &str) -> Option<(&str, &str, Count)> {
    let line = line.trim_matches(|it: char| it.is_whitespace() || it == ';');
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
    /// By the text of a function and of the calls inlined into it.
    locations: FxHashMap<Box<str>, LocationId>,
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
    buffer: Vec<LocationId>,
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
        if may_be_title {
            self.doubtful = Some((line.number, text.to_owned()));
        }
        self.lines += 1;
        let last_word = frames.trim_end_matches(|it: char| it.is_ascii_digit());
        self.doubled += u64::from(last_word.ends_with([' ', '\t']));
        self.total += value;
        ensure!(self.total <= count::MOST, TOO_HEAVY);

        let (stack, depth) = self.stack(frames)?;
        if stack.index() == self.stacks.len() {
            self.budget.entry(64 + 4 * depth)?;
            self.budget.watch(&self.profile)?;
            self.stacks.push(stack);
            self.counts.push(0);
        }
        self.counts[stack.index()] += value;
        Ok(())
    }

    /// Also gives the number of frames.
    fn stack(&mut self, text: &str) -> Result<(StackId, usize)> {
        self.buffer.clear();
        // The function whose inlined calls are being gathered, as a range of the text.
        let (mut run, mut depth) = (0..0, 0);
        for frame in frames(text) {
            depth += 1;
            check_depth(depth)?;
            let joins = text[frame.clone()].ends_with(Role::Inlined.suffix())
                && !run.is_empty()
                && takes_inlined_calls(&text[run.clone()]);
            if joins {
                run.end = frame.end;
            } else {
                self.push(&text[std::mem::replace(&mut run, frame)])?;
            }
        }
        self.push(&text[run])?;
        Ok((self.profile.stack(&self.buffer), depth))
    }

    fn push(&mut self, run: &str) -> Result<()> {
        if let Some(&known) = self.locations.get(run) {
            self.buffer.push(known);
        } else if !run.is_empty() {
            let mut lines: Vec<Line> = frames(run).map(|it| Line::named(&run[it])).collect();
            self.budget.entry(run.len())?;
            let mut strip = |index: usize, role: Role| {
                let name = lines[index].function.strip_suffix(role.suffix());
                name.filter(|it| !it.is_empty())
                    .map(|it| lines[index].function = it)
                    .is_some()
            };
            let kind = match () {
                () if strip(0, Role::Kernel) => Kind::Kernel,
                () if strip(0, Role::Jit) => Kind::Jit,
                () => Kind::User,
            };
            for index in 1..frames(run).count() {
                strip(index, Role::Inlined);
            }
            let location = self.profile.location(kind, None, 0, &lines);
            self.locations.insert(run.into(), location);
            self.buffer.push(location);
        }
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
                .map(|it| format!(" ({it})"))
                .unwrap_or_default();
            bail!("the file has no stacks{skipped}. {READABLE}");
        }
        if self.lines >= 3 && self.doubled == self.lines {
            remarks.push("every line has two numbers, and the first is taken as part of a name. To compare profiles, use `profiler diff`".into());
        }
        if let Some((number, text)) = self.doubtful.take().filter(|_| self.first_stands_alone()) {
            remarks.push(format!(
                "line {number} is read as a stack: {text:.60}. If it is a title, start it with #"
            ));
        }
        let decimals = count::decimals(&self.counts, self.total);
        let unit = 10_u128.pow(count::PLACES - decimals);
        self.profile.meta.measure = Measure::Counts { decimals };
        let task = self.profile.task(Task::default());
        for (&stack, count) in self.stacks.iter().zip(&self.counts) {
            let weight = ((count + unit / 2) / unit) as u64;
            // Fractions are not counts of samples, and nothing else says how many there were.
            let samples = if decimals == 0 { weight } else { 0 };
            if weight > 0 {
                self.profile.add(task, stack, samples, weight);
            }
        }
        let profile = self.profile;
        Ok(Loaded { profile, remarks })
    }

    /// Whether the first stack's root is in no other stack, all of which have callers.
    fn first_stands_alone(&self) -> bool {
        let mut stacks = self.stacks.iter().map(|&it| self.profile.stack_of(it));
        let root = stacks.next().and_then(<[_]>::first);
        stacks.len() > 0 && stacks.all(|it| it.len() > 1 && it.first() != root)
    }
}

/// The kernel's frames and markers have no inlined calls in the model, so there the suffix stays
/// in the name.
fn takes_inlined_calls(run: &str) -> bool {
    let is_marker = run.starts_with('[') && run.ends_with(']') && !run.ends_with("_[i]");
    !run.ends_with(Role::Kernel.suffix()) && !is_marker
}

/// The ranges of a stack's frames, trimmed, without the empty ones.
fn frames(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b';', text.as_bytes()).chain([text.len()]);
    ends.filter_map(move |end| {
        // Some tools leave the semicolon in Rust's `[u8; 2]`.
        if let Some(rest) = text[end..].strip_prefix("; ")
            && let after = rest.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_')
            && after.starts_with(']')
        {
            return None;
        }
        let frame = text[start..end].trim_ascii_end();
        let range = start + frame.len() - frame.trim_ascii_start().len()..start + frame.len();
        start = end + 1;
        (!range.is_empty()).then_some(range)
    })
}
