//! Claiming a CPU's working memory. Unlike the sampler's programs, a uprobe's can be preempted, and
//! another thread's may then run on the same CPU.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use profiler_ebpf::{
    task::Task,
    verifier::{atomic_add, opaque},
};

use crate::{allocator::Change, sample::now, scratch::Slot};

const SLOTS: [Slot; 2] = [Slot::Event, Slot::Switch];

#[map]
static CLAIMS: PerCpuArray<[Claim; SLOTS.len()]> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
pub struct Claim {
    /// How many programs hold it, or are trying to.
    takers: u64,
    /// The task that holds it, or zero.
    task: u64,
    pub began: u64,
    pub change: Change,
    pub slot: Slot,
}

#[inline(always)]
fn claims() -> Option<&'static mut [Claim; SLOTS.len()]> {
    // SAFETY: a program changes only the claim that it holds, and stays on its CPU.
    CLAIMS.get_ptr_mut(0).map(|claims| unsafe { &mut *claims })
}

impl Claim {
    /// The running task's.
    #[inline(always)]
    pub fn held() -> Option<&'static mut Self> {
        let task = Task::current().0;
        let claims = claims()?;
        claims
            .iter()
            .any(|claim| claim.task == task)
            .then_some(())?;
        // Found by arithmetic, so that the verifier checks what follows once for both.
        let index = is_zero(claims[1].task ^ task);
        claims.get_mut(opaque(index) as usize)
    }

    #[inline(always)]
    pub fn take(change: &Change) -> Option<()> {
        let [first, second] = claims()?;
        (first.try_to_take(SLOTS[0], change) || second.try_to_take(SLOTS[1], change)).then_some(())
    }

    /// Exchanging would be simpler, but arm64 lacked that until Linux 5.18.
    #[inline(always)]
    fn try_to_take(&mut self, slot: Slot, change: &Change) -> bool {
        let takers = &raw mut self.takers;
        // SAFETY: the pointer is the map's.
        unsafe {
            atomic_add(takers, 1);
            if takers.read_volatile() != 1 {
                atomic_add(takers, u64::MAX);
                return false;
            }
        }
        (self.task, self.began) = (Task::current().0, now());
        (self.change, self.slot) = (*change, slot);
        true
    }

    #[inline(always)]
    pub fn release(&mut self) {
        // SAFETY: the pointers are the map's.
        unsafe {
            (&raw mut self.task).write_volatile(0);
            atomic_add(&raw mut self.takers, u64::MAX);
        }
    }
}

/// 1 or 0, with no branch.
#[inline(always)]
fn is_zero(word: u64) -> u64 {
    !opaque(word | word.wrapping_neg()) >> 63
}
