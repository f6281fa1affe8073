//! Lines of text, whatever their ends and their stray bytes.

use std::{
    borrow::Cow,
    io::{BufRead, BufReader},
};

use anyhow::{Context, Result, ensure};

use super::{bytes::Source, limits::LINE_BYTES};
use crate::{formats::shortened, profile::grouped};

pub struct Lines<'a>(BufReader<Source<'a>>);

#[derive(Clone, Copy)]
pub struct TextLine<'a> {
    pub text: &'a str,
    /// From 1.
    pub number: u64,
    /// False for a last line with no line end.
    pub ended: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn new(source: Source<'a>) -> Self {
        Self(BufReader::with_capacity(1 << 17, source))
    }

    /// An error from `take` is given the number of its line.
    pub fn each(mut self, mut take: impl FnMut(TextLine) -> Result<()>) -> Result<()> {
        let (mut line, mut after_return) = (Vec::new(), false);
        for number in 1.. {
            let place = || format!("line {number}");
            let ended = self
                .next(&mut line, &mut after_return)
                .with_context(place)?;
            if !ended && line.is_empty() {
                break;
            }
            let text = decoded(&line);
            // Files that were joined have a byte order mark each.
            let text = text.trim_start_matches('\u{feff}');
            take(TextLine {
                text,
                number,
                ended,
            })
            .with_context(place)?;
            if !ended {
                break;
            }
        }
        Ok(())
    }

    /// Reads up to LF, CRLF or CR, and says whether there was one.
    fn next(&mut self, line: &mut Vec<u8>, after_return: &mut bool) -> Result<bool> {
        line.clear();
        loop {
            let bytes = self.0.fill_buf()?;
            if std::mem::take(after_return) && bytes.first() == Some(&b'\n') {
                self.0.consume(1);
                continue;
            }
            let (length, end) = (bytes.len(), memchr::memchr2(b'\n', b'\r', bytes));
            line.extend_from_slice(&bytes[..end.unwrap_or(length)]);
            let most = LINE_BYTES >> 20;
            ensure!(
                line.len() <= LINE_BYTES,
                "the line is longer than the limit of {most} MiB"
            );
            *after_return = end.is_some_and(|end| bytes[end] == b'\r');
            self.0.consume(end.map_or(length, |end| end + 1));
            if end.is_some() || length == 0 {
                return Ok(end.is_some());
            }
        }
    }
}

/// Bytes that are not UTF-8 are taken as Latin-1, which they mostly are, and which keeps different
/// names different.
fn decoded(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    text.into()
}

/// The lines that a reader could make nothing of.
#[derive(Default)]
pub struct Skipped {
    count: u64,
    first: String,
    last_is_unended: bool,
}

impl Skipped {
    pub fn add(&mut self, line: TextLine) {
        if self.count == 0 {
            self.first = format!("line {}: {}", line.number, shortened(line.text.trim(), 60));
        }
        self.count += 1;
        self.last_is_unended = !line.ended;
    }

    /// `wanted` is what the lines are not.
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
