//! `perf_event_open`, and the requests that its descriptors take.
#![expect(unsafe_code, reason = "a system call and its ioctls")]

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use perf_event_open_sys::{bindings as sys, ioctls};

pub struct PerfEvent(OwnedFd);

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

impl PerfEvent {
    /// For one task on any CPU, or for every task on one CPU. Task 0 is the caller.
    pub fn open(
        attributes: sys::perf_event_attr,
        task: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        Self::open_led(attributes, task, cpu, None)
    }

    /// With a leader, it has the hardware just when that has.
    pub fn open_led(
        mut attributes: sys::perf_event_attr,
        task: Option<u32>,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let group = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        attributes.size = size_of_val(&attributes) as u32;
        let [task, cpu] = [task, cpu].map(|number| number.map_or(-1, |number| number as i32));
        let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are whole and say their size, and a new descriptor is ours alone.
        unsafe {
            let fd = perf_event_open_sys::perf_event_open(&mut attributes, task, cpu, group, flags);
            Ok(Self(OwnedFd::from_raw_fd(checked(fd)?)))
        }
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled {
            ioctls::ENABLE
        } else {
            ioctls::DISABLE
        };
        // SAFETY: the argument is a plain number.
        checked(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Runs `program` in place of taking each sample, for as long as the event is open.
    pub fn attach(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the argument is a plain number.
        checked(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })
            .map(drop)
    }

    /// Sends this event's records to the ring of another on the same CPU.
    pub fn write_to(&self, ring: BorrowedFd) -> io::Result<()> {
        // SAFETY: the argument is a plain number.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_raw_fd()) }).map(drop)
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Stamps the event's records with the clock that eBPF reads.
pub fn use_our_clock(attributes: &mut sys::perf_event_attr) {
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
}
