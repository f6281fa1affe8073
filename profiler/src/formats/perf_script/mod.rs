//! Reading the text of `perf script`: a heading for each sample, and its frames, leaf first.
//!
//! inferno has a reader too, but it drops `(anonymous namespace)` frames, splits `operator->`,
//! misreads thread names that hold a number, and keeps neither modules nor times.

mod frame;
mod heading;
mod samples;

use anyhow::{Context, Result, bail};
pub use frame::StackLine;
pub use heading::event_name;

use self::{frame::ADDRESS_WIDTH, heading::Heading, samples::Samples};
use super::input::{Lines, Loaded, NOT_UTF8, Reading, Skipped, TextLine};

fn any_heading(line: &str) -> Option<Heading<'_>> {
    Heading::parse(line).or_else(|| Heading::with_frame(line))
}

/// Whether the line could only be from `perf script`.
pub fn is_line(line: &str) -> bool {
    let line = frame::without_machine_state(line);
    let heading = any_heading(line);
    heading.is_some_and(|heading| heading.is_certain())
        || StackLine::parse(line).is_some_and(|frame| frame.is_certain(line))
}

/// Whether it also has a time or a module, which no other tool's columns give by chance.
pub fn is_unmistakable(line: &str) -> bool {
    let line = frame::without_machine_state(line);
    let heading = any_heading(line);
    let frame = heading.map_or_else(|| StackLine::parse(line), |heading| heading.frame());
    heading.is_some_and(|heading| heading.nanoseconds.is_some())
        || frame.is_some_and(|frame| frame.has_module())
}

pub fn read(lines: &mut Lines, reading: Reading) -> Result<Loaded> {
    let mut reader = Reader {
        samples: Samples::new(reading),
        ..Reader::default()
    };
    lines.each(|line| reader.line(line))?;
    reader.finish()
}

/// A line that is kept until the next one shows whether it is a heading.
struct BareLine {
    text: String,
    number: u64,
}

/// How much of a sample has been read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    BetweenSamples,
    /// If the heading has a frame and others follow, that one was a data address.
    AfterHeading { has_frame: bool },
    /// Every frame of a stack is set as its first one was. Other lines there are other fields.
    InStack { has_tabs: bool, has_symbols: bool },
}

#[derive(Default)]
struct Reader {
    samples: Samples,
    place: Place,
    /// A line that is a heading only if frames follow it: `-F comm,tid` leaves little to know it by.
    bare: Option<BareLine>,
    /// Whether any frame has ended in a module.
    has_modules: bool,
    /// The number of the last line, if it is not whole.
    cut_at: Option<u64>,
    lines: u64,
    skipped: Skipped,
}

impl Reader {
    fn line(&mut self, line: TextLine) -> Result<()> {
        if line.text.trim_end() == "#"
            || line.text.starts_with("# ")
            || frame::is_source_code(line.text)
        {
            return Ok(());
        }
        let text = frame::without_machine_state(line.text);
        let is_blank = text.trim().is_empty();
        self.lines += u64::from(!is_blank);
        let frame = StackLine::parse(text).filter(|frame| self.is_frame(frame, text));
        let heading = self.heading(text, frame.is_some());
        let frame = frame.filter(|_| heading.is_none());
        if let Some(bare) = self.bare.take() {
            match frame {
                Some(_) => self.start(&Heading::bare(&bare.text))?,
                None => self.skipped.add_ended(&bare.text, bare.number),
            }
        }
        let in_sample = self.place != Place::BetweenSamples;
        if let Some(heading) = &heading {
            self.start(heading)?;
        } else if let Some(frame) = &frame {
            self.frame(frame, text)?;
        } else if is_blank && (line.ended || text.len() < line.text.len()) {
            self.place = Place::BetweenSamples;
            return self.samples.end_sample();
        } else if in_sample && text.starts_with([' ', '\t']) {
            self.samples.source_line(text.trim())?;
        } else if is_blank {
            return Ok(());
        } else if !line.is_utf8 && Heading::bare(text).tid == 0 {
            bail!(NOT_UTF8);
        } else if text.starts_with('\t') || !line.ended && !in_sample {
            self.skipped.add(line);
            return Ok(());
        } else if line.ended {
            self.bare = Some(BareLine {
                text: text.to_owned(),
                number: line.number,
            });
        }
        if !line.ended {
            self.check_last_line(frame.or_else(|| heading?.frame()), line.number);
        }
        Ok(())
    }

    fn is_frame(&self, frame: &StackLine, text: &str) -> bool {
        let is_indented = text.starts_with([' ', '\t']);
        match self.place {
            Place::InStack { has_tabs: true, .. } if !text.starts_with('\t') => false,
            Place::InStack {
                has_symbols: true, ..
            } if frame.symbol.is_empty() => frame.has_module(),
            Place::BetweenSamples => frame.is_certain(text) || is_indented && self.bare.is_some(),
            // A bare heading such as `cc 1234` starts with a word that could be an address.
            _ => {
                is_indented
                    || frame.is_certain(text)
                    || frame.symbol.parse::<u32>().is_err() && !frame.symbol.is_empty()
            }
        }
    }

    fn heading<'a>(&self, text: &'a str, may_be_frame: bool) -> Option<Heading<'a>> {
        if text.starts_with('\t') {
            return None;
        }
        let in_sample = self.place != Place::BetweenSamples;
        let is_doubtful = in_sample && (may_be_frame || text.starts_with(' '));
        let labelled = Heading::parse(text).filter(|heading| heading.is_certain() || !is_doubtful);
        labelled.or_else(|| {
            let heading = Heading::with_frame(text)?;
            // A frame alone is a sample only as `-F ip,sym` sets it, with no call graph.
            let address_end = text.len() - heading::first_word(text).1.len();
            let awaits_frames = self.bare.is_some()
                || in_sample && self.place != Place::AfterHeading { has_frame: true };
            let is_alone = heading.rest.len() == text.len();
            (!is_alone || address_end == ADDRESS_WIDTH && !awaits_frames).then_some(heading)
        })
    }

    fn start(&mut self, heading: &Heading) -> Result<()> {
        self.samples.start_sample(heading)?;
        let frame = heading.frame();
        self.place = Place::AfterHeading {
            has_frame: frame.is_some(),
        };
        frame.map_or(Ok(()), |frame| {
            self.has_modules |= frame.has_module();
            self.samples.frame(&frame)
        })
    }

    fn frame(&mut self, frame: &StackLine, text: &str) -> Result<()> {
        if self.place == Place::BetweenSamples {
            // `-F ip,sym` prints a blank heading.
            self.start(&Heading::default())?;
        }
        if let Place::AfterHeading { .. } = self.place {
            self.samples.forget_frames();
            self.place = Place::InStack {
                has_tabs: text.starts_with('\t'),
                has_symbols: !frame.symbol.is_empty(),
            };
        }
        self.has_modules |= frame.has_module();
        self.samples.frame(frame)
    }

    /// A last line with no end is whole if it ends in a module, or where stacks are known to end.
    fn check_last_line(&mut self, frame: Option<StackLine>, number: u64) {
        let is_whole = match frame {
            Some(frame) if self.has_modules => frame.has_module(),
            _ => self.samples.is_at_root(),
        };
        if !is_whole {
            self.samples.forget_sample();
            self.cut_at = Some(number);
        }
    }

    fn finish(mut self) -> Result<Loaded> {
        self.samples.end_sample()?;
        if let Some(bare) = &self.bare {
            self.skipped.add_ended(&bare.text, bare.number);
        }
        let understood = self.lines - self.skipped.count();
        let mut remarks = self.skipped.verdict(understood, "from `perf script`")?;
        let Some(number) = self.cut_at else {
            return self.samples.finish(remarks);
        };
        let cut = format!("the file is cut short in line {number}");
        remarks.push(format!("{cut}, so its last sample is left out"));
        self.samples.finish(remarks).context(cut)
    }
}
