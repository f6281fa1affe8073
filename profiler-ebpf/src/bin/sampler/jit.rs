//! Stepping through the frames of a JIT runtime, in the programs that are loaded for it.

use core::{ffi::c_void, ops::Range};

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;
use profiler_common::{
    arch::native::Registers,
    hotspot,
    jit::{JitFrame, JitMemory, OBJECT_BYTES},
    rule::Rule,
    v8,
    walk::{Cursor, MAX_USER_FRAMES, Memory, WalkEnd},
};
use profiler_ebpf::{
    filter::Target,
    verifier::{load_unaligned, opaque},
};

use crate::{
    runtime::attachment,
    scratch::Scratch,
    window::{Live, read_user},
};

/// Defines a runtime's three programs, whose names must end in its entry in `PROGRAMS`. Each is the
/// whole sampler, so it does not go back to the plain one.
macro_rules! jit_programs {
    ($jit:ty, $on_event:ident, $on_trace:ident, $on_switch:ident) => {
        #[perf_event]
        fn $on_event(context: PerfEventContext) -> u32 {
            sample_event::<true, $jit>(&context);
            0
        }

        #[tracepoint]
        fn $on_trace(context: TracePointContext) -> u32 {
            sample_tracepoint::<true, $jit>(&context);
            1
        }

        #[raw_tracepoint]
        fn $on_switch(context: RawTracePointContext) -> i32 {
            waits::on_switch::<true, $jit>(&context);
            0
        }
    };
}
pub(crate) use jit_programs;

/// A runtime's layout, and its step. The plain programs have `()`, which adds nothing to them.
pub trait Jit: Copy {
    /// Whether this is a plain program, which passes samples on to the others.
    const IS_PLAIN: bool = false;

    fn of(target: Target) -> Option<Self>;

    /// Whether the step takes the frames at this address.
    #[inline(always)]
    fn covers(self, _address: u64) -> bool {
        false
    }

    /// Whether it takes those that have this rule, at any other address.
    #[inline(always)]
    fn takes(self, _rule: &Rule) -> bool {
        false
    }

    fn step(
        self,
        leaf: &Registers,
        cursor: &mut Cursor,
        memory: &mut Running,
        frame: &mut JitFrame,
    ) -> Result<(), WalkEnd>;
}

impl Jit for () {
    const IS_PLAIN: bool = true;

    #[inline(always)]
    fn of(_: Target) -> Option<Self> {
        Some(())
    }

    #[inline(always)]
    fn step(
        self,
        _: &Registers,
        _: &mut Cursor,
        _: &mut Running,
        _: &mut JitFrame,
    ) -> Result<(), WalkEnd> {
        Err(WalkEnd::NO_RULE)
    }
}

/// `Attachment::layout` would check the alignment here, and a program cannot panic.
#[inline(always)]
fn layout<T: Pod>(target: Target) -> Option<&'static T> {
    let words: &[u64; 128] = &attachment(target)?.layout;
    const { assert!(size_of::<T>() <= 8 * 128 && align_of::<T>() <= 8) };
    // SAFETY: it fits, as was just checked, and any bytes are a `T`.
    Some(unsafe { &*words.as_ptr().cast() })
}

pub type HotSpot = &'static hotspot::Layout;

impl Jit for HotSpot {
    #[inline(always)]
    fn of(target: Target) -> Option<Self> {
        layout(target)
    }

    #[inline(always)]
    fn covers(self, address: u64) -> bool {
        hotspot::Layout::covers(self, address)
    }

    #[inline(always)]
    fn step(
        self,
        leaf: &Registers,
        cursor: &mut Cursor,
        memory: &mut Running,
        frame: &mut JitFrame,
    ) -> Result<(), WalkEnd> {
        hotspot::step(self, leaf, cursor, memory, frame)
    }
}

pub type V8 = &'static v8::Layout;

impl Jit for V8 {
    #[inline(always)]
    fn of(target: Target) -> Option<Self> {
        layout(target)
    }

    #[inline(always)]
    fn takes(self, rule: &Rule) -> bool {
        v8::takes(rule)
    }

    #[inline(always)]
    fn step(
        self,
        leaf: &Registers,
        cursor: &mut Cursor,
        memory: &mut Running,
        frame: &mut JitFrame,
    ) -> Result<(), WalkEnd> {
        v8::step(self, leaf, cursor, memory, frame)
    }
}

/// A step's working memory.
#[repr(C)]
pub struct JitScratch {
    frame: JitFrame,
    object: [u8; OBJECT_BYTES],
}

/// Takes one step and adds its frame. Returns whether to go on, and if not sets the sample's end.
#[inline(never)]
pub fn step_jit(jit: impl Jit, scratch: &mut Scratch) -> bool {
    if scratch.sample.user_frames as usize >= MAX_USER_FRAMES - JitFrame::MAX_WORDS {
        return false;
    }
    let leaf = &scratch.handover.registers;
    let mut memory = Running {
        stack: Live {
            window: &mut scratch.window,
            registers: leaf,
        },
        object: &mut scratch.jit.object,
    };
    let cursor = &mut scratch.handover.cursor;
    let stepped = jit.step(leaf, cursor, &mut memory, &mut scratch.jit.frame);
    if let Err(end) = stepped {
        scratch.sample.end = end;
    }
    // User space takes the same step again.
    if stepped != Err(WalkEnd::NO_TABLE) {
        push_frame(scratch);
    }
    stepped.is_ok()
}

#[inline(never)]
fn push_frame(scratch: &mut Scratch) {
    let frame = scratch.jit.frame;
    frame.write(|word| scratch.push_frame(word, 0));
}

/// We cannot read a page that is untouched or has been reclaimed. User space can, so it gets the walk.
const NOT_RESIDENT: WalkEnd = WalkEnd::NO_TABLE;

/// The running process.
pub struct Running<'a> {
    stack: Live<'a>,
    object: &'a mut [u8; OBJECT_BYTES],
}

impl JitMemory for Running<'_> {
    #[inline(always)]
    fn stack(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.stack.word(address)
    }

    #[inline(always)]
    fn peek(&mut self, address: u64) -> Result<u64, WalkEnd> {
        read_user(address).ok_or(NOT_RESIDENT)
    }

    #[inline(always)]
    fn load(&mut self, address: u64) -> Result<(), WalkEnd> {
        let (into, from) = (self.object.as_mut_ptr().cast(), address as *const c_void);
        // SAFETY: the helper checks the source, and the object has room.
        match unsafe { bpf_probe_read_user(into, OBJECT_BYTES as u32, from) } {
            0 => Ok(()),
            _ => Err(NOT_RESIDENT),
        }
    }

    #[inline(always)]
    fn loaded(&self, offset: u64) -> u64 {
        let offset = opaque(offset) as usize;
        if offset > OBJECT_BYTES - 8 {
            return 0;
        }
        // SAFETY: the word ends within the object, and both processors read at any alignment.
        unsafe { load_unaligned(self.object.as_ptr().add(offset)) }
    }

    #[inline(always)]
    fn infer(&mut self, _: u64, _: Range<u64>, _: u64) -> Result<Rule, WalkEnd> {
        Err(WalkEnd::NO_TABLE)
    }
}
