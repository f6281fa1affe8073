//! A ring in which the programs write their records.
//!
//! aya's reader maps a ring twice over, so that no record wraps, and every mapped page counts as our
//! resident memory. This maps only as much of the second copy as one record can reach.
#![expect(unsafe_code, reason = "memory that the kernel writes while we read it")]

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::atomic::{AtomicU32, AtomicU64, Ordering},
};

use aya::maps::{Map, MapData, MapError};
use aya_obj::generated::{BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_DISCARD_BIT, BPF_RINGBUF_HDR_SZ};
use memmap2::{MmapOptions, MmapRaw};

const HEADER: usize = BPF_RINGBUF_HDR_SZ as usize;
/// Large records are sent from per-CPU values, which the kernel limits to half of this.
const LONGEST_RECORD: usize = 64 << 10;

pub struct SampleRing {
    map: MapData,
    /// A page that starts with how far we have read.
    consumer: MmapRaw,
    /// A page that starts with how far the programs have written, then the data.
    producer: MmapRaw,
    size: usize,
}

impl TryFrom<Map> for SampleRing {
    type Error = MapError;

    fn try_from(map: Map) -> Result<Self, MapError> {
        let Map::RingBuf(map) = map else {
            return Err(io::Error::from(io::ErrorKind::InvalidInput).into());
        };
        let size = map.info()?.max_entries() as usize;
        let (descriptor, page) = (map.fd().as_fd().as_raw_fd(), rustix::param::page_size());
        Ok(Self {
            consumer: MmapOptions::new().len(page).map_raw(descriptor)?,
            producer: (MmapOptions::new().offset(page as u64))
                .len(page + size + LONGEST_RECORD)
                .map_raw_read_only(descriptor)?,
            map,
            size,
        })
    }
}

impl SampleRing {
    /// Gives each finished record to `take`, until that returns false. Returns whether it never did.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8]) -> bool) -> bool {
        // SAFETY: the first words of two pages that live as long as `self`. Only ours is written.
        let [read, written] = [&self.consumer, &self.producer]
            .map(|page| unsafe { AtomicU64::from_ptr(page.as_mut_ptr().cast()) });
        let data = self.producer.len() - self.size - LONGEST_RECORD;
        let mut position = read.load(Ordering::Relaxed);
        while position != written.load(Ordering::Acquire) {
            let start =
                (self.producer.as_mut_ptr()).wrapping_add(data + position as usize % self.size);
            // SAFETY: an aligned word of the data.
            let header = unsafe { AtomicU32::from_ptr(start.cast()) }.load(Ordering::Acquire);
            if header & BPF_RINGBUF_BUSY_BIT != 0 {
                break;
            }
            let len = (header & !BPF_RINGBUF_DISCARD_BIT) as usize;
            assert!(HEADER + len <= LONGEST_RECORD, "a record of {len} bytes");
            // SAFETY: it is mapped, and the kernel leaves it alone until `read` has moved.
            let record = unsafe { std::slice::from_raw_parts(start.add(HEADER), len) };
            let wants_more = header & BPF_RINGBUF_DISCARD_BIT != 0 || take(record);
            position += (HEADER + len).next_multiple_of(8) as u64;
            read.store(position, Ordering::Release);
            if !wants_more {
                return false;
            }
        }
        true
    }
}

impl AsFd for SampleRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}
