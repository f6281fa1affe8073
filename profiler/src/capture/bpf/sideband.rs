//! Mappings, forks, execs and exits, from perf's own records, in the order that they happened.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result};
use linux_perf_event_reader::{
    BranchSampleFormat, Endianness, RawEventRecord, ReadFormat, RecordIdParseInfo, RecordParseInfo,
    RecordType, SampleFormat,
};
use perf_event_open_sys::bindings as sys;

use super::{Event, PerfEvent, perf::use_our_clock, perf_ring::PerfRing};
use crate::{
    stacks::process::{SidebandEvent, SidebandKind},
    sys::clock::now,
};

/// That of an anonymous mapping. Records are counted by size, since those that we drop ring too.
const USUAL_RECORD_BYTES: usize = 88;

pub struct Sideband {
    /// One for each online CPU.
    rings: Vec<PerfRing>,
    /// Small rings of the same records, which only wake the reader: a file is easiest to open while
    /// its process lives. Each wake-up costs that process an interrupt, so in a flood they are left
    /// full, which silences them.
    bells: Vec<PerfRing>,
    flood: Flood,
    are_bells_silent: bool,
    /// Read, but too new to be sure of their order.
    held: Vec<SidebandEvent>,
    bytes: Vec<u8>,
    read_until: u64,
}

/// Whether records come too fast to wake the reader for each.
#[derive(Default)]
struct Flood {
    is_on: bool,
    window_began: u64,
    records: usize,
}

impl Flood {
    /// A flood is more than this many records in a window of this many nanoseconds.
    const RECORDS: usize = 250;
    const WINDOW: u64 = 50_000_000;

    fn count(&mut self, records: usize, now: u64) {
        if now > self.window_began + Self::WINDOW {
            self.is_on = self.records > Self::RECORDS;
            (self.window_began, self.records) = (now, 0);
        }
        self.records += records;
        self.is_on |= self.records > Self::RECORDS;
    }
}

impl Sideband {
    pub fn open(cpus: &[u32]) -> Result<Self> {
        let dummy = Event {
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            ..Event::cpu_clock()
        };
        let mut attributes = dummy.attributes();
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_sample_id_all(1);
        attributes.sample_type = sys::PERF_SAMPLE_TIME.into();
        use_our_clock(&mut attributes);
        attributes.set_watermark(1);

        let open_all = |size: usize, wake_at: usize| -> io::Result<Vec<PerfRing>> {
            let mut attributes = attributes;
            attributes.__bindgen_anon_2.wakeup_watermark = wake_at as u32;
            let open =
                |&cpu: &u32| PerfRing::map(PerfEvent::open(attributes, None, Some(cpu))?, size);
            cpus.iter().map(open).collect()
        };
        // The kernel writes to the newest event first, so a bell rings after its record is there.
        let bells = open_all(rustix::param::page_size(), 1);
        let size = ((4 << 20) / cpus.len().next_power_of_two()).clamp(512 << 10, 1 << 20);
        let open_all = |size: usize| open_all(size, size / 4);
        // Without CAP_IPC_LOCK only so much may be locked, for all the rings together.
        let rings = open_all(size)
            .or_else(|_| open_all(128 << 10))
            .or_else(|_| open_all(64 << 10));
        let refusal = "cannot open perf events. A seccomp filter or kernel.perf_event_paranoid \
                       above 2 may forbid them: run this with sudo, outside any sandbox";
        Ok(Self {
            rings: rings.context(refusal)?,
            bells: bells.context(refusal)?,
            flood: Flood::default(),
            are_bells_silent: false,
            held: Vec::new(),
            bytes: Vec::new(),
            read_until: now(),
        })
    }

    /// Moves to another set of CPUs. What happened on the new ones so far is lost.
    pub fn reopen(&mut self, cpus: &[u32]) -> Result<()> {
        self.rings.clear();
        self.bells.clear();
        let opened = Self::open(cpus)?;
        (self.rings, self.bells) = (opened.rings, opened.bells);
        self.held.push(SidebandEvent {
            time: self.read_until,
            pid: 0,
            kind: SidebandKind::Lost { until: now() },
        });
        Ok(())
    }

    /// While it is so, new events wake nobody until a ring is a quarter full.
    pub fn is_flooded(&self) -> bool {
        self.are_bells_silent
    }

    /// Those that records go to, in the order of the CPUs, and then the bells.
    pub fn rings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().chain(&self.bells).map(AsFd::as_fd)
    }

    /// Gives the events up to the time that it returns.
    ///
    /// The kernel writes a record before the change can have any effect. So whatever led to a
    /// record, or to a sample, stamped before this call began is in the rings by now.
    pub fn read(&mut self, into: &mut Vec<SidebandEvent>) -> u64 {
        // Emptied first, so that a record which this call misses rings one.
        self.are_bells_silent = self.flood.is_on;
        if !self.are_bells_silent {
            for bell in &mut self.bells {
                bell.take(&mut self.bytes);
            }
        }
        let until = now();
        let mut records = 0;
        for ring in &mut self.rings {
            let overflowed = ring.take(&mut self.bytes);
            records += self.bytes.len() / USUAL_RECORD_BYTES;
            let before = self.held.len();
            self.held.extend(events(&self.bytes));
            if overflowed {
                // The kernel only reports a loss along with its next record, which may be never.
                let last = self.held[before..]
                    .last()
                    .map_or(self.read_until, |last| last.time);
                self.held.push(SidebandEvent {
                    time: last.min(until),
                    pid: 0,
                    kind: SidebandKind::Lost { until: now() },
                });
            }
        }
        for event in &mut self.held {
            // An event that was stamped before the last call but written after it took effect after it.
            event.time = event.time.max(self.read_until + 1);
        }
        self.held.sort_by_key(|event| event.time);
        let ready = self.held.partition_point(|event| event.time <= until);
        into.extend(self.held.drain(..ready));
        self.flood.count(records, until);
        self.read_until = until;
        until
    }
}

/// The layout that `Sideband::open` asks for: each record ends in its time, and in nothing else.
const LAYOUT: RecordParseInfo = RecordParseInfo {
    endian: Endianness::NATIVE,
    sample_format: SampleFormat::TIME,
    branch_sample_format: BranchSampleFormat::empty(),
    read_format: ReadFormat::empty(),
    common_data_offset_from_end: Some(8),
    sample_regs_user: 0,
    user_regs_count: 0,
    sample_regs_intr: 0,
    intr_regs_count: 0,
    id_parse_info: RecordIdParseInfo {
        nonsample_record_id_offset_from_end: None,
        sample_record_id_offset_from_start: None,
    },
    nonsample_record_time_offset_from_end: Some(8),
    sample_record_time_offset_from_start: Some(0),
};

fn events(mut bytes: &[u8]) -> impl Iterator<Item = SidebandEvent> {
    let records = std::iter::from_fn(move || {
        let (&[kind @ .., misc_0, misc_1, size_0, size_1], rest) =
            bytes.split_first_chunk::<8>()?;
        let size = usize::from(u16::from_ne_bytes([size_0, size_1])).checked_sub(8)?;
        let (body, rest) = rest.split_at_checked(size)?;
        bytes = rest;
        // When another tool asks for build ids, the kernel sets their flag in our records too,
        // though ours hold an inode.
        let misc =
            u16::from_ne_bytes([misc_0, misc_1]) & !(sys::PERF_RECORD_MISC_MMAP_BUILD_ID as u16);
        let kind = RecordType(u32::from_ne_bytes(kind));
        Some(RawEventRecord::new(kind, misc, body.into(), LAYOUT))
    });
    records.filter_map(|record| SidebandEvent::of_record(&record))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sys::procfs::Mapped;

    fn record(kind: u32, misc: u32, body: &[u32], time: u64) -> Vec<u8> {
        let header = [kind, misc | (16 + 4 * body.len() as u32) << 16];
        let words = [&header[..], body].concat();
        [bytemuck::cast_slice(&words), &time.to_ne_bytes()[..]].concat()
    }

    fn stream() -> Vec<u8> {
        let path = u32::from_ne_bytes(*b"/a\0\0");
        let mapping = [
            7, 8, 0x1000, 0, 0x2000, 0, 0x3000, 0, 1, 2, 3, 0, 4, 0, 5, 2, path, 0,
        ];
        [
            record(sys::PERF_RECORD_FORK, 0, &[7, 6, 7, 6, 0, 0], 10),
            record(sys::PERF_RECORD_FORK, 0, &[7, 7, 8, 7, 0, 0], 11),
            record(sys::PERF_RECORD_COMM, 0, &[7, 7, 0, 0], 12),
            record(
                sys::PERF_RECORD_COMM,
                sys::PERF_RECORD_MISC_COMM_EXEC,
                &[7, 7, 0, 0],
                13,
            ),
            record(
                sys::PERF_RECORD_MMAP2,
                sys::PERF_RECORD_MISC_MMAP_BUILD_ID,
                &mapping,
                14,
            ),
            record(sys::PERF_RECORD_EXIT, 0, &[0, 0, 0, 0, 0, 0], 15),
            record(sys::PERF_RECORD_EXIT, 0, &[7, 6, 8, 6, 0, 0], 16),
        ]
        .concat()
    }

    #[test]
    fn keeps_only_what_changes_a_process_that_we_can_see() {
        let mapped = Mapped {
            tid: 8,
            start: 0x1000,
            end: 0x3000,
            offset: 0x3000,
            major: 1,
            minor: 2,
            inode: 3,
            generation: 4,
            path: b"/a".to_vec(),
            is_data: false,
        };
        let expected = [
            (
                10,
                SidebandKind::Forked {
                    parent: 6,
                    thread: 6,
                },
            ),
            (13, SidebandKind::Executed),
            (14, SidebandKind::Mapped(mapped)),
            (16, SidebandKind::Exited { tid: 8 }),
        ];
        let found: Vec<SidebandEvent> = events(&stream()).collect();
        assert_eq!(
            found,
            expected.map(|(time, kind)| SidebandEvent { time, pid: 7, kind })
        );
    }

    #[test]
    fn a_flood_lasts_until_a_quiet_window_has_passed() {
        let mut flood = Flood::default();
        let states = [10, 10, 1000, 1000, 10, 10]
            .into_iter()
            .zip(1..)
            .map(|(records, window)| {
                flood.count(records, window * (Flood::WINDOW + 1));
                flood.is_on
            });
        assert_eq!(
            states.collect::<Vec<_>>(),
            [false, false, true, true, true, false]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn survives_damage(damage in crate::testing::damage()) {
            let bytes = crate::testing::damaged(stream(), &damage);
            prop_assert!(events(&bytes).count() <= bytes.len() / 16);
        }
    }
}
