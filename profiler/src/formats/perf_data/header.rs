//! Reading the description of a recording. `linux-perf-data` allocates whatever a size in the file
//! asks for, so every size that it will meet is checked first.

use std::{fs::File, io::Seek, ops::Range, os::unix::fs::FileExt};

use anyhow::{Context, Result, anyhow, ensure};
use linux_perf_data::{Feature, FeatureSet, PerfFile, PerfFileReader, UserRecordType as User};

use super::framing::{self, Framed, Input, damaged, half_word, word};
use crate::{formats::input::limits::FILE_BYTES, profile::grouped};

const FILE_HEADER_BYTES: usize = 104;
const PIPE_HEADER_BYTES: usize = 16;
/// The most bytes in all the sections that describe a file, and a pipe.
const MAX_DESCRIPTION: u64 = 256 << 20;
const MAX_PIPE_DESCRIPTION: usize = 4 << 20;

pub fn is_pipe(head: &[u8]) -> bool {
    word(head, 8) == Some(PIPE_HEADER_BYTES as u64)
}

/// Whether the file can be read in place, as it cannot if it is gzipped.
pub fn is_plain(file: &File) -> bool {
    let mut magic = [0; 8];
    file.read_exact_at(&mut magic, 0).is_ok() && super::is_start(&magic)
}

fn unreadable(error: linux_perf_data::Error) -> anyhow::Error {
    log::debug!("{error}");
    anyhow!(damaged("its events cannot be understood"))
}

/// Returns where the records are, too.
pub fn of_file(file: &mut File) -> Result<(PerfFile, Range<u64>)> {
    let length = file.metadata()?.len();
    ensure!(
        length <= FILE_BYTES,
        "the file is over the limit of {} GiB. Record for less time, or with --switch-output",
        FILE_BYTES >> 30
    );
    let within = |start: u64, size: u64| {
        let end = start.checked_add(size).filter(|&end| end <= FILE_BYTES);
        let end = end.with_context(|| damaged("its header points far beyond its end"))?;
        ensure!(
            end <= length,
            "the file is cut short: it has {} bytes, and should have at least {}. Copy it again",
            grouped(length),
            grouped(end)
        );
        Ok(start..end)
    };
    let read = |range: Range<u64>| -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    };
    let section = |bytes: &[u8], at: usize| {
        let [start, size] = [at, at + 8].map(|at| word(bytes, at).unwrap_or_default());
        within(start, size)
    };

    let header = read(within(0, FILE_HEADER_BYTES as u64)?)?;
    let is_sound = word(&header, 8).is_some_and(|size| (104..4096).contains(&size));
    ensure!(is_sound, damaged("its header has no valid size"));
    let data = section(&header, 40)?;
    ensure!(
        !data.is_empty(),
        "perf did not finish this file: it is still recording, or was killed. End it with Ctrl-C"
    );
    let features = FeatureSet([72, 80, 88, 96].map(|at| word(&header, at).unwrap_or_default()));
    let table = read(within(data.end, 16 * features.len() as u64)?)?;
    let mut total = 0;
    for (index, feature) in features.iter().enumerate() {
        let range = section(&table, 16 * index)?;
        total += range.end - range.start;
        ensure!(
            total <= MAX_DESCRIPTION,
            "the file's description is over the limit of {} MiB",
            MAX_DESCRIPTION >> 20
        );
        if [Feature::EVENT_DESC, Feature::CMDLINE].contains(&feature) {
            check_feature(feature, &read(range)?)?;
        }
    }
    ensure!(
        features.has_feature(Feature::EVENT_DESC),
        "the file does not describe its events: it is damaged, or not from `perf record`"
    );
    file.rewind()?;
    let reader = PerfFileReader::parse_file(&*file).map_err(unreadable)?;
    Ok((reader.perf_file, data))
}

/// Returns the record after the description, too.
pub fn of_pipe(source: &mut dyn Input) -> Result<(PerfFile, Vec<u8>)> {
    let (mut description, mut record) = (vec![0; PIPE_HEADER_BYTES], Vec::new());
    source.read_exact(&mut description)?;
    loop {
        ensure!(
            framing::read_record(source, true, &mut record)?,
            "the file is cut short: it ends before its first record. Check the command that made it"
        );
        let Framed { kind, body, .. } = Framed::of(&record);
        match (User::try_from(kind), word(body, 0)) {
            (Some(User::PERF_HEADER_ATTR), _) => {}
            (Some(User::PERF_HEADER_FEATURE), Some(feature)) => {
                check_feature(Feature(feature as u32), &body[8..])?;
            }
            _ => break,
        }
        description.extend_from_slice(&record);
        ensure!(
            description.len() <= MAX_PIPE_DESCRIPTION,
            "the file's description is over the limit of {} MiB",
            MAX_PIPE_DESCRIPTION >> 20
        );
    }
    let reader = PerfFileReader::parse_pipe(&description[..]).map_err(unreadable)?;
    Ok((reader.perf_file, record))
}

fn check_feature(feature: Feature, bytes: &[u8]) -> Result<()> {
    let is_sound = match feature {
        Feature::EVENT_DESC => events_fit(bytes).is_some(),
        Feature::CMDLINE => half_word(bytes, 0).is_some_and(|words| words as usize <= bytes.len()),
        _ => true,
    };
    ensure!(is_sound, damaged("its description has an impossible size"));
    Ok(())
}

/// After a count and a size come the events: attributes, a count of ids, a name, and the ids.
fn events_fit(bytes: &[u8]) -> Option<()> {
    let (count, attribute_size) = (half_word(bytes, 0)?, half_word(bytes, 4)?);
    let mut rest = &bytes[8..];
    for _ in 0..count {
        let own_size = half_word(rest, 4)?;
        let is_a_version = matches!(own_size, 64 | 72 | 80 | 96 | 104 | 112 | 120 | 128..);
        (is_a_version && own_size <= attribute_size).then_some(())?;
        rest = rest.get(attribute_size as usize..)?;
        let (ids, name) = (half_word(rest, 0)? as usize, half_word(rest, 4)? as usize);
        rest = rest.get(8 + name + 8 * ids..)?;
    }
    Some(())
}
