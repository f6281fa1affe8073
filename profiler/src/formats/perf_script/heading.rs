//! The line with which `perf script` starts a sample. Nearly every field is optional, and many are
//! bare numbers, which only the widths of their columns tell apart.

use super::frame::{ADDRESS_WIDTH, StackLine};

/// perf sets a period in 10 columns, after a space. A thread's ID has fewer.
const PERIOD_WIDTH: usize = 11;

/// `NAME [PID/]TID [CPU] MODE DATE TIME: PERIOD EVENT: REST`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heading<'a> {
    /// The thread's name, which may hold spaces, digits and colons.
    pub name: &'a str,
    pub pid: u32,
    pub tid: u32,
    pub nanoseconds: Option<u64>,
    pub period: Option<u64>,
    pub event: &'a str,
    pub rest: &'a str,
}

/// The first word, and what follows it.
pub fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find([' ', '\t']).unwrap_or(text.len()))
}

/// What precedes the last word, and the word.
pub fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once([' ', '\t']).unwrap_or(("", text))
}

/// Each word that ends in a colon, with what precedes and what follows it.
fn labels(line: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let ends_word = |at: &usize| {
        line[at + 1..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let colons = memchr::memchr_iter(b':', line.as_bytes()).filter(ends_word);
    colons.map(|at| {
        let (before, word) = last_word(&line[..at]);
        (before, word, &line[at + 1..])
    })
}

/// Finds the sampled address among a heading's last fields, and splits the text before it. A data
/// address, which may have a symbol too, and weights come earlier; a physical address comes later.
fn split_at_frame(text: &str) -> Option<(&str, StackLine<'_>)> {
    /// It bounds the work on a line that is made of addresses.
    const MAX_TRIED: usize = 8;
    let mut rest = text.trim_end();
    let wide = std::iter::from_fn(|| {
        while !rest.is_empty() {
            let (before, word) = last_word(rest);
            let is_wide = rest.len() - before.trim_end().len() >= ADDRESS_WIDTH;
            rest = before.trim_end();
            if is_wide && u64::from_str_radix(word, 16).is_ok() {
                return Some(text.split_at(rest.len()));
            }
        }
        None
    });
    wide.take(MAX_TRIED).find_map(|(before, frame)| {
        let frame = StackLine::parse(frame)?;
        // A tracepoint's fields can hold anything.
        let is_named = !frame.symbol.is_empty()
            && !frame.symbol.starts_with('|')
            && !before.contains(['=', ',']);
        (is_named || frame.has_module()).then_some((before, frame))
    })
}

fn time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word
        .split_once('.')
        .filter(|(_, fraction)| (3..=9).contains(&fraction.len()))?;
    let fraction = fraction.parse::<u64>().ok()? * 10_u64.pow(9 - fraction.len() as u32);
    seconds
        .parse::<u64>()
        .ok()?
        .checked_mul(1_000_000_000)?
        .checked_add(fraction)
}

impl<'a> Heading<'a> {
    /// A heading with a time or an event.
    pub fn parse(line: &'a str) -> Option<Self> {
        let timed =
            labels(line).find_map(|(before, word, after)| Some((before, time(word)?, after)));
        if let Some((before, nanoseconds, mut rest)) = timed {
            let mut heading = Self::of_task(before);
            heading.nanoseconds = Some(nanoseconds);
            if let (word, after) = first_word(rest)
                && let Ok(period) = word.parse()
                && let width = rest.find(word).unwrap_or(0) + word.len()
                && width < ADDRESS_WIDTH
                && (width >= PERIOD_WIDTH - 1
                    || after.trim().is_empty()
                    || first_word(after).0.ends_with(':'))
            {
                (heading.period, rest) = (Some(period), after);
            }
            if let (word, after) = first_word(rest)
                && let Some(event) = word.strip_suffix(':')
                && !event.starts_with("PERF_RECORD_")
            {
                (heading.event, rest) = (event, after);
            }
            heading.rest = rest;
            return Some(heading);
        }
        labels(line).find_map(|(before, event, rest)| Self::untimed(before, event, rest))
    }

    fn untimed(before: &'a str, event: &'a str, rest: &'a str) -> Option<Self> {
        let heading = Self::bare(before);
        // A line with no period and no thread ID is as likely a title, such as `Host: db1`.
        let is_likely = heading.period.is_some() || heading.tid != 0;
        is_likely.then_some(Self {
            event,
            rest,
            ..heading
        })
    }

    /// A heading with neither time nor event, but with its one frame.
    pub fn with_frame(line: &'a str) -> Option<Self> {
        let (before, _) = split_at_frame(line)?;
        Some(Self {
            rest: &line[before.len()..],
            ..Self::bare(before)
        })
    }

    /// With no call graph, the one frame follows the heading. So may a tracepoint's fields.
    pub fn frame(&self) -> Option<StackLine<'a>> {
        let first = || {
            StackLine::parse(self.rest)
                .filter(|line| !line.module.is_empty() || line.address >= 0x1000)
        };
        split_at_frame(self.rest)
            .map(|(_, frame)| frame)
            .or_else(first)
    }

    /// Whether the line can be nothing else.
    pub fn is_certain(&self) -> bool {
        self.nanoseconds.is_some() || self.frame().is_some()
    }

    /// Parses a heading with no time, up to its event or frame.
    pub fn bare(text: &'a str) -> Self {
        let (mut text, mut period) = (text.split(" |OP ").next().unwrap_or(text), None);
        // A data address may be followed by its symbol.
        if let Some((before, _)) = split_at_frame(text) {
            text = before;
        }
        loop {
            let (before, word) = last_word(text);
            // At the start of a line, no space comes first.
            let width = text.trim_end().len() - before.trim_end().len()
                + usize::from(before.trim().is_empty());
            let is_name = before.trim().is_empty() && width > PERIOD_WIDTH;
            if width < PERIOD_WIDTH || is_name || u64::from_str_radix(word, 16).is_err() {
                return Self {
                    period,
                    ..Self::of_task(text)
                };
            }
            period = word.parse().ok().filter(|_| width < ADDRESS_WIDTH);
            text = before;
        }
    }

    /// Parses the part of a heading that comes before the time.
    fn of_task(text: &'a str) -> Self {
        let mut text = without_mode(without_date(text));
        let (before, word) = last_word(text);
        let cpu = word
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if cpu.is_some_and(|cpu| cpu.len() >= 3 && cpu.parse::<i32>().is_ok()) {
            text = before;
        }
        let (before, word) = last_word(text);
        let (pid, tid) = word.split_once('/').unwrap_or(("0", word));
        let mut heading = Self::default();
        // A task that has gone is -1.
        if let [Ok(pid), Ok(tid)] = [pid, tid].map(str::parse::<i32>) {
            (heading.pid, heading.tid, text) = (pid.max(0) as u32, tid.max(0) as u32, before);
        }
        heading.name = text.trim();
        heading
    }
}

/// Drops the field `tod`: `2024-05-01 09:06:02.931211`.
fn without_date(text: &str) -> &str {
    let is_parts = |word: &str, separator| {
        word.split(separator).count() == 3
            && word
                .split([separator, '.'])
                .all(|part| part.parse::<u32>().is_ok())
    };
    let (rest, time) = last_word(text);
    let (before, date) = last_word(rest);
    if is_parts(time, ':') && is_parts(date, '-') {
        &text[..before.len()]
    } else {
        text
    }
}

/// Drops the field `misc`: a letter for the processor's mode, in six columns.
fn without_mode(text: &str) -> &str {
    let (before, word) = last_word(text);
    let follows_id = last_word(before)
        .1
        .ends_with(|last: char| last == ']' || last.is_ascii_digit());
    let is_padded = text.len() - text.trim_end().len() >= 4;
    if ["K", "U", "H", "G", "g"].contains(&word) && (follows_id || is_padded) {
        before
    } else {
        text
    }
}

/// An event's name, less the parts that tell only how it was sampled:
/// `cpu_core/cycles/` and `cycles:ppp` are `cycles`.
pub fn event_name(event: &str) -> String {
    let hybrid = ["cpu_core/", "cpu_atom/"]
        .iter()
        .find_map(|prefix| event.strip_prefix(prefix));
    let event = hybrid.map_or(event.to_owned(), |rest| rest.replacen('/', ":", 1));
    match event.split_once(':') {
        Some((name, flags)) if flags.chars().all(|flag| "ukhpPHGISDWe:".contains(flag)) => {
            let halves: String = flags.chars().filter(|flag| "uk".contains(*flag)).collect();
            if halves.len() == 1 {
                format!("{name}:{halves}")
            } else {
                name.to_owned()
            }
        }
        _ => event,
    }
}
