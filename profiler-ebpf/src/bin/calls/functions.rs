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
    maps::LruHashMap,
    programs::ProbeContext,
};
use profiler_common::{arch::native::Registers, calls::cookie};

use crate::stats::{Caller, add_call, add_time, caller, now};

const IS_ARM: bool = cfg!(bpf_target_arch = "aarch64");
/// Registers, by DWARF number.
const STACK_POINTER: usize = if IS_ARM { 31 } else { 7 };
const GOROUTINE: usize = if IS_ARM { 28 } else { 14 };
/// Where a goroutine keeps the top of its stack.
const STACK_TOP: u64 = 8;
/// Leaves out the signature that arm64 may add to a return address.
const ADDRESS_BITS: u64 = (1 << 39) - 1;

#[repr(C)]
#[derive(Clone, Copy)]
struct Place {
    process: u32,
    function: u32,
    goroutine: u64,
    /// The stack pointer. On a goroutine, its distance from the top, which survives a move.
    depth: u64,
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
    if !is_counted() {
        return;
    }
    // SAFETY: the context is this program's.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let has = |flag: u64| cookie & flag != 0;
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
    let returns_to = ADDRESS_BITS
        & match IS_ARM {
            true => register::<30>(context),
            false => user_word(stack_pointer),
        };

    if has(cookie::ENTERS) {
        enter(&place, returns_to, cookie);
    }
    if has(cookie::RETURNS) {
        leave(&place, returns_to);
    }
}

#[inline(never)]
fn is_counted() -> bool {
    caller() == Caller::Counted
}

#[inline(never)]
fn enter(place: &Place, returns_to: u64, cookie: u64) {
    if cookie & cookie::LOOPS != 0 && began(place, returns_to).is_some() {
        return;
    }
    add_call(place.function);
    if cookie & cookie::TIMED != 0 {
        let began = now();
        // If this fails, the call is reported as not timed.
        let _ = OPEN.insert(place, Call { began, returns_to }, 0);
    }
}

#[inline(never)]
fn leave(place: &Place, returns_to: u64) {
    if let Some(began) = began(place, returns_to) {
        add_time(place.function, now() - began);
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
