//! A pprof file's top-level fields, one at a time, so that each is checked before it costs memory.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};

use crate::formats::input::limits::LINE_BYTES;

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;
pub const SAMPLE_KEY: u64 = 2 << 3 | DELIMITED;
pub const STRING_KEY: u64 = 6 << 3 | DELIMITED;
pub const TIMELINE_KEY: u64 = 1000 << 3 | DELIMITED;
const CUT_SHORT: &str = "the file is cut short. Copy it again";

/// Whether a file that starts so is pprof. It has no magic number, but text does not have its
/// structure and its small bytes both.
pub fn is_start(mut head: &[u8]) -> bool {
    let has_small_bytes = head
        .iter()
        .take(64)
        .any(|byte| matches!(byte, 1..=8 | 14..=26));
    let mut field = Vec::new();
    for index in 0..8 {
        let Some(&key) = head.first() else { break };
        let known = match u64::from(key & 7) {
            DELIMITED => matches!(key >> 3, 1..=6 | 11 | 13),
            VARINT => matches!(key >> 3, 7..=10 | 12..=15),
            _ => false,
        };
        if !known {
            // Damage further on is for the reader to place.
            return has_small_bytes && index >= 4;
        }
        if next(&mut head, &mut field).is_err() {
            return has_small_bytes && index >= 1;
        }
    }
    has_small_bytes
}

/// Reads a whole field into `field`, and gives its key and where its value starts.
pub fn next(source: &mut impl BufRead, field: &mut Vec<u8>) -> Result<Option<(u64, usize)>> {
    field.clear();
    if source.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let key = varint(source, field)?;
    let length = match (key >> 3, key & 7) {
        (1.., VARINT) => varint(source, field).map(|_| 0)?,
        (1.., DELIMITED) => varint(source, field)?,
        (1.., 1) => 8,
        (1.., 5) => 4,
        _ => bail!("the file is damaged: this is no protobuf field"),
    };
    let most = LINE_BYTES >> 20;
    ensure!(
        length <= LINE_BYTES as u64,
        "a record is longer than the limit of {most} MiB"
    );
    let start = field.len();
    ensure!(
        source.take(length).read_to_end(field)? as u64 == length,
        CUT_SHORT
    );
    Ok(Some((key, start)))
}

fn varint(source: &mut impl BufRead, field: &mut Vec<u8>) -> Result<u64> {
    let start = field.len();
    for byte in source.bytes().take(10) {
        field.push(byte?);
        if field[field.len() - 1] < 0x80 {
            break;
        }
    }
    ensure!(
        field.len() == start + 10 || field[start..].last().is_some_and(|&byte| byte < 0x80),
        CUT_SHORT
    );
    Ok(prost::decode_length_delimiter(&field[start..])? as u64)
}
