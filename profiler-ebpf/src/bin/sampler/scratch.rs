//! Each CPU's working memory, since a program's own stack holds only 512 bytes.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use profiler_common::{
    records::{Handover, MAX_KERNEL_FRAMES, Sample, Tag},
    rule::Rule,
    script::mix,
    waking::Waking,
    walk::{Cursor, MAX_USER_FRAMES},
};
use profiler_ebpf::verifier::opaque;

use crate::{jit::JitScratch, tables::Search, window::Window};

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(Slot::COUNT, 0);

#[map]
static CACHES: PerCpuArray<Cache> = PerCpuArray::with_max_entries(Slot::COUNT, 0);

/// Programs that can interrupt one another have their own working memory.
#[derive(Clone, Copy)]
pub enum Slot {
    Event,
    Switch,
    /// The program that lists sleeping threads, which uses no working memory.
    Sleeper,
}

impl Slot {
    pub const COUNT: u32 = 2;
    pub const SOURCES: u32 = 3;
}

pub const MAX_FRAMES: usize = MAX_KERNEL_FRAMES + MAX_USER_FRAMES;

#[repr(C)]
pub struct Scratch {
    /// Tracepoint hits since the last sample.
    pub skipped: u64,
    /// When the program began, if it is being timed.
    pub began: u64,
    /// A runtime's program is going back to the plain one.
    pub is_called_back: u64,
    /// The slot's `Script` belongs to this sample.
    pub has_script: u64,
    pub stack_pointers: StackPointers,
    /// A hash of the user frames.
    pub hash: u64,
    /// Its cursor is the walk's.
    pub handover: Handover,
    pub copying: Copying,
    pub search: Search,
    pub jit: JitScratch,
    pub window: Window,
    pub waking: Waking,
    /// These two are sent as one record.
    pub sample: Sample,
    pub frames: [u64; MAX_FRAMES],
}

/// A record, which is sent only with script frames.
#[repr(C)]
pub struct StackPointers {
    pub tag: Tag,
    low_halves: [u32; MAX_USER_FRAMES],
}

impl Scratch {
    #[inline(always)]
    pub fn get(slot: Slot) -> Option<&'static mut Self> {
        // SAFETY: on this CPU only the running program uses its slot.
        SCRATCH
            .get_ptr_mut(slot as u32)
            .map(|pointer| unsafe { &mut *pointer })
    }

    /// Goes back to the leaf.
    #[inline(always)]
    pub fn restart(&mut self) {
        self.sample.user_frames = 0;
        let leaf = self.handover.registers.cursor();
        // Side by side, plain zeros become a call to `memset`, which is a loop over bytes here.
        let zero = opaque(0);
        self.handover.cursor = Cursor {
            returning: zero,
            base_at: zero,
            marks: zero,
            goroutine: zero,
            system_sp: zero,
            ..leaf
        };
    }

    #[inline(always)]
    pub fn push_frame(&mut self, address: u64, sp: u64) {
        let index = self.sample.user_frames as usize % MAX_USER_FRAMES;
        self.frames[index] = address;
        self.stack_pointers.low_halves[index] = sp as u32;
        self.sample.user_frames += 1;
        self.hash = mix(self.hash, address);
    }
}

/// How far a handover has got in copying the stack.
#[repr(C)]
pub struct Copying {
    pub next: u64,
    pub top: u64,
    pub pages_left: u64,
    pub tries_left: u64,
}

pub const CACHE_BITS: u32 = 10;

/// The rules of addresses that this CPU has met lately.
pub struct Cache(pub [Cached; 1 << CACHE_BITS]);

#[repr(C)]
pub struct Cached {
    pub address: u64,
    pub generation: u64,
    pub rule: Rule,
}

impl Cache {
    #[inline(always)]
    pub fn get(slot: Slot) -> Option<&'static mut Self> {
        // SAFETY: on this CPU only the running program uses its slot.
        CACHES
            .get_ptr_mut(slot as u32)
            .map(|pointer| unsafe { &mut *pointer })
    }
}
