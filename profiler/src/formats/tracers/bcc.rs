//! bcc's `profile` and `offcputime`: frames, then `-  NAME (PID)`, then the count.

use std::mem;

use anyhow::{Context, Result, ensure};

use super::{CUT_SHORT, Entry, kernel_depth};
use crate::{
    formats::input::{
        Lines, Loaded, Reading, Skipped, TextLine,
        limits::{Budget, check_stack},
    },
    profile::{Measure, Profile},
};

/// Whether a process's line and a count follow each other anywhere in this text.
pub fn is_start(head: &str) -> bool {
    let lines = || {
        head.split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let mut pairs = lines().zip(lines().skip(1));
    pairs.any(|(line, next)| process(line).is_some() && next.parse::<u64>().is_ok())
}

/// The name and the PID in `-  NAME (PID)`.
fn process(line: &str) -> Option<(&str, u32)> {
    let rest = line.strip_prefix('-')?.strip_prefix([' ', '\t'])?;
    let (name, pid) = rest.strip_suffix(')')?.rsplit_once('(')?;
    Some((super::unquoted(name.trim()), pid.parse().ok()?))
}

pub fn read(lines: &mut Lines, reading: Reading) -> Result<Loaded> {
    ensure!(
        reading.event.is_none(),
        "bcc's text names no events. Leave out --event"
    );
    let mut reader = Reader::default();
    lines.each(|line| reader.line(line))?;
    let Reader {
        profile,
        pending,
        entry,
        skipped,
        understood,
        ..
    } = reader;
    let mut remarks = skipped.verdict(understood, "part of a stack")?;
    let is_cut = entry.is_some() || !pending.is_empty();
    remarks.extend(is_cut.then(|| CUT_SHORT.into()));
    Ok(Loaded { profile, remarks })
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    /// The lines since the last count.
    pending: Vec<Pending>,
    pending_bytes: usize,
    /// The stack whose count comes next.
    entry: Option<Entry>,
    understood: u64,
    skipped: Skipped,
    budget: Budget,
}

struct Pending {
    text: String,
    number: u64,
}

impl Reader {
    fn line(&mut self, line: TextLine) -> Result<()> {
        let text = line.text.trim();
        if text.is_empty() || text == "^C" || line.text.starts_with('#') {
            return Ok(());
        }
        if let Some(mut entry) = self.entry.take() {
            entry.count = text
                .parse()
                .ok()
                .context("a stack's count should be here, as a whole number")?;
            self.understood += entry.frames.len() as u64 + 2;
            entry.add_to(&mut self.profile, &mut self.budget)?;
        } else if let Some((name, pid)) = process(text) {
            let entry = self.take_frames(is_indented(line.text));
            self.entry = Some(Entry {
                process: name.into(),
                pid,
                ..entry
            });
        } else if let Some(measure) = measure(text) {
            ensure!(
                self.understood == 0 || measure == self.profile.meta.measure,
                "another recording starts here, in other units. Give the files one by one"
            );
            self.profile.meta.measure = measure;
        } else if text.starts_with("WARNING: ") {
            self.skipped.add(line);
        } else {
            self.pending.push(Pending {
                text: line.text.into(),
                number: line.number,
            });
            self.pending_bytes += text.len();
            check_stack(self.pending.len(), self.pending_bytes)?;
        }
        Ok(())
    }

    fn take_frames(&mut self, are_indented: bool) -> Entry {
        let (mut frames, mut delimiter) = (Vec::new(), None);
        self.pending_bytes = 0;
        for Pending { text, number } in mem::take(&mut self.pending) {
            if are_indented && !is_indented(&text) {
                self.skipped.add_ended(&text, number);
            } else if text.trim() == "--" {
                delimiter = Some(frames.len());
            } else {
                frames.push(text);
            }
        }
        Entry {
            kernel_depth: delimiter.unwrap_or_else(|| kernel_depth(&frames)),
            frames,
            ..Entry::default()
        }
    }
}

fn is_indented(line: &str) -> bool {
    line.starts_with(char::is_whitespace)
}

/// What the tool's first line says that it counts.
fn measure(line: &str) -> Option<Measure> {
    if line.starts_with("Tracing off-CPU time (us)") {
        return Some(Measure::OffCpu);
    }
    let how = line.strip_prefix("Sampling ")?;
    let rate = how
        .strip_prefix("at ")
        .and_then(|rest| rest.split_once(" Hertz"));
    Some(match rate.map(|(rate, _)| rate.parse()) {
        Some(Ok(frequency @ 1..=1_000_000)) => Measure::CpuTime { frequency },
        _ => Measure::default(),
    })
}
