//! Cutting perf's data into records, and unpacking those of `perf record -z`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Take},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use linux_perf_data::UserRecordType as User;
use linux_perf_event_reader::RecordType;
use zstd::stream::raw::{Decoder, Operation};

use crate::formats::input::{
    bytes::Source,
    limits::{FILE_BYTES, GZIP_FREELY, ZSTD_RATIO},
};

pub const HEADER_BYTES: usize = 8;
pub const CUT_SHORT: &str = "the file is cut short, in the middle of a record. Copy it again";

#[derive(Clone, Copy)]
pub struct Framed<'a> {
    pub kind: RecordType,
    pub misc: u16,
    pub body: &'a [u8],
}

pub type Visit<'a> = &'a mut dyn FnMut(Framed) -> Result<()>;

pub fn damaged(how: &str) -> String {
    format!("the file is damaged: {how}. Copy or record it again")
}

pub fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn half_word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The size of the record that starts with this header.
fn size_of_record(header: &[u8]) -> Result<usize> {
    let size = usize::from(u16::from_le_bytes([header[6], header[7]]));
    // The kernel's types count from 1 and perf's from 64, and each has used about 20.
    let is_sound = size >= HEADER_BYTES && matches!(half_word(header, 0), Some(1..128));
    ensure!(is_sound, damaged("a record has no valid type or size"));
    Ok(size)
}

impl<'a> Framed<'a> {
    /// `record` has at least its header.
    pub fn of(record: &'a [u8]) -> Self {
        Self {
            kind: RecordType(half_word(record, 0).unwrap_or_default()),
            misc: u16::from_le_bytes([record[4], record[5]]),
            body: &record[HEADER_BYTES..],
        }
    }
}

/// Where records come from.
pub trait Input: Read {
    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        match io::copy(&mut Read::take(self, bytes), &mut io::sink())? == bytes {
            true => Ok(()),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Input for Source<'_> {}

impl Input for Take<BufReader<&File>> {
    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        let left = self.limit().checked_sub(bytes);
        self.set_limit(left.ok_or(ErrorKind::UnexpectedEof)?);
        self.get_mut().seek_relative(bytes as i64)
    }
}

fn cut(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!(CUT_SHORT),
        _ => error.into(),
    }
}

/// Reads the next record into `record`, passing over samples unless they are wanted. Returns false
/// at the end.
pub fn read_record(source: &mut dyn Input, samples: bool, record: &mut Vec<u8>) -> Result<bool> {
    let mut header = [0; HEADER_BYTES];
    loop {
        match source.read_exact(&mut header[..1]) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
            result => result?,
        }
        source.read_exact(&mut header[1..]).map_err(cut)?;
        let size = size_of_record(&header)?;
        if samples || Framed::of(&header).kind != RecordType::SAMPLE {
            record.resize(size, 0);
            record[..HEADER_BYTES].copy_from_slice(&header);
            let body = &mut record[HEADER_BYTES..];
            return source.read_exact(body).map(|()| true).map_err(cut);
        }
        source.skip((size - HEADER_BYTES) as u64).map_err(cut)?;
    }
}

/// Without `samples`, those that are not packed are left out, and so are most of the bytes.
pub fn each(source: &mut dyn Input, samples: bool, visit: Visit) -> Result<()> {
    let (mut record, mut unpacker) = (Vec::new(), None);
    while read_record(source, samples, &mut record)? {
        let framed @ Framed { body, .. } = Framed::of(&record);
        let too_small = || damaged("a record is too small");
        let packed = match User::try_from(framed.kind) {
            Some(User::PERF_COMPRESSED) => body,
            Some(User::PERF_COMPRESSED2) => word(body, 0)
                .and_then(|size| body[8..].get(..size as usize))
                .with_context(too_small)?,
            // These two are followed by data that their sizes leave out.
            Some(kind @ (User::PERF_AUXTRACE | User::PERF_HEADER_TRACING_DATA)) => {
                let size = match kind {
                    User::PERF_AUXTRACE => word(body, 0),
                    _ => half_word(body, 0).map(u64::from),
                };
                source.skip(size.with_context(too_small)?).map_err(cut)?;
                continue;
            }
            _ => {
                visit(framed)?;
                continue;
            }
        };
        let unpacker = match &mut unpacker {
            Some(unpacker) => unpacker,
            none => none.insert(Unpacker::new()?),
        };
        unpacker.unpack(packed, visit)?;
    }
    let is_whole = unpacker.is_none_or(|unpacker| unpacker.filled == 0);
    ensure!(is_whole, CUT_SHORT);
    Ok(())
}

/// All the packed records are one stream, and a record in it may span two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    /// Larger than any record.
    buffer: Vec<u8>,
    filled: usize,
    packed: u64,
    unpacked: u64,
}

impl Unpacker {
    fn new() -> Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            buffer: vec![0; 256 << 10],
            filled: 0,
            packed: 0,
            unpacked: 0,
        })
    }

    fn unpack(&mut self, mut packed: &[u8], visit: Visit) -> Result<()> {
        self.packed += packed.len() as u64;
        loop {
            let room = &mut self.buffer[self.filled..];
            let Ok(status) = self.decoder.run_on_buffers(packed, room) else {
                bail!(damaged("its compressed data cannot be unpacked"));
            };
            packed.consume(status.bytes_read);
            self.filled += status.bytes_written;
            self.unpacked += status.bytes_written as u64;
            ensure!(
                self.unpacked <= FILE_BYTES.min(GZIP_FREELY.max(self.packed * ZSTD_RATIO)),
                "the file unpacks to more than the limit of {} GiB, or of {ZSTD_RATIO} times its size",
                FILE_BYTES >> 30
            );
            let was_full = self.filled == self.buffer.len();
            let mut rest = &self.buffer[..self.filled];
            while rest.len() >= HEADER_BYTES
                && let Some((record, after)) = rest.split_at_checked(size_of_record(rest)?)
            {
                visit(Framed::of(record))?;
                rest = after;
            }
            let left = rest.len();
            self.buffer.copy_within(self.filled - left..self.filled, 0);
            self.filled = left;
            if packed.is_empty() && !was_full {
                return Ok(());
            }
        }
    }
}
