//! Layers over a file's bytes: gzip, the limits on size, and the encoding of text.

use std::{
    cell::Cell,
    io::{self, BufReader, Cursor, ErrorKind, Read},
    rc::Rc,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::limits::{FILE_BYTES, GZIP_FREELY, GZIP_RATIO};

/// Enough to see past the header of `perf script --header` on a large machine.
const HEAD_BYTES: u64 = 256 << 10;
pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub type Source<'a> = Box<dyn Read + 'a>;

/// A stream whose start has been looked at.
pub struct Peeked<'a> {
    pub head: Vec<u8>,
    /// The whole stream, the head included.
    pub source: Source<'a>,
}

fn peek<'a>(mut source: impl Read + 'a) -> io::Result<Peeked<'a>> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let source = Box::new(Cursor::new(head.clone()).chain(source));
    Ok(Peeked { head, source })
}

/// A reader that passes the result of each read through `watch`, which may change it.
struct Watched<R, F> {
    source: R,
    watch: F,
}

impl<R: Read, F: FnMut(io::Result<usize>) -> io::Result<usize>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.watch)(self.source.read(buffer))
    }
}

/// Unpacks the stream if it is gzipped. Reading the result fails once it passes a limit on size.
pub fn unpacked<'a>(source: impl Read + 'a) -> io::Result<Peeked<'a>> {
    let packed = Rc::new(Cell::new(0_u64));
    let counter = Rc::clone(&packed);
    let count = move |read: io::Result<usize>| {
        read.inspect(|&bytes| counter.set(counter.get() + bytes as u64))
    };
    let mut file = peek(Watched {
        source,
        watch: count,
    })?;
    if file.head.starts_with(GZIP_MAGIC) {
        file = peek(Watched {
            source: MultiGzDecoder::new(BufReader::with_capacity(1 << 16, file.source)),
            watch: |read: io::Result<usize>| read.map_err(gzip_fault),
        })?;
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
    file.source = Box::new(Watched {
        source: file.source,
        watch: limit,
    });
    Ok(file)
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

/// Drops a byte order mark, and converts the text if the mark says that it is UTF-16.
pub fn as_utf8(source: Source<'_>) -> io::Result<Peeked<'_>> {
    peek(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source),
    )
}
