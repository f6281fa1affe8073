//! The ring in which a perf event writes its own records.
#![expect(unsafe_code, reason = "memory that the kernel writes while we read it")]

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::PerfEvent;

/// No record that we ask for is longer: a path, and a little.
const LONGEST_RECORD: usize = 4096 + 256;

pub struct PerfRing {
    event: PerfEvent,
    /// A page of control words, then the data.
    memory: MmapRaw,
    size: usize,
}

impl PerfRing {
    /// `size` is a power of two, and a page or more.
    pub fn map(event: PerfEvent, size: usize) -> io::Result<Self> {
        let len = rustix::param::page_size() + size;
        let memory = MmapOptions::new()
            .len(len)
            .map_raw(event.as_fd().as_raw_fd())?;
        Ok(Self {
            event,
            memory,
            size,
        })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Moves every waiting record to `into`. Returns whether later ones may have found no room.
    pub fn take(&mut self, into: &mut Vec<u8>) -> bool {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head));
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail));
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (start, len) = (from as usize % self.size, (to - from) as usize);
        let before_wrap = len.min(self.size - start);
        into.clear();
        for (at, len) in [(start, before_wrap), (0, len - before_wrap)] {
            // SAFETY: inside the data, and the kernel leaves it alone until the tail has moved.
            into.extend_from_slice(unsafe {
                let data = self.memory.as_ptr().add(self.memory.len() - self.size);
                std::slice::from_raw_parts(data.add(at), len)
            });
        }
        tail.store(to, Ordering::SeqCst);
        (head.load(Ordering::SeqCst) - from) as usize + LONGEST_RECORD > self.size
    }
}

impl AsFd for PerfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
