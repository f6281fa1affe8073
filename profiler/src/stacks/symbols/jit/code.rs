//! The ranges of generated code, from lines of `START SIZE NAME`. A later line wins.

use std::{collections::BTreeMap, mem};

/// In bytes. Beyond it we start afresh, with the lines that come next.
const BUDGET: usize = 96 << 20;
const LONGEST_NAME: usize = 2048;

#[derive(Default)]
pub struct Code {
    /// By start. None overlap.
    ranges: BTreeMap<u64, Range>,
    bytes: usize,
    is_outdated: bool,
}

struct Range {
    end: u64,
    name: Box<str>,
    was_given: bool,
}

impl Range {
    fn cost(&self) -> usize {
        self.name.len() + 96
    }
}

impl Code {
    /// A line that cannot be read is skipped.
    pub fn add_line(&mut self, line: &[u8]) {
        let Some(Entry { start, end, name }) = parse(line) else {
            return;
        };
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        if self
            .ranges
            .get(&start)
            .is_some_and(|known| known.end == end && *known.name == name)
        {
            return;
        }
        while let Some((&old, _)) = self
            .ranges
            .range(..end)
            .next_back()
            .filter(|(_, range)| range.end > start)
            && let Some(old) = self.ranges.remove(&old)
        {
            self.bytes -= old.cost();
            self.is_outdated |= old.was_given;
        }
        if self.bytes > BUDGET {
            self.clear();
        }
        let range = Range {
            end,
            name: name.into(),
            was_given: false,
        };
        self.bytes += range.cost();
        self.ranges.insert(start, range);
    }

    pub fn name_at(&mut self, address: u64) -> Option<&str> {
        let (_, range) = self.ranges.range_mut(..=address).next_back()?;
        let range = Some(range).filter(|range| address < range.end)?;
        range.was_given = true;
        Some(&range.name)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        self.is_outdated |= self.ranges.values().any(|range| range.was_given);
        self.ranges.clear();
        self.bytes = 0;
    }

    /// Whether a range whose name we gave has gone since the last call.
    pub fn take_outdated(&mut self) -> bool {
        mem::take(&mut self.is_outdated)
    }
}

/// One line of a perf map.
struct Entry<'a> {
    start: u64,
    end: u64,
    name: &'a [u8],
}

fn parse(line: &[u8]) -> Option<Entry<'_>> {
    let (start, rest) = hex_field(line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line))?;
    let (size, rest) = hex_field(rest)?;
    let name = rest.trim_ascii();
    (size > 0 && !name.is_empty()).then_some(Entry {
        start,
        end: start.checked_add(size)?,
        name,
    })
}

fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (field, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let field = str::from_utf8(field).ok()?;
    let digits = field
        .strip_prefix("0x")
        .or(field.strip_prefix("0X"))
        .unwrap_or(field);
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
