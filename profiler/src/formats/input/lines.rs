//! Lines of text, whatever their ends, and a count of those that were skipped.

use std::{
    borrow::Cow,
    fmt,
    io::{BufRead, BufReader},
};

use anyhow::{Context, Result, ensure};

use super::{bytes::Source, limits::LINE_BYTES};
use crate::{formats::shortened, profile::grouped};

pub struct Lines<'a> {
    source: BufReader<Source<'a>>,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_return: bool,
    first_not_utf8: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct TextLine<'a> {
    pub text: &'a str,
    /// From 1.
    pub number: u64,
    /// False for a last line with no line end.
    pub ended: bool,
    /// If false, `text` has U+FFFD in place of the bytes that were not.
    pub is_utf8: bool,
}

impl<'a> Lines<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self {
            source: BufReader::with_capacity(1 << 17, source),
            after_return: false,
            first_not_utf8: None,
        }
    }

    /// An error from `take` is given the number of its line.
    pub fn each(&mut self, mut take: impl FnMut(TextLine) -> Result<()>) -> Result<()> {
        let mut line = Vec::new();
        for number in 1.. {
            let place = || format!("line {number}");
            let ended = self.next(&mut line).with_context(place)?;
            if !ended && line.is_empty() {
                break;
            }
            // Checking alone is several times faster than the lossy conversion.
            let text =
                str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Cow::from);
            let is_utf8 = matches!(text, Cow::Borrowed(_));
            if !is_utf8 {
                self.first_not_utf8.get_or_insert(number);
            }
            ensure!(
                !text.starts_with('\u{feff}'),
                "line {number}: a byte order mark is inside the file, as when files are joined. \
                 Give the files one by one"
            );
            take(TextLine {
                text: &text,
                number,
                ended,
                is_utf8,
            })
            .with_context(place)?;
            if !ended {
                break;
            }
        }
        Ok(())
    }

    /// Tells of bytes that were not UTF-8. The kernel cuts a thread's name at 15 bytes, even in
    /// the middle of a character, so a sound file may have some.
    pub fn remark(&self) -> Option<String> {
        let number = self.first_not_utf8?;
        Some(format!(
            "bytes that are not UTF-8 are shown as \u{fffd}; the first are in line {number}"
        ))
    }

    /// Reads up to LF, CRLF or CR, and says whether there was one.
    fn next(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        loop {
            let bytes = self.source.fill_buf()?;
            if std::mem::take(&mut self.after_return) && bytes.first() == Some(&b'\n') {
                self.source.consume(1);
                continue;
            }
            let (length, end) = (bytes.len(), memchr::memchr2(b'\n', b'\r', bytes));
            line.extend_from_slice(&bytes[..end.unwrap_or(length)]);
            let most = LINE_BYTES >> 20;
            ensure!(
                line.len() <= LINE_BYTES,
                "the line is longer than the limit of {most} MiB"
            );
            self.after_return = end.is_some_and(|end| bytes[end] == b'\r');
            self.source.consume(end.map_or(length, |end| end + 1));
            if end.is_some() || length == 0 {
                return Ok(end.is_some());
            }
        }
    }
}

/// A text that is not in the format that it was read as. It holds the evidence.
#[derive(Debug)]
pub struct NotUnderstood(pub String);

impl fmt::Display for NotUnderstood {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for NotUnderstood {}

/// The lines that a reader could make nothing of.
#[derive(Default)]
pub struct Skipped {
    count: u64,
    first: String,
    last_is_unended: bool,
}

impl Skipped {
    pub fn add(&mut self, line: TextLine) {
        self.add_ended(line.text, line.number);
        self.last_is_unended = !line.ended;
    }

    /// Adds a line that is known to have had a line end.
    pub fn add_ended(&mut self, text: &str, number: u64) {
        if self.count == 0 {
            self.first = format!("line {number}: {}", shortened(text.trim(), 60));
        }
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The remark on what was skipped, or an error if that is most of the file. A few lines do not
    /// count against it: a title, and a last line that was cut.
    pub fn verdict(&self, understood: u64, wanted: &str) -> Result<Vec<String>, NotUnderstood> {
        const SPARE: u64 = 2;
        match self.count - u64::from(self.last_is_unended) > understood.max(SPARE) {
            true => Err(self.refusal(understood, wanted)),
            false => Ok(self.remark(wanted).into_iter().collect()),
        }
    }

    pub fn refusal(&self, understood: u64, wanted: &str) -> NotUnderstood {
        let (count, all) = (grouped(self.count), grouped(self.count + understood));
        NotUnderstood(format!(
            "most of the file is not understood: {count} of {all} lines are not {wanted}; the first is {}",
            self.first
        ))
    }

    /// Tells how many lines were skipped. `wanted` describes a good line, as in "a stack".
    pub fn remark(&self, wanted: &str) -> Option<String> {
        let (count, first) = (grouped(self.count), &self.first);
        let cut = if self.last_is_unended {
            "the file seems cut short; "
        } else {
            ""
        };
        match self.count {
            0 => None,
            1 => Some(format!("{cut}skipped 1 line that is not {wanted}, {first}")),
            _ => Some(format!(
                "{cut}skipped {count} lines that are not {wanted}; the first is {first}"
            )),
        }
    }
}
