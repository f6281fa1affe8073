//! The rings to user space. The reader comes on a timer, and is woken only when they fill
//! or a table is missing.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::{bpf_get_smp_processor_id, bpf_ringbuf_output},
    macros::map,
    maps::RingBuf,
};
use profiler_ebpf::setting;

use crate::maps::SAMPLING;

// The loader sets the sizes. A map of maps would cost it a grace period for each ring.
#[map]
static RING_0: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static RING_1: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static RING_2: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static RING_3: RingBuf = RingBuf::with_byte_size(4096, 0);

pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: no arguments.
    unsafe { bpf_get_smp_processor_id() }
}

/// This CPU's ring.
#[inline(always)]
pub fn ring() -> &'static RingBuf {
    let rings = setting!(SAMPLING, rings);
    match if rings == 1 { 0 } else { cpu() & (rings - 1) } {
        0 => &RING_0,
        1 => &RING_1,
        2 => &RING_2,
        _ => &RING_3,
    }
}

/// How many bytes wait in this CPU's ring.
#[inline(never)]
pub fn backlog() -> u64 {
    ring().query(BPF_RB_AVAIL_DATA.into())
}

/// Sends a record, and returns whether there was room.
///
/// # Safety
/// `size` bytes at `record` can be read.
#[inline(never)]
pub unsafe fn send(record: *const c_void, size: u64, is_urgent: bool) -> bool {
    let ring = ring();
    let filling = ring.query(BPF_RB_AVAIL_DATA.into()) > setting!(SAMPLING, ring_bytes) / 8;
    let flags = if filling || is_urgent {
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        QUIETLY
    };
    let map = core::ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: the caller's promise.
    unsafe { bpf_ringbuf_output(map, record.cast_mut(), size, flags) == 0 }
}
