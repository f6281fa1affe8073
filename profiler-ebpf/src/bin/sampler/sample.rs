//! Taking one sample of the running task, and sending it.

use core::{mem::offset_of, ptr};

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_task_btf, bpf_get_stack, bpf_ktime_get_ns, bpf_task_pt_regs},
};
use aya_log_ebpf::debug;
use profiler_common::{
    arch::native::Registers,
    config::counter,
    records::{MAX_KERNEL_FRAMES, Sample, Tag},
    walk::{MAX_USER_FRAMES, WalkEnd},
};
use profiler_ebpf::{filter::Target, setting, task::read_into, verifier::opaque};

use crate::{
    handover::hand_over,
    jit::Jit,
    maps::{SAMPLING, count},
    ring::{cpu, send},
    scratch::{MAX_FRAMES, Scratch, Slot},
    script::Script,
    walk::walk,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interrupted {
    /// The caller has put the registers in the scratch.
    User,
    /// Kernel code, which may hold any lock.
    Kernel,
    /// A context switch, which holds the run queue's lock.
    Scheduler,
}

impl Interrupted {
    /// Some kernels take a lock to copy user memory, which hangs them if the interrupted code holds
    /// that lock, or one that its holder waits for. Every walker must ask before it reads.
    #[inline(always)]
    pub fn may_read_user_memory(self) -> bool {
        self == Self::User || setting!(SAMPLING, user_read_hangs) == 0
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Fills in the sample as far as its user frames.
#[inline(always)]
pub fn begin<const WALK: bool, J: Jit>(
    slot: Slot,
    scratch: &mut Scratch,
    target: Target,
    interrupted: Interrupted,
) {
    describe(&mut scratch.sample, slot, target);
    scratch.hash = 0;
    scratch.sample.end = user_half::<WALK, J>(slot, scratch, target, interrupted);
}

/// Adds the kernel frames and sends the sample. Returns whether there was room.
#[inline(always)]
pub fn complete(
    context: &impl EbpfContext,
    slot: Slot,
    scratch: &mut Scratch,
    interrupted: Interrupted,
) -> bool {
    if let Some(script) = Script::of_sample(slot, scratch) {
        script.send(scratch);
    }
    let user_frames = opaque(scratch.sample.user_frames.into()) as usize;
    if interrupted != Interrupted::User
        && setting!(SAMPLING, kernel_stacks) != 0
        && user_frames <= MAX_USER_FRAMES
    {
        let (frames, size) = (scratch.frames.as_mut_ptr(), 8 * MAX_KERNEL_FRAMES as u32);
        // SAFETY: the frames have that much room left.
        let size =
            unsafe { bpf_get_stack(context.as_ptr(), frames.add(user_frames).cast(), size, 0) };
        scratch.sample.kernel_frames = (size.max(0) / 8) as u32;
    }
    let sent = send_sample(scratch);
    if !sent {
        debug!(
            context,
            "no room in the ring for a sample of {}", scratch.sample.space.pid
        );
    }
    sent
}

#[inline(always)]
pub fn describe<const TYPED: bool>(
    sample: &mut Sample,
    slot: Slot,
    Target { task, leader, pid }: Target<TYPED>,
) {
    sample.tag = Tag {
        kind: Tag::SAMPLE,
        source: cpu() * Slot::SOURCES + slot as u32,
        time: now(),
    };
    sample.space = leader.space_key(pid, task);
    sample.lineage = task.lineage();
    sample.tid = task.id();
    sample.process_name = leader.name();
    sample.thread_name = task.name();
    sample.code_pages = task.code_pages();
    sample.as_of = 0;
    sample.kernel_frames = 0;
    sample.user_frames = 0;
}

/// How the stack ends, if its registers show that there is none to walk.
#[inline(always)]
pub fn without_walking(registers: &Registers) -> Option<WalkEnd> {
    // The kernel's workers inside a process have blank registers.
    let is_blank = registers.cursor().sp == 0 && registers.cursor().pc == 0;
    if is_blank || registers.is_new_thread() {
        Some(WalkEnd::NO_USER_HALF)
    } else {
        registers.is_32_bit().then_some(WalkEnd::THIRTY_TWO_BIT)
    }
}

#[inline(always)]
fn user_half<const WALK: bool, J: Jit>(
    slot: Slot,
    scratch: &mut Scratch,
    target: Target,
    interrupted: Interrupted,
) -> WalkEnd {
    let task = target.task.untyped();
    if setting!(SAMPLING, user_stacks) == 0
        || (interrupted != Interrupted::User && !task.has_user_half())
    {
        return WalkEnd::NO_USER_HALF;
    }
    if interrupted != Interrupted::User {
        // SAFETY: the running task is a valid argument.
        let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
        read_into(&mut scratch.handover.registers, registers as u64);
    }
    scratch.restart();
    let mut end = match without_walking(&scratch.handover.registers) {
        // A new thread that has just reached user mode has a leaf, and nothing on its stack yet.
        Some(WalkEnd::NO_USER_HALF) if interrupted == Interrupted::User => WalkEnd::NO_RULE,
        Some(WalkEnd::NO_USER_HALF) => return WalkEnd::NO_USER_HALF,
        Some(end) => end,
        None if !interrupted.may_read_user_memory() => WalkEnd::UNSAFE_KERNEL,
        None if WALK => match J::of(target) {
            Some(jit) => walk(slot, scratch, jit),
            None => WalkEnd::NO_TABLE,
        },
        None => WalkEnd::NO_TABLE,
    };
    if end.needs_user_space() {
        end = hand_over::<WALK>(scratch, end);
    }
    if !end.needs_user_space() && scratch.sample.user_frames == 0 {
        scratch.push_frame(scratch.handover.cursor.pc, scratch.handover.cursor.sp);
    }
    end
}

#[inline(always)]
fn send_sample(scratch: &Scratch) -> bool {
    let frames = u64::from(scratch.sample.kernel_frames) + u64::from(scratch.sample.user_frames);
    let size = opaque(size_of::<Sample>() as u64 + 8 * frames);
    let fits = size <= (size_of::<Sample>() + 8 * MAX_FRAMES) as u64;
    let record = ptr::from_ref(scratch).wrapping_byte_add(offset_of!(Scratch, sample));
    // SAFETY: the frames follow the sample, and `size` ends within them.
    let sent =
        fits && unsafe { send(record.cast(), size, scratch.sample.end == WalkEnd::NO_TABLE) };
    if !sent {
        count(counter::RING_FULL, 1);
    }
    sent
}
