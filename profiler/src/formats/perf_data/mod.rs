//! perf's own file, as a description and a series of records. `stacks/recorded` makes a profile of it.
//!
//! `linux-perf-data` reads the description. Its loop over the records is not used: it unpacks and
//! sorts with no bound, takes a cut pipe for a whole one, and loses its place at a pipe's tracepoints.

mod framing;
mod header;
mod order;

use std::{
    fs::{File, Metadata},
    io::{self, BufReader, Cursor, Read, Seek, SeekFrom},
    ops::Range,
};

use anyhow::{Context, Result, bail, ensure};
use linux_perf_data::{Feature, PerfFile, UserRecordType};
use linux_perf_event_reader::{
    AttrFlags, Endianness, RawData, RawEventRecord, RecordParseInfo, RecordType, SampleFormat,
    constants::PERF_RECORD_MISC_MMAP_BUILD_ID,
};
use rustc_hash::FxHashMap;

pub use self::framing::damaged;
use self::{framing::Framed, order::TimeOrder};
use super::input::bytes::{Peeked, Source};

/// Small, so that a large copy of a stack is read straight into its place, or not at all.
const BUFFER_BYTES: usize = 16 << 10;

pub struct PerfData<'a> {
    pub description: PerfFile,
    /// Of the file that it is read from, if that is a regular one.
    pub status: Option<Metadata>,
    body: Body<'a>,
}

enum Body<'a> {
    File {
        file: File,
        data: Range<u64>,
    },
    /// What `perf record -o -` writes, which can be read only once.
    Pipe(Source<'a>),
}

/// Is given each of the kernel's records, with the index of its event.
pub type Visit<'a> = &'a mut dyn FnMut(usize, &RawEventRecord) -> Result<()>;

pub fn is_start(head: &[u8]) -> bool {
    head.starts_with(b"PERFILE2")
}

impl<'a> PerfData<'a> {
    /// `original` is the regular file that `peeked` comes from, if there is one.
    pub(super) fn open(mut peeked: Peeked<'a>, original: Option<File>) -> Result<Self> {
        let status = original.as_ref().and_then(|file| file.metadata().ok());
        let (description, body) = if header::is_pipe(&peeked.head) {
            let mut source: Source =
                Box::new(BufReader::with_capacity(BUFFER_BYTES, peeked.source));
            let (description, next) = header::of_pipe(&mut source)?;
            let rest = Cursor::new(next).chain(source);
            (description, Body::Pipe(Box::new(rest)))
        } else {
            let mut file = match original.filter(header::is_plain) {
                Some(file) => file,
                // The description is at the end.
                None => {
                    let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
                    io::copy(&mut peeked.source, &mut copy)?;
                    copy
                }
            };
            let (description, data) = header::of_file(&mut file)?;
            (description, Body::File { file, data })
        };
        ensure!(
            !description.is_stats(),
            "this is from `perf stat record`, and has no samples. Use `perf record -g`"
        );
        ensure!(
            !description.features().has_feature(Feature::DIR_FORMAT),
            FOLDER
        );
        Ok(Self {
            description,
            status,
            body,
        })
    }

    /// Visits the records of mappings as they are stored. A pipe has none to spare for this.
    pub fn preview_mappings(&mut self, visit: Visit) -> Result<()> {
        if matches!(self.body, Body::Pipe(_)) {
            return Ok(());
        }
        let events = Events::of(&self.description);
        self.each_framed(
            false,
            &mut |framed| match framed.kind == RecordType::MMAP2 {
                true => events.visit(framed, visit),
                false => Ok(()),
            },
        )
    }

    /// Visits every record, in the order of their times.
    pub fn replay(&mut self, visit: Visit) -> Result<()> {
        let events = Events::of(&self.description);
        let mut order = TimeOrder::default();
        let mut deliver = |framed: Framed| events.visit(framed, visit);
        self.each_framed(true, &mut |framed| {
            if framed.kind == UserRecordType::PERF_FINISHED_ROUND.into() {
                order.end_round(&mut deliver)
            } else if framed.kind.is_builtin_type() {
                let time = events.parse(framed)?.1.timestamp();
                order.insert(time, framed, &mut deliver)
            } else {
                Ok(())
            }
        })?;
        order.release(u64::MAX, &mut deliver)
    }

    fn each_framed(&mut self, samples: bool, visit: framing::Visit) -> Result<()> {
        match &mut self.body {
            Body::Pipe(source) => framing::each(source, samples, visit),
            Body::File { file, data } => {
                file.seek(SeekFrom::Start(data.start))?;
                let buffered = BufReader::with_capacity(BUFFER_BYTES, &*file);
                framing::each(&mut buffered.take(data.end - data.start), samples, visit)
            }
        }
    }
}

pub const FOLDER: &str = "this is a recording in several files, from perf's --threads or --kcore. \
    Convert it: perf script -i FOLDER | profiler report -";

/// How to tell each record's event, and so its layout.
struct Events {
    layouts: Vec<RecordParseInfo>,
    by_id: FxHashMap<u64, usize>,
    has_build_ids: bool,
}

impl Events {
    fn of(description: &PerfFile) -> Self {
        let events = description.event_attributes();
        let ids = events.iter().enumerate();
        let ids = ids.flat_map(|(index, event)| event.event_ids.iter().map(move |&id| (id, index)));
        let attributes = events.iter().map(|event| &event.attr);
        Self {
            layouts: (attributes.clone())
                .map(|attr| RecordParseInfo::new(attr, Endianness::LittleEndian))
                .collect(),
            by_id: ids.collect(),
            has_build_ids: (attributes.clone())
                .any(|attr| attr.flags.contains(AttrFlags::BUILD_ID)),
        }
    }

    fn parse<'a>(&self, framed: Framed<'a>) -> Result<(usize, RawEventRecord<'a>)> {
        let data = RawData::Single(framed.body);
        let mut record = RawEventRecord::new(framed.kind, framed.misc, data, self.layouts[0]);
        let mut index = 0;
        if self.layouts.len() > 1 {
            index = match record.id().and_then(|id| self.by_id.get(&id)) {
                Some(&index) => index,
                None if framed.kind == RecordType::SAMPLE => {
                    bail!(damaged("a sample is of none of its events"))
                }
                None => 0,
            };
            record.parse_info = self.layouts[index];
        }
        Ok((index, record))
    }

    /// Checks first what `linux-perf-event-reader` takes on trust.
    fn visit(&self, framed: Framed, visit: Visit) -> Result<()> {
        let (index, mut record) = self.parse(framed)?;
        let format = record.parse_info.sample_format;
        if framed.kind == RecordType::MMAP2 && framed.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            if self.has_build_ids {
                let is_sound = matches!(framed.body.get(32), Some(..=20));
                ensure!(is_sound, damaged("a build id is too long"));
            } else {
                // The kernel leaks this flag from other events that were open at the time.
                record.misc &= !PERF_RECORD_MISC_MMAP_BUILD_ID;
            }
        } else if framed.kind == RecordType::SAMPLE
            && format.contains(SampleFormat::CALLCHAIN)
            && !format.contains(SampleFormat::READ)
        {
            // Each of the fields before the chain is one word.
            let before = format.bits() & 0x3cf | format.bits() & SampleFormat::IDENTIFIER.bits();
            let length = framing::word(framed.body, 8 * before.count_ones() as usize);
            let is_sound = matches!(length, Some(..8192));
            ensure!(is_sound, damaged("a call chain is longer than its record"));
        }
        visit(index, &record)
    }
}
