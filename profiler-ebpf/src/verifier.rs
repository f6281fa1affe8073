//! Workarounds for the verifier, and instructions that Rust has no words for on this target.

use core::{arch::asm, ffi::c_void, ptr};

use aya_ebpf::helpers::bpf_loop;

/// The body of a loop. Its state belongs in a map: the verifier does not follow values there, so
/// it checks the body once, not once for every round.
pub trait Loop {
    /// Returns whether to go on.
    fn round(&mut self) -> bool;

    #[inline(always)]
    fn run(&mut self, most_rounds: u32)
    where
        Self: Sized,
    {
        extern "C" fn callback<L: Loop>(_index: u64, body: &mut L) -> u64 {
            // Older verifiers want to see the constants 0 and 1.
            if body.round() { opaque(0) } else { 1 }
        }
        let callback = callback::<Self> as *mut c_void;
        // SAFETY: the helper only passes `self` to the callback, during this call.
        unsafe { bpf_loop(most_rounds, callback, ptr::from_mut(self).cast(), 0) };
    }
}

/// Hides a value from the compiler, which would otherwise drop a bounds check that it can prove
/// and the verifier cannot.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: a move that changes nothing. With no instruction, the kernel refuses the line table.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// Adds to a word that other CPUs change too.
///
/// # Safety
/// `word` points into a map's value.
#[inline(always)]
pub unsafe fn atomic_add(word: *mut u64, amount: u64) {
    // SAFETY: the caller's promise.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) amount) };
}

/// Raises a word of this CPU's to `value`, and returns by how much it rose. With `can_exchange`,
/// that is right even if another program raises it while this one is preempted. Without, there is
/// no atomic instruction, which arm64 lacked until Linux 5.18.
///
/// # Safety
/// `word` points into a map's value.
#[inline(always)]
pub unsafe fn raise(word: *mut u64, value: u64, can_exchange: bool) -> u64 {
    // SAFETY: the caller's promise.
    let mut old = unsafe { word.read_volatile() };
    // The second try fails only if the program is preempted twice in a few instructions.
    for _ in 0..2 {
        if value <= old {
            break;
        }
        let mut found = old;
        // SAFETY: the caller's promise.
        unsafe {
            if can_exchange {
                asm!("r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) word, in(reg) value, inout("r0") found);
            } else {
                word.write_volatile(value);
            }
        }
        if found == old {
            return value - old;
        }
        old = found;
    }
    0
}

/// Reads a word that the compiler would read a byte at a time.
///
/// # Safety
/// `bytes` points to eight bytes of a map's value.
#[inline(always)]
pub unsafe fn load_unaligned(bytes: *const u8) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("{0} = *(u64 *)({1} + 0)", lateout(reg) word, in(reg) bytes, options(readonly, nostack));
    }
    word
}
