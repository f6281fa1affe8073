//! Taking one sample of the running task, and sending it.

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_task_btf, bpf_get_stack, bpf_ktime_get_ns, bpf_task_pt_regs},
};
use aya_log_ebpf::debug;
use profiler_common::{
    config::lost,
    records::{MAX_KERNEL_FRAMES, Sample, Tag},
    walk::End,
};
use profiler_ebpf::{
    filter::Target,
    setting,
    task::{Task, read_into},
    verifier::opaque,
};

use crate::{
    handover::hand_over,
    maps::{MAX_FRAMES, SAMPLING, Scratch, Slot, count_lost},
    ring::{cpu, send},
    walk::walk,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interrupted {
    User,
    Kernel,
}

/// The caller has set the sample's period. Returns whether the sample was sent.
#[inline(always)]
pub fn take<const WALK: bool>(
    context: &impl EbpfContext,
    slot: Slot,
    scratch: &mut Scratch,
    target: Target,
    interrupted: Interrupted,
) -> bool {
    describe(&mut scratch.sample, slot, target);
    if interrupted != Interrupted::User && setting!(SAMPLING, kernel_stacks) != 0 {
        let (frames, size) = (scratch.frames.as_mut_ptr(), 8 * MAX_KERNEL_FRAMES as u32);
        // SAFETY: the frames have that much room.
        let size = unsafe { bpf_get_stack(context.as_ptr(), frames.cast(), size, 0) };
        scratch.sample.kernel_frames = (size.max(0) / 8) as u32;
    }
    scratch.sample.end = user_half::<WALK>(slot, scratch, target.task, interrupted);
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
fn describe(sample: &mut Sample, slot: Slot, Target { task, leader, pid }: Target) {
    sample.tag = Tag {
        kind: Tag::SAMPLE,
        source: cpu() * Slot::COUNT + slot as u32,
        // SAFETY: no arguments.
        time: unsafe { bpf_ktime_get_ns() },
    };
    sample.space = leader.space_key(pid, task);
    sample.tid = task.id();
    leader.name_into(&mut sample.process_name);
    task.name_into(&mut sample.thread_name);
    sample.as_of = 0;
    sample.kernel_frames = 0;
    sample.user_frames = 0;
}

#[inline(always)]
fn user_half<const WALK: bool>(
    slot: Slot,
    scratch: &mut Scratch,
    task: Task,
    interrupted: Interrupted,
) -> End {
    if setting!(SAMPLING, user_stacks) == 0
        || (interrupted != Interrupted::User && !task.has_user_half())
    {
        return End::NO_USER_HALF;
    }
    // SAFETY: the running task is a valid argument.
    let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
    read_into(&mut scratch.handover.registers, registers as u64);
    scratch.handover.cursor = scratch.handover.registers.cursor();
    // The kernel's workers inside a process have blank registers.
    let is_blank = scratch.handover.cursor.sp == 0 && scratch.handover.cursor.pc == 0;
    if is_blank || scratch.handover.registers.is_new_thread() {
        return End::NO_USER_HALF;
    }
    let mut end = if scratch.handover.registers.is_32_bit() {
        End::THIRTY_TWO_BIT
    } else if interrupted == Interrupted::Kernel && setting!(SAMPLING, user_read_hangs) != 0 {
        End::UNSAFE_KERNEL
    } else if WALK {
        walk(slot, scratch)
    } else {
        End::NO_TABLE
    };
    if end.needs_user_space() {
        end = hand_over::<WALK>(scratch, end);
    }
    if !end.needs_user_space() && scratch.sample.user_frames == 0 {
        scratch.push_frame(scratch.handover.cursor.pc);
    }
    end
}

impl Scratch {
    #[inline(always)]
    pub fn push_frame(&mut self, address: u64) {
        let index = opaque(self.frame_count()) as usize;
        if let Some(frame) = self.frames.get_mut(index) {
            *frame = address;
            self.sample.user_frames += 1;
        }
    }

    #[inline(always)]
    fn frame_count(&self) -> u64 {
        u64::from(self.sample.kernel_frames) + u64::from(self.sample.user_frames)
    }
}

#[inline(never)]
fn send_sample(scratch: &Scratch) -> bool {
    let size = opaque(size_of::<Sample>() as u64 + 8 * scratch.frame_count());
    let fits = size <= (size_of::<Sample>() + 8 * MAX_FRAMES) as u64;
    let record =
        core::ptr::from_ref(scratch).wrapping_byte_add(core::mem::offset_of!(Scratch, sample));
    // SAFETY: the frames follow the sample, and `size` ends within them.
    let sent = fits && unsafe { send(record.cast(), size) };
    if !sent {
        count_lost(lost::RING_FULL);
    }
    sent
}
