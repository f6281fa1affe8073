//! Running a script runtime's walker, and sending what it finds.

use core::{ffi::c_void, marker::PhantomData, mem::offset_of, ptr};

use aya_ebpf::{
    helpers::{bpf_get_current_task_btf, bpf_task_pt_regs, generated::bpf_probe_read_user},
    macros::map,
    maps::{Array, PerCpuArray},
};
use profiler_common::{
    records::Tag,
    script::{
        Attachment, DESCRIPTION_PERIOD_BITS, Description, Fields, Heap, MAX_PART,
        MAX_SCRIPT_FRAMES, MAX_STEPS, PARTS, ScriptEnd, ScriptFrame, ScriptFrames, ScriptStack,
        Thread, Walker, mix, salt, salted, view_mut,
    },
    walk::MAX_USER_FRAMES,
};
use profiler_ebpf::{
    filter::Target,
    setting,
    task::read_into,
    verifier::{Loop, opaque},
};

use crate::{
    maps::SAMPLING,
    ring::{cpu, send},
    runtime::attachment,
    sample::{now, without_walking},
    scratch::{Scratch, Slot},
    window::read_user,
};

/// Defines a runtime's three programs, whose names must end in its entry in `PROGRAMS`.
macro_rules! script_programs {
    ($walker:ty, $on_event:ident, $on_trace:ident, $on_switch:ident) => {
        #[perf_event]
        fn $on_event(context: PerfEventContext) -> u32 {
            script::walk::<$walker>(Slot::Event);
            runtime::call_back(&context, &runtime::EVENT_PROGRAMS, Slot::Event);
            0
        }

        #[tracepoint]
        fn $on_trace(context: TracePointContext) -> u32 {
            script::walk::<$walker>(Slot::Event);
            runtime::call_back(&context, &runtime::TRACE_PROGRAMS, Slot::Event);
            1
        }

        #[raw_tracepoint]
        fn $on_switch(context: RawTracePointContext) -> i32 {
            script::walk::<$walker>(Slot::Switch);
            runtime::call_back(&context, &runtime::SWITCH_PROGRAMS, Slot::Switch);
            0
        }
    };
}
pub(crate) use script_programs;

#[map]
static SCRIPTS: PerCpuArray<Script> = PerCpuArray::with_max_entries(Slot::COUNT, 0);

#[map]
static COPIES: PerCpuArray<Copies> = PerCpuArray::with_max_entries(Slot::COUNT, 0);

const BUCKET_BITS: u32 = 14;

/// The functions that have been described lately. One that is pushed out is described again.
#[map]
static DESCRIBED: Array<[u64; 4]> = Array::with_max_entries(1 << BUCKET_BITS, 0);

/// Each CPU's working memory for script frames.
#[repr(C)]
pub struct Script {
    /// A hash of the frames.
    pub hash: u64,
    salt: u64,
    time: u64,
    thread: Thread,
    walker: [u64; 256],
    pub list: ScriptFrames,
}

#[repr(C)]
struct Copies {
    /// How many of the bytes are filled. What follows this is one record.
    len: u32,
    description: Description,
    bytes: [u8; PARTS * MAX_PART],
}

impl Script {
    #[inline(always)]
    pub fn get(slot: Slot) -> Option<&'static mut Self> {
        // SAFETY: on this CPU only the running program uses its slot.
        SCRIPTS
            .get_ptr_mut(slot as u32)
            .map(|pointer| unsafe { &mut *pointer })
    }

    /// The frames of the sample that is being taken, if it has any.
    #[inline(always)]
    pub fn of_sample(slot: Slot, scratch: &Scratch) -> Option<&'static mut Self> {
        let has_script = setting!(SAMPLING, runtimes) != 0 && scratch.has_script != 0;
        has_script.then(|| Self::get(slot))?
    }

    /// Sends the frames, and the native frames' stack pointers, ahead of the scratch's sample.
    #[inline(never)]
    pub fn send(&mut self, scratch: &mut Scratch) {
        let tag = |kind| Tag {
            kind,
            ..scratch.sample.tag
        };
        self.list.stack.tag = tag(Tag::SCRIPT);
        scratch.stack_pointers.tag = tag(Tag::STACK_POINTERS);
        let frames = opaque(self.list.stack.len.into()) as usize;
        let pointers = opaque(scratch.sample.user_frames.into()) as usize;
        if frames <= MAX_SCRIPT_FRAMES && pointers <= MAX_USER_FRAMES {
            let size = size_of::<ScriptStack>() + frames * size_of::<ScriptFrame>();
            // SAFETY: each size ends within its record. A sample that comes without them is marked.
            unsafe {
                send(ptr::from_ref(&self.list).cast(), size as u64, false);
                let size = size_of::<Tag>() + 4 * pointers;
                let record = ptr::from_ref(&scratch.stack_pointers);
                send(record.cast(), size as u64, false);
            }
        }
    }
}

/// The running process's memory.
pub struct UserMemory;

impl Heap for UserMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, ScriptEnd> {
        read_user(address).ok_or(ScriptEnd::UNREADABLE)
    }

    #[inline(always)]
    fn read(&mut self, address: u64, len: u64, into: &mut Fields) -> Result<(), ScriptEnd> {
        let (len, into) = (opaque(len), ptr::from_mut(into).cast());
        // SAFETY: the helper checks the source, and the fields have room.
        let was_read = len <= Fields::SIZE
            && unsafe { bpf_probe_read_user(into, len as u32, address as *const c_void) } == 0;
        if was_read {
            Ok(())
        } else {
            Err(ScriptEnd::UNREADABLE)
        }
    }
}

/// Leaves the running thread's script frames in the slot's `Script`.
#[inline(never)]
pub fn walk<W: Walker>(slot: Slot) -> Option<()> {
    let script = Script::get(slot)?;
    script.hash = 0;
    script.list.stack.len = opaque(0) as u32;
    script.list.stack.end = ScriptEnd::NOT_WALKED;
    let target = Target::current()?;
    let attachment = attachment(target)?;
    let task = target.task.untyped();
    // SAFETY: the running task is a valid argument.
    let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
    read_into(&mut script.thread.registers, registers as u64);
    if !task.has_user_half() || without_walking(&script.thread.registers).is_some() {
        return None;
    }
    script.list.stack.attachment = attachment.id;
    script.thread.pointer = task.thread_pointer();
    script.salt = salt(&target.leader.space_key(target.pid, target.task));
    script.time = now();
    let walker: &mut W = view_mut(&mut script.walker);
    if let Err(end) = walker.begin(attachment.layout(), &script.thread, &mut UserMemory) {
        script.list.stack.end = end;
        return None;
    }
    script.list.stack.end = ScriptEnd::TOO_DEEP;
    Steps {
        script,
        attachment,
        // SAFETY: on this CPU only the running program uses its slot.
        copies: unsafe { &mut *COPIES.get_ptr_mut(slot as u32)? },
        walker: PhantomData::<W>,
    }
    .run(MAX_STEPS);
    Some(())
}

struct Steps<'a, W> {
    script: &'a mut Script,
    attachment: &'a Attachment,
    copies: &'a mut Copies,
    walker: PhantomData<W>,
}

impl<W: Walker> Steps<'_, W> {
    #[inline(always)]
    fn step(&mut self) -> Result<(), ScriptEnd> {
        let (script, layout) = (&mut *self.script, self.attachment.layout());
        let walker: &mut W = view_mut(&mut script.walker);
        let mut frame = walker.step(layout, &mut UserMemory)?;
        if frame.function != 0 {
            frame.function = salted(frame.function, script.salt);
        }
        script.list.push(frame)?;
        script.hash = mix(mix(script.hash, frame.function), frame.position);
        if frame.function == 0 {
            return Ok(());
        }

        // Each ring gets its own copy, so that no sample is read before its descriptions.
        let ring = u64::from(cpu_ring());
        let stamp = frame.function ^ ((script.time >> DESCRIPTION_PERIOD_BITS) << 8 | ring);
        if let Some(bucket) = DESCRIBED.get_ptr_mut((frame.function >> (64 - BUCKET_BITS)) as u32) {
            // SAFETY: the pointer is the map's. A race costs only a description too many.
            let bucket = unsafe { &mut *bucket };
            if !bucket.contains(&stamp) {
                let description = &mut self.copies.description;
                description.function = frame.function;
                description.tag.time = script.time;
                walker.describe(layout, &mut UserMemory, description);
                if self.copies.send() {
                    bucket[opaque(script.time >> 4) as usize % bucket.len()] = stamp;
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn cpu_ring() -> u32 {
    match setting!(SAMPLING, rings) {
        1 => 0,
        rings => cpu() & (rings - 1),
    }
}

impl<W: Walker> Loop for Steps<'_, W> {
    #[inline(always)]
    fn round(&mut self) -> bool {
        let stepped = self.step();
        if let Err(end) = stepped {
            self.script.list.stack.end = end;
        }
        stepped.is_ok()
    }
}

impl Copies {
    /// Copies the description's parts and sends them. Returns whether there was room.
    #[inline(never)]
    fn send(&mut self) -> bool {
        self.description.tag.kind = Tag::DESCRIPTION;
        // The total is kept in the map, where the verifier does not follow each way to reach it.
        self.len = 0;
        for index in 0..PARTS {
            self.copy(index);
        }
        let total = opaque(self.len.into());
        let size = size_of::<Description>() as u64 + total;
        let record = ptr::from_ref(self).wrapping_byte_add(offset_of!(Self, description));
        // SAFETY: the size ends within the bytes.
        total <= self.bytes.len() as u64 && unsafe { send(record.cast(), size, false) }
    }

    #[inline(always)]
    fn copy(&mut self, index: usize) {
        let part = self.description.parts[index];
        let len = opaque(part.len.min(MAX_PART as u64));
        // SAFETY: a field of a reference.
        let start = unsafe { ptr::read_volatile(&self.len) } as usize;
        self.description.copied[index] = 0;
        if start <= (PARTS - 1) * MAX_PART && len <= MAX_PART as u64 {
            let into = self.bytes.as_mut_ptr().wrapping_add(start).cast();
            // SAFETY: the helper checks the source, and the bytes have room.
            if unsafe { bpf_probe_read_user(into, len as u32, part.address as *const c_void) } == 0
            {
                self.description.copied[index] = len;
                self.len += len as u32;
            }
        }
    }
}
