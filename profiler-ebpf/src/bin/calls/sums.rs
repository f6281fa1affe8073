//! Sums of time and events for each function and each call site, and each function's own share.
//!
//! Each thread or goroutine has a running sum of the own shares of the calls that it has finished.
//! What that sum gains during a call belongs to the calls within, and the rest is the call's own.
//! So there is no stack to keep, and none for an exception to spoil.
//!
//! The frames here are as small as those in `functions.rs`, so new entries are filled in place.
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a value would be copied to the stack"
)]

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::{bpf_get_current_pid_tgid, generated::bpf_probe_read_user},
    macros::map,
    maps::{Array, HashMap, LruHashMap},
};
use profiler_common::calls::{AMOUNTS, Amounts, Site, Sums, cookie};
use profiler_ebpf::{
    setting,
    verifier::{atomic_add, opaque},
};

use crate::{
    events,
    functions::Place,
    stats::{COUNTING, now},
};

#[repr(C)]
struct Call {
    site: Site,
    began: Amounts,
    ended: Amounts,
    /// The thread's entry in `FINISHED` as the call began.
    finished_before: Amounts,
    own: Amounts,
    /// What `events::read` returned as the call began.
    reading: u64,
    /// Not zero once `own` is known, which at a tail call is before the return.
    is_settled: u64,
}

/// The function that last entered a frame.
#[repr(C)]
#[derive(Clone, Copy)]
struct Owner {
    function: u64,
    returns_to: u64,
}

#[repr(C)]
struct Blank {
    call: Call,
    sums: Sums,
}

/// It stays zero.
#[map]
static BLANK: Array<Blank> = Array::with_max_entries(1, 0);

// The loader sets the sizes of these.
#[map]
static OPEN_SUMS: LruHashMap<Place, Call> = LruHashMap::with_max_entries(1, 0);
/// By a place with no function.
#[map]
static OWNERS: LruHashMap<Place, Owner> = LruHashMap::with_max_entries(1, 0);
/// By thread, or by process and goroutine.
#[map]
static FINISHED: LruHashMap<[u64; 2], Amounts> = LruHashMap::with_max_entries(1, 0);
#[map]
static SUMS: Array<Sums> = Array::with_max_entries(1, 0);
#[map]
static SITES: HashMap<Site, Sums> = HashMap::with_max_entries(1, 0);

#[inline(always)]
fn has_callers() -> bool {
    setting!(COUNTING, callers) != 0
}

#[inline(always)]
pub fn are_wanted() -> bool {
    has_callers() || setting!(COUNTING, events) != 0
}

#[inline(always)]
fn open_call(place: &Place) -> Option<&'static mut Call> {
    // SAFETY: the pointer is the map's, and only this thread changes its entry.
    Some(unsafe { &mut *OPEN_SUMS.get_ptr_mut(place)? })
}

/// Returns the time at which the call began. In the kernel, `returns_to` is zero.
#[inline(never)]
pub fn enter(place: &Place, returns_to: u64, cookie: u64, called_from: u64) -> u64 {
    if let Some(blank) = BLANK.get(0) {
        // If this fails, the call is reported as not measured.
        let _ = OPEN_SUMS.insert(place, &blank.call, 0);
    }
    let Some(call) = open_call(place) else {
        return now();
    };
    if has_callers() {
        call.site.function = place.function;
        call.site.address = called_from.wrapping_sub(1);
        if cookie & cookie::SHARES_FRAME != 0 {
            call.site.jumped_from = take_frame(place, returns_to);
        }
        count_site(&mut call.site, returns_to != 0);
    }
    let began = now();
    call.began[0] = began;
    call.reading = events::read(&mut call.began);
    if has_callers() {
        settle_tail_caller(place, call);
        if let Some(finished) = finished(place) {
            (0..AMOUNTS).for_each(|index| call.finished_before[index] = finished[index]);
        }
    }
    if cookie & cookie::TIMED == 0 {
        let _ = OPEN_SUMS.remove(place);
    }
    began
}

/// Returns a value for `Site::jumped_from`.
#[inline(never)]
fn take_frame(place: &Place, returns_to: u64) -> u32 {
    let frame = Place {
        function: 0,
        ..*place
    };
    // SAFETY: the value is copied at once.
    let before = match unsafe { OWNERS.get(&frame) } {
        Some(owner) if owner.returns_to == returns_to => owner.function as u32 + 1,
        _ => 0,
    };
    let function = place.function.into();
    let _ = OWNERS.insert(
        &frame,
        Owner {
            function,
            returns_to,
        },
        0,
    );
    if before == place.function + 1 {
        0
    } else {
        before
    }
}

#[inline(never)]
fn release_frame(place: &Place) {
    let _ = OWNERS.remove(Place {
        function: 0,
        ..*place
    });
}

#[inline(never)]
fn count_site(site: &mut Site, is_user: bool) {
    if is_user {
        let (into, from) = (site.code.as_mut_ptr(), Site::code_start(site.address));
        // SAFETY: the helper checks the address, and writes zeros if it cannot be read.
        unsafe { bpf_probe_read_user(into.cast(), Site::CODE as u32, from as *const _) };
        site.address %= Site::PAGE;
    }
    let sums = SITES.get_ptr_mut(&*site).or_else(|| {
        // Another CPU may be first. If the map is full, the caller is reported as unknown.
        let _ = SITES.insert(&*site, &BLANK.get(0)?.sums, BPF_NOEXIST.into());
        SITES.get_ptr_mut(&*site)
    });
    if let Some(sums) = sums {
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(&raw mut (*sums).calls, 1) };
    }
}

#[inline(never)]
fn finished(place: &Place) -> Option<&'static mut Amounts> {
    let key = match place.goroutine {
        0 => [bpf_get_current_pid_tgid(), 0],
        goroutine => [place.process.into(), goroutine],
    };
    let finished = FINISHED.get_ptr_mut(&key).or_else(|| {
        let _ = FINISHED.insert(&key, &BLANK.get(0)?.call.own, BPF_NOEXIST.into());
        FINISHED.get_ptr_mut(&key)
    })?;
    // SAFETY: the pointer is the map's, and only this thread changes its entry.
    Some(unsafe { &mut *finished })
}

/// A function's own share ends at its tail call. At the return that the two have in common, their
/// probes run in no known order.
#[inline(never)]
fn settle_tail_caller(place: &Place, callee: &Call) {
    if let Some(function) = callee.site.jumped_from.checked_sub(1)
        && let Some(caller) = open_call(&Place { function, ..*place })
    {
        (0..AMOUNTS).for_each(|index| caller.ended[index] = callee.began[index]);
        settle(place, caller);
    }
}

#[inline(never)]
fn settle(place: &Place, call: &mut Call) {
    if call.is_settled != 0 {
        return;
    }
    let Some(finished) = finished(place) else {
        return;
    };
    call.is_settled = 1;
    for (index, finished) in finished.iter_mut().enumerate() {
        let within = finished.wrapping_sub(call.finished_before[index]);
        let own = call.ended[index]
            .wrapping_sub(call.began[index])
            .wrapping_sub(within);
        // Calls on coroutines can overlap without nesting. A branch here would multiply the
        // verifier's work.
        let own = own & opaque(own >> 63).wrapping_sub(1);
        call.own[index] = own;
        *finished = finished.wrapping_add(own);
    }
}

#[inline(never)]
pub fn leave(place: &Place, ended: u64) {
    let Some(call) = open_call(place) else {
        return;
    };
    call.ended[0] = ended;
    let reading = events::read(&mut call.ended);
    if reading != 0 && reading == call.reading {
        if has_callers() {
            settle(place, call);
            if let Some(sums) = SITES.get_ptr_mut(&call.site) {
                add(sums, call);
            }
        }
        if let Some(sums) = SUMS.get_ptr_mut(place.function) {
            add(sums, call);
        }
    }
    if has_callers() {
        release_frame(place);
    }
    let _ = OPEN_SUMS.remove(place);
}

#[inline(never)]
fn add(sums: *mut Sums, call: &Call) {
    // SAFETY: the pointer is a map's.
    unsafe {
        atomic_add(&raw mut (*sums).measured, 1);
        for index in 0..AMOUNTS {
            let total = call.ended[index].wrapping_sub(call.began[index]);
            atomic_add(&raw mut (*sums).total[index], total);
            atomic_add(&raw mut (*sums).own[index], call.own[index]);
        }
    }
}
