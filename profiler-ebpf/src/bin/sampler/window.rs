//! Reading the target's memory.

use core::{ffi::c_void, ptr};

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::{
    arch::native::Registers,
    records::{Handover, PAGE},
    walk::{Memory, WalkEnd},
};
use profiler_ebpf::verifier::opaque;

/// The piece of the stack that was read last. One read serves many frames.
#[repr(C)]
pub struct Window {
    start: u64,
    len: u64,
    words: [u64; PAGE / 8],
}

impl Window {
    /// Reads to the end of the address's page, since the next may be unreadable.
    #[inline(never)]
    pub fn fill(&mut self, address: u64) {
        let address = address & !7;
        let len = opaque(PAGE as u64 - address % PAGE as u64);
        let into = self.words.as_mut_ptr().cast();
        // SAFETY: the helper checks the source, and the words have room.
        let read = len <= PAGE as u64
            && unsafe { bpf_probe_read_user(into, len as u32, address as *const c_void) } == 0;
        (self.start, self.len) = (address, if read { len } else { 0 });
    }
}

/// The window as it stands, for steps that must not call a helper.
pub struct AlreadyRead<'a>(pub &'a Window);

impl Memory for AlreadyRead<'_> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        let offset = address.wrapping_sub(self.0.start);
        if offset >= self.0.len || !offset.is_multiple_of(8) {
            return Err(WalkEnd::UNREADABLE);
        }
        Ok(self.0.words[(offset / 8) as usize % self.0.words.len()])
    }

    #[inline(always)]
    fn code(&mut self, _: u64) -> u64 {
        0
    }
}

/// All that a step may read of the running thread.
pub struct Live<'a> {
    pub window: &'a mut Window,
    pub registers: &'a Registers,
}

impl Memory for Live<'_> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        if address.wrapping_sub(self.window.start) >= self.window.len {
            self.window.fill(address);
        }
        AlreadyRead(self.window).word(address)
    }

    #[inline(always)]
    fn distant_word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        read_user(address).ok_or(WalkEnd::UNREADABLE)
    }

    #[inline(always)]
    fn register(&mut self, word: usize) -> Result<u64, WalkEnd> {
        let word = self.registers.0.get(opaque(word as u64) as usize);
        word.copied().ok_or(WalkEnd::NO_RULE)
    }

    #[inline(always)]
    fn code(&mut self, address: u64) -> u64 {
        read_user(address).unwrap_or(0)
    }
}

#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    // SAFETY: the helper checks the address.
    unsafe { aya_ebpf::helpers::bpf_probe_read_user(address as *const u64) }.ok()
}

/// Each part has its own read, since the next page may be unreadable.
#[inline(never)]
pub fn read_leaf_code(handover: &mut Handover) {
    let (pc, code) = (handover.registers.cursor().pc, &mut handover.code);
    read_or_zero(pc.wrapping_sub(16), &mut code.before);
    read_or_zero(pc, &mut code.at);
    read_or_zero(pc.wrapping_add(8), &mut code.after);
}

#[inline(always)]
fn read_or_zero<T>(address: u64, into: &mut T) {
    let (into, len) = (ptr::from_mut(into).cast(), size_of::<T>() as u32);
    // SAFETY: the helper checks the source, and callers pass only words.
    unsafe { bpf_probe_read_user(into, len, address as *const c_void) };
}
