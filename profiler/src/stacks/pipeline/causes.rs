//! Why threads waited: for which lock, and for whom. Both become frames once names are known.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{
    aggregator::{Stacks, text},
    locks::LockTotals,
};
use crate::profile::{Kind, LocationId, Profile, Stack, StackId, Summary, waiting};

/// The functions through which the kernel enters an interrupt, on either architecture.
const INTERRUPT_ENTRIES: [&str; 10] = [
    "sysvec_",
    "asm_sysvec_",
    "fred_sysvec_",
    "common_interrupt",
    "asm_common_interrupt",
    "xen_pv_evtchn_do_upcall",
    "el0_interrupt",
    "el1_interrupt",
    "el0t_64_irq",
    "el1h_64_irq",
];

/// A waker, or the holder of a lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Culprit {
    pub stack: u32,
    pub thread_name: [u64; 2],
    /// It has user frames, which were not taken.
    pub lacks_user_half: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cause {
    /// Its place in `Causes::locks`.
    pub lock: Option<u32>,
    pub culprit: Option<Culprit>,
}

/// The causes that one interval has met.
#[derive(Default)]
pub struct Causes {
    all: IndexSet<Cause, FxBuildHasher>,
    pub locks: LockTotals,
}

impl Causes {
    /// A number for `RawStack::cause`, which is never 0.
    pub fn intern(&mut self, cause: Cause) -> u32 {
        self.all.insert_full(cause).0 as u32 + 1
    }

    /// Adds its cause to each stack that has one. `named` has the profile's stack for each of `raw`.
    pub fn join(
        &self,
        raw: &Stacks,
        named: &mut [StackId],
        profile: &mut Profile,
        summary: &mut Summary,
    ) {
        let locks = self.locks.finish(summary);
        for (number, stack) in raw.iter().enumerate() {
            let index = (stack.cause as usize).checked_sub(1);
            let Some(cause) = index.and_then(|index| self.all.get_index(index)) else {
                continue;
            };
            let mut frames = Vec::new();
            frames.extend(cause.lock.map(|lock| profile.marker(&locks[lock as usize])));
            let Stack {
                locations,
                truncated,
                state,
            } = profile.stack_of(named[number]);
            frames.extend(locations);
            match (cause.culprit, cause.lock) {
                (Some(culprit), lock) => {
                    let stack = named[culprit.stack as usize];
                    add_culprit(&mut frames, &culprit, stack, lock.is_some(), profile);
                }
                (None, Some(_)) => frames.push(profile.marker(waiting::NO_HOLDER)),
                (None, None) => frames.push(profile.marker(waiting::NO_WAKER)),
            }
            named[number] = profile.insert_stack(Stack {
                locations: &frames,
                truncated,
                state,
            });
        }
    }
}

fn add_culprit(
    frames: &mut Vec<LocationId>,
    culprit: &Culprit,
    stack: StackId,
    is_holder: bool,
    profile: &mut Profile,
) {
    let stack = profile.stack_of(stack);
    let (own, truncated) = (stack.locations.to_vec(), stack.truncated);
    let kernel_name = |&id: &LocationId| {
        let location = profile.location_of(id);
        (location.kind == Kind::Kernel).then(|| profile.name_of(location))
    };
    let is_entry = |name: &str| {
        INTERRUPT_ENTRIES
            .iter()
            .any(|entry| name.starts_with(entry))
    };
    let entry = own
        .iter()
        .rposition(|id| kernel_name(id).is_some_and(is_entry));
    let has_names = own
        .iter()
        .filter_map(kernel_name)
        .any(|name| name != "[kernel]");
    let name = text(&culprit.thread_name);
    let marker = match entry {
        _ if is_holder => waiting::held_by(&name),
        // What it interrupted had no part in it.
        Some(entry) => {
            frames.push(profile.marker(&waiting::woken_by("an interrupt")));
            return frames.extend(&own[entry..]);
        }
        None if has_names => waiting::woken_by(&name),
        None => waiting::woken_by(&format!("{name}, or an interrupt")),
    };
    frames.push(profile.marker(&marker));
    if truncated {
        frames.push(profile.marker("[callers missing]"));
    } else if culprit.lacks_user_half {
        frames.push(profile.marker("[user frames not taken]"));
    }
    frames.extend(own);
}
