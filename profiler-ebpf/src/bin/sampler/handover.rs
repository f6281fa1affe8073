//! Handing a walk over to user space: the registers, and the rest of the stack a page at a time.

use core::{ffi::c_void, ptr};

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::{
    arch::native::RED_ZONE,
    records::{Handover, PAGE, Page, Tag},
    walk::{Cursor, WalkEnd},
};
use profiler_ebpf::{setting, task::Task, verifier::Loop};

use crate::{
    maps::SAMPLING,
    ring::{QUIETLY, backlog, ring, send},
    scratch::{Copying, Scratch},
    window::{read_leaf_code, read_user},
};

/// The most pages that are tried, and the most that are sent. Large untouched locals lie between.
const PAGES_TRIED: u32 = 256;
const PAGES_SENT: u64 = 96;
const FEWEST_PAGES: u64 = 36;
/// Of those sent, when the stack is too large to send whole.
const PAGES_AT_TOP: u64 = 20;
/// With no `bpf_loop` the verifier checks every round, so there are fewer.
const PAGES_TRIED_NO_LOOP: u32 = 64;
/// How much is copied of a stack whose top is unknown, such as a coroutine's.
const UNKNOWN_STACK: u64 = 64 << 10;
/// A top further away than this belongs to another stack.
const LARGEST_STACK: u64 = 64 << 20;
/// A walk that has covered less than this starts again, so that user space knows every register.
const WORTH_KEEPING: u64 = 8 << 10;

/// Returns how the sample ends: as it did, or short if the ring has no room for stacks.
#[inline(never)]
pub fn hand_over<const LOOP: bool>(scratch: &mut Scratch, end: WalkEnd) -> WalkEnd {
    // The last quarter is kept for samples, which are far smaller than stacks.
    let room = (setting!(SAMPLING, ring_bytes) / 4 * 3).saturating_sub(backlog());
    let leaf = scratch.handover.registers.cursor();
    let covered = scratch.handover.cursor.sp.wrapping_sub(leaf.sp);
    if room < FEWEST_PAGES * PAGE as u64 {
        return WalkEnd::RING_FILLING;
    }
    // Only one stack is copied, so a walk that has left the leaf's could not be made again.
    let has_left = scratch.handover.cursor.has(Cursor::CHANGED_STACKS) || covered > LARGEST_STACK;
    if !has_left && (end == WalkEnd::COMPLEX_RULE || covered < WORTH_KEEPING) {
        scratch.restart();
    }
    scratch.handover.tag = Tag {
        kind: Tag::HANDOVER,
        ..scratch.sample.tag
    };
    read_leaf_code(&mut scratch.handover);
    let record = ptr::from_ref(&scratch.handover).cast();
    // SAFETY: that is its size.
    if !unsafe { send(record, size_of::<Handover>() as u64, false) } {
        return WalkEnd::RING_FILLING;
    }

    let sp = scratch.handover.cursor.sp;
    // Copies shrink as the ring fills, so that a few huge stacks do not crowd out the rest.
    let pages = (room / 16 / PAGE as u64).clamp(FEWEST_PAGES, PAGES_SENT);
    let tries = if LOOP {
        PAGES_TRIED
    } else {
        PAGES_TRIED_NO_LOOP
    };
    scratch.copying = Copying {
        next: sp.wrapping_sub(RED_ZONE) & !(PAGE as u64 - 1),
        top: stack_top(Task::current(), sp),
        pages_left: pages,
        tries_left: tries.into(),
    };
    if LOOP {
        CopyPages(scratch).run(tries);
    } else {
        (0..tries).all(|_| copy_page(scratch));
    }
    end
}

/// How far up from `sp` there may be frames.
#[inline(always)]
pub fn stack_top(task: Task, sp: u64) -> u64 {
    let [first, second] = task.stack_tops().map(|top| top.wrapping_sub(sp));
    sp.wrapping_add(match first.min(second) {
        size if size <= LARGEST_STACK => size,
        _ => UNKNOWN_STACK,
    })
}

struct CopyPages<'a>(&'a mut Scratch);

impl Loop for CopyPages<'_> {
    #[inline(always)]
    fn round(&mut self) -> bool {
        copy_page(self.0)
    }
}

/// Returns whether there is more to copy.
#[inline(never)]
fn copy_page(scratch: &mut Scratch) -> bool {
    let copying = &mut scratch.copying;
    let mut address = copying.next;
    // Skip to the top. What lies between is often one huge frame.
    if copying.pages_left.min(copying.tries_left) == PAGES_AT_TOP {
        let below_top = (PAGES_AT_TOP - 1) * PAGE as u64;
        address = address.max(copying.top.saturating_sub(below_top) & !(PAGE as u64 - 1));
    }
    copying.tries_left -= 1;
    copying.next = address.wrapping_add(PAGE as u64);
    if read_user(address).is_some() {
        let Some(mut entry) = ring().reserve::<Page>(0) else {
            return false;
        };
        let page = entry.as_mut_ptr();
        // SAFETY: the entry is a whole `Page`, and the helper checks the source.
        let read = unsafe {
            (*page).tag = Tag {
                kind: Tag::PAGE,
                ..scratch.sample.tag
            };
            (*page).address = address;
            let bytes = (&raw mut (*page).bytes).cast();
            bpf_probe_read_user(bytes, PAGE as u32, address as *const c_void) == 0
        };
        if read {
            entry.submit(QUIETLY);
        } else {
            entry.discard(QUIETLY);
        }
        copying.pages_left -= 1;
    }
    copying.next <= copying.top && copying.pages_left != 0
}
