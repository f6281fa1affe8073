//! Layers over a file's bytes: gzip, the limits on size, and UTF-16.

use std::{
    cell::Cell,
    io::{self, BufReader, Cursor, ErrorKind, Read},
    rc::Rc,
};

use flate2::bufread::MultiGzDecoder;

use super::limits::{FILE_BYTES, GZIP_FREELY, GZIP_RATIO};

/// Enough to see past the header of `perf script --header` on a large machine.
const HEAD_BYTES: u64 = 256 << 10;
/// A browser may pack a download that was packed already.
const GZIP_LAYERS: usize = 2;

pub type Source<'a> = Box<dyn Read + 'a>;

/// The first bytes, and a source that starts with them again.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Source<'a>)> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

/// Shows each count of bytes read to `watch`, which may refuse it.
struct Watched<R, F>(R, F);

impl<R: Read, F: FnMut(io::Result<usize>) -> io::Result<usize>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1(self.0.read(buffer))
    }
}

pub fn unpacked<'a>(source: impl Read + 'a) -> io::Result<(Vec<u8>, Source<'a>)> {
    let packed = Rc::new(Cell::new(0_u64));
    let counter = Rc::clone(&packed);
    let count = move |read: io::Result<usize>| {
        read.inspect(|&bytes| counter.set(counter.get() + bytes as u64))
    };
    let (mut head, mut source) = peek(Watched(source, count))?;
    for _ in 0..GZIP_LAYERS {
        if head.starts_with(b"\x1f\x8b") {
            let unpacker = MultiGzDecoder::new(BufReader::with_capacity(1 << 16, source));
            (head, source) = peek(Watched(unpacker, |result: io::Result<_>| {
                result.map_err(gzip_fault)
            }))?;
        }
    }
    let mut total = 0;
    let limit = move |read: io::Result<usize>| {
        let bytes = read?;
        total += bytes as u64;
        if total > FILE_BYTES {
            let most = FILE_BYTES >> 30;
            return Err(io::Error::other(format!(
                "the file is over the limit of {most} GiB. Split it"
            )));
        }
        if total > GZIP_FREELY.max(packed.get() * GZIP_RATIO) {
            return Err(io::Error::other(format!(
                "the file unpacks to more than the limit of {GZIP_RATIO} times its size, as a gzip \
                 bomb does. If it is a real profile, unpack it first"
            )));
        }
        Ok(bytes)
    };
    Ok((head, Box::new(Watched(source, limit))))
}

fn gzip_fault(error: io::Error) -> io::Error {
    io::Error::other(match error.kind() {
        ErrorKind::UnexpectedEof => {
            "the file is cut short: its gzip stream has no end. Copy it again".into()
        }
        ErrorKind::InvalidInput | ErrorKind::InvalidData => {
            format!("the file is damaged: {error}. Copy it again")
        }
        _ => return error,
    })
}

/// Converts UTF-16, which is told by its byte order mark or by the zeros of its ASCII.
pub fn as_utf8<'a>(head: &[u8], source: Source<'a>) -> io::Result<(Vec<u8>, Source<'a>)> {
    let pairs = head.as_chunks::<2>().0;
    let mostly = |test: fn(&&[u8; 2]) -> bool| pairs.iter().filter(test).count() * 2 > pairs.len();
    let unit: fn([u8; 2]) -> u16 = match head {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ if mostly(|pair| pair[0] != 0 && pair[1] == 0) => u16::from_le_bytes,
        _ if mostly(|pair| pair[0] == 0 && pair[1] != 0) => u16::from_be_bytes,
        _ => return Ok((head.to_owned(), source)),
    };
    peek(Utf16 {
        source,
        unit,
        undecoded: Vec::new(),
        decoded: Cursor::default(),
    })
}

struct Utf16<'a> {
    source: Source<'a>,
    unit: fn([u8; 2]) -> u16,
    undecoded: Vec<u8>,
    decoded: Cursor<String>,
}

impl Read for Utf16<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            const BLOCK: usize = 1 << 16;
            let more = (&mut self.source)
                .take(BLOCK as u64)
                .read_to_end(&mut self.undecoded)?;
            let pairs = self.undecoded.as_chunks().0.iter();
            let mut units: Vec<u16> = pairs.map(|&pair| (self.unit)(pair)).collect();
            // The first half of a surrogate pair waits for its second.
            units.pop_if(|last| more == BLOCK && (0xd800..0xdc00).contains(last));
            self.undecoded.drain(..2 * units.len());
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(buffer)
    }
}
