//! Passing a sample to the program of its process's language runtime.
//!
//! Such a program is loaded only once a target has the runtime, so other targets never wait for the
//! verifier to check it. It is reached by a tail call, and comes back by another, to the start of
//! the plain program.

use aya_ebpf::{
    EbpfContext,
    macros::map,
    maps::{Array, LruHashMap, ProgramArray},
};
use profiler_common::script::{Attachment, AttachmentKey, MAX_ATTACHMENTS, PROGRAMS};
use profiler_ebpf::{filter::Target, setting};

use crate::{
    maps::{SAMPLING, current},
    sample::Interrupted,
    scratch::{Scratch, Slot},
};

/// Ended processes age out. One that is dropped too soon is published again.
#[map]
static ATTACHMENTS: LruHashMap<AttachmentKey, Attachment> =
    LruHashMap::with_max_entries(MAX_ATTACHMENTS, 0);

/// Zero until there is an attachment, which spares other recordings the lookups.
#[map]
static ANY_ATTACHED: Array<u32> = Array::with_max_entries(1, 0);

// A tail call cannot change the kind of program, so each kind has its own.
#[map]
pub static EVENT_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(PROGRAMS.len() as u32, 0);
#[map]
pub static TRACE_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(PROGRAMS.len() as u32, 0);
#[map]
pub static SWITCH_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(PROGRAMS.len() as u32, 0);

#[inline(always)]
pub fn attachment(target: Target) -> Option<&'static Attachment> {
    let lineage = target.task.lineage();
    let of = |pid: u64| ATTACHMENTS.get_ptr(AttachmentKey { lineage, pid });
    // SAFETY: the pointer is the map's.
    Some(unsafe { &*of(target.pid.into()).or_else(|| of(0))? })
}

/// The first thing that a plain program does: it notes whether it has been called back.
#[inline(always)]
pub fn enter(slot: Slot) -> Option<&'static mut Scratch> {
    let scratch = Scratch::get(slot)?;
    scratch.has_script = core::mem::take(&mut scratch.is_called_back);
    Some(scratch)
}

/// Returns unless the target has a runtime whose frames are still to be walked. All that the
/// program has done before this, it will do again.
#[inline(always)]
pub fn divert(
    context: &impl EbpfContext,
    programs: &ProgramArray,
    scratch: &Scratch,
    target: Target,
    interrupted: Interrupted,
) {
    if setting!(SAMPLING, runtimes) != 0
        && scratch.has_script == 0
        && interrupted.may_read_user_memory()
        && current(&ANY_ATTACHED) != 0
        && let Some(attachment) = attachment(target)
    {
        // SAFETY: nothing is held that would need dropping.
        unsafe { programs.tail_call(context, attachment.program as u32) };
    }
}

/// Goes back to the plain program, which takes the native stack and sends both.
#[inline(always)]
pub fn call_back(context: &impl EbpfContext, programs: &ProgramArray, slot: Slot) {
    if let Some(scratch) = Scratch::get(slot) {
        scratch.is_called_back = 1;
        // SAFETY: nothing is held that would need dropping.
        unsafe { programs.tail_call(context, 0) };
        scratch.is_called_back = 0;
    }
}
