//! Function calls, from probes on a function's entry and on each of its return instructions.
//!
//! The stack pointer is the same at both, and no other open call of the process shares it. So
//! recursion needs no care, and a call that is left by an exception or `longjmp` is never closed:
//! the next one at that depth replaces it.
//!
//! From Linux 6.13 an eBPF function with a frame of 64 bytes or more, once rounded up to 16, gets
//! one frame for each CPU, which a probe that preempts this one would overwrite. So the work is
//! split among functions that are not inlined, and a test of the loader's checks their frames.

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_pid_tgid, bpf_probe_read_user, generated::bpf_get_attach_cookie},
    macros::map,
    maps::{Array, LruHashMap},
    programs::ProbeContext,
};
use profiler_common::{
    arch::native::Registers,
    calls::{cookie, hits},
};
use profiler_ebpf::{task::read, verifier::atomic_add};

use crate::{
    stats::{add_call, add_time, note_hit, now},
    sums,
};

const IS_ARM: bool = cfg!(bpf_target_arch = "aarch64");
/// Registers, by DWARF number.
const STACK_POINTER: usize = if IS_ARM { 31 } else { 7 };
const GOROUTINE: usize = if IS_ARM { 28 } else { 14 };
/// Where a goroutine keeps the top of its stack.
const STACK_TOP: u64 = 8;
/// Leaves out the signature that arm64 may add to a return address.
const ADDRESS_BITS: u64 = (1 << 39) - 1;
/// The whole address, with the 48 bits that most arm64 kernels give it.
const CALLER_BITS: u64 = if IS_ARM { (1 << 48) - 1 } else { u64::MAX };

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Place {
    pub process: u32,
    pub function: u32,
    pub goroutine: u64,
    /// The stack pointer. On a goroutine, its distance from the top, which survives a move.
    pub depth: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    began: u64,
    returns_to: u64,
}

/// The loader sets its size. Calls that never close are the first to go when it fills.
#[map]
static OPEN: LruHashMap<Place, Call> = LruHashMap::with_max_entries(1, 0);

/// The loader sets its size.
#[map]
static LINES: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
fn register<const WORD: usize>(context: &ProbeContext) -> u64 {
    // SAFETY: the context is the registers.
    unsafe { context.as_ptr().cast::<u64>().add(WORD).read() }
}

#[inline(always)]
fn user_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}

#[inline(always)]
pub fn hit(context: &ProbeContext) {
    // SAFETY: the context is this program's.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let has = |flag: u64| cookie & flag != 0;
    if !note_hit(if has(cookie::LINE) {
        hits::LINES
    } else {
        hits::FUNCTIONS
    }) {
        return;
    }
    if has(cookie::LINE) {
        return add_line(cookie as u32);
    }
    let stack_pointer = register::<{ Registers::BY_DWARF_NUMBER[STACK_POINTER] }>(context);
    let mut place = Place {
        process: (bpf_get_current_pid_tgid() >> 32) as u32,
        function: cookie as u32,
        goroutine: 0,
        depth: stack_pointer,
    };
    if has(cookie::GO) {
        place.goroutine = register::<{ Registers::BY_DWARF_NUMBER[GOROUTINE] }>(context);
        place.depth = user_word(place.goroutine + STACK_TOP).wrapping_sub(stack_pointer);
    }
    let link = match IS_ARM {
        true => register::<30>(context),
        false => user_word(stack_pointer),
    };
    let returns_to = link & ADDRESS_BITS;

    if has(cookie::ENTERS) {
        enter(&place, returns_to, cookie, link & CALLER_BITS);
    }
    if has(cookie::RETURNS) {
        leave(&place, returns_to);
    }
}

/// A kernel function has a return probe, which runs after the return and has hidden its address.
#[inline(always)]
pub fn hit_in_kernel(context: &ProbeContext) {
    if !note_hit(hits::FUNCTIONS) {
        return;
    }
    // SAFETY: the context is this program's.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let mut place = Place {
        process: 0,
        function: cookie as u32,
        goroutine: 0,
        depth: register::<{ Registers::BY_DWARF_NUMBER[STACK_POINTER] }>(context),
    };
    if cookie & cookie::ENTERS != 0 {
        let called_from = match IS_ARM {
            true => register::<30>(context),
            false => read(place.depth),
        };
        enter(&place, 0, cookie, called_from);
    } else {
        place.depth -= if IS_ARM { 0 } else { 8 };
        leave(&place, 0);
    }
}

#[inline(never)]
fn add_line(slot: u32) {
    if let Some(count) = LINES.get_ptr_mut(slot) {
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(count, 1) };
    }
}

#[inline(never)]
fn enter(place: &Place, returns_to: u64, cookie: u64, called_from: u64) {
    if cookie & cookie::LOOPS != 0 && began(place, returns_to).is_some() {
        return;
    }
    add_call(place.function);
    let began = match sums::are_wanted() {
        true => sums::enter(place, returns_to, cookie, called_from),
        false => now(),
    };
    if cookie & cookie::TIMED != 0 {
        // If this fails, the call is reported as not timed.
        let _ = OPEN.insert(place, Call { began, returns_to }, 0);
    }
}

#[inline(never)]
fn leave(place: &Place, returns_to: u64) {
    if let Some(began) = began(place, returns_to) {
        let ended = now();
        if sums::are_wanted() {
            sums::leave(place, ended);
        }
        add_time(place.function, ended - began);
        let _ = OPEN.remove(place);
    }
}

/// Functions that end in a tail call share their callee's returns. The return address keeps a
/// direct call of that callee from closing a call that was abandoned at the same depth.
#[inline(always)]
fn began(place: &Place, returns_to: u64) -> Option<u64> {
    // SAFETY: the value is copied at once.
    let call = *unsafe { OPEN.get(place) }?;
    (call.returns_to == returns_to).then_some(call.began)
}
