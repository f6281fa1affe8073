//! Follows a perf map as it grows, or is written anew.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    time::SystemTime,
};

use super::{code::Code, source::Source};
use crate::stacks::symbols::UnresolvedReason;

/// In bytes. If more is unread, only the end is read, since later lines win anyway.
const MAX_READ: u64 = 256 << 20;
const LONGEST_LINE: u64 = 16 << 10;

#[derive(Default)]
pub struct Reader {
    code: Code,
    /// Why there is no map to go by, if we have looked.
    state: State,
    /// The file as it was when we last read it.
    seen: Option<Version>,
    /// The end of the last whole line.
    offset: u64,
    /// What came just before `offset`, by which we know that the file has only grown.
    landmark: Vec<u8>,
    /// Where an earlier process's lines end, and this one's begin.
    start: Start,
}

#[derive(PartialEq, Eq)]
struct Version {
    inode: u64,
    size: u64,
    modified: SystemTime,
}

#[derive(Clone, Default)]
struct Start {
    offset: u64,
    landmark: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Absent,
    OutOfDescriptors,
    Foreign,
    Read,
    TooLarge,
}

impl Reader {
    /// Returns whether a name that we gave is out of date.
    pub fn refresh(&mut self, source: &Source) -> bool {
        // If the file has been deleted, what we read of it still holds.
        if !matches!(self.state, State::TooLarge)
            && let Some(file) = source.open()
            && let Err(error) = self.read(&file, source)
        {
            log::debug!("cannot read a perf map: {error}");
        }
        if matches!(self.state, State::Absent | State::OutOfDescriptors) {
            self.state = match crate::sys::files::is_out_of_descriptors() {
                true => State::OutOfDescriptors,
                false => State::Absent,
            };
        }
        self.code.take_outdated()
    }

    pub fn bytes(&self) -> usize {
        self.code.bytes()
    }

    /// Frees what it has read. The next refresh reads it again, unless this is `for_good`.
    pub fn forget(&mut self, for_good: bool) {
        self.code.clear();
        self.seen = None;
        Start {
            offset: self.offset,
            landmark: self.landmark,
        } = self.start.clone();
        if for_good {
            self.state = State::TooLarge;
        }
    }

    pub fn name_at(&mut self, address: u64) -> Result<&str, UnresolvedReason> {
        self.code.name_at(address).ok_or(match self.state {
            State::Absent => UnresolvedReason::NoPerfMap,
            State::OutOfDescriptors => UnresolvedReason::OutOfDescriptors,
            State::Foreign => UnresolvedReason::ForeignPerfMap,
            State::Read => UnresolvedReason::NotInPerfMap,
            State::TooLarge => UnresolvedReason::PerfMapsTooLarge,
        })
    }

    fn read(&mut self, file: &File, source: &Source) -> io::Result<()> {
        let status = file.metadata()?;
        let seen = Some(Version {
            inode: status.ino(),
            size: status.size(),
            modified: status.modified()?,
        });
        if self.seen == seen {
            return Ok(());
        }
        self.seen = seen;
        if !source.could_own(&status) || source.started_after_last_write_of(&status) {
            // A runtime that appends will add its lines after those of the earlier process.
            self.state = State::Foreign;
            self.offset = status.size();
            self.start = Start {
                offset: self.offset,
                landmark: landmark(file, self.offset)?,
            };
        } else {
            if landmark(file, self.offset).ok().as_ref() != Some(&self.landmark) {
                self.code.clear();
                self.offset = 0;
                self.start = Default::default();
            }
            self.state = State::Read;
            self.read_lines(file, status.size())?;
        }
        self.landmark = landmark(file, self.offset)?;
        Ok(())
    }

    fn read_lines(&mut self, mut file: &File, size: u64) -> io::Result<()> {
        let mut is_mid_line = size.saturating_sub(self.offset) > MAX_READ;
        if is_mid_line {
            self.code.clear();
            self.offset = size - MAX_READ;
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let unread = file.take(size.saturating_sub(self.offset));
        let mut input = BufReader::with_capacity(64 << 10, unread);
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = (&mut input)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)? as u64;
            let is_ended = line.ends_with(b"\n");
            if !is_ended && length < LONGEST_LINE {
                // The runtime is still writing this line, or died doing so.
                return Ok(());
            }
            if !is_mid_line {
                self.code.add_line(&line);
            }
            is_mid_line = !is_ended;
            self.offset += length;
        }
    }
}

/// The file's first bytes, and those before `offset`.
fn landmark(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let length = offset.min(256);
    let mut bytes = vec![0; 2 * length as usize];
    let (first, last) = bytes.split_at_mut(length as usize);
    file.read_exact_at(first, 0)?;
    file.read_exact_at(last, offset - length)?;
    Ok(bytes)
}
