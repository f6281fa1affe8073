//! Code that `mremap` has moved, which perf does not report.
//!
//! Code that lands on other code, or where other code once was, would take that code's name. Either
//! way some code has gone, and each sample says how much the process has. When that changes, or more
//! is mapped, which could hide the change, `/proc` is compared with what we know.

use std::mem;

use profiler_common::records::Sample;

use super::{AddressSpace, Backing, Mapping, Processes, Replaced, backing, copied};
use crate::sys::{clock, procfs};

/// Over time, comparisons come at most once in this many nanoseconds for each mapping, which keeps
/// their cost to a few thousandths of a CPU.
const PAUSE_PER_MAPPING: u64 = 500_000;
/// How far ahead of that they may get, so that an isolated change never waits.
const CREDIT: u64 = 1_000_000_000;

/// When an address space is to be compared with `/proc`.
#[derive(Default)]
pub struct Audit {
    pub is_due: bool,
    /// As the last sample had it.
    code_pages: u64,
    last_sample: u64,
    compared_at: u64,
    /// When the pauses for the comparisons so far would have ended.
    paid_until: u64,
}

impl<T: Default> Processes<T> {
    /// Corrects the sample's address space, if the sample suggests that code has moved.
    pub fn look_for_moved_code(&mut self, sample: &Sample) -> Replaced {
        let (pid, time) = (sample.space.pid, sample.tag.time);
        let space = self
            .by_pid
            .get_mut(&pid)
            .and_then(|process| process.spaces.last_mut());
        let Some(space) = space
            .filter(|space| space.since <= time && sample.code_pages != 0 && !space.is_dormant())
        else {
            return Replaced::Nothing;
        };
        let audit = &mut space.audit;
        audit.is_due |= audit.code_pages != sample.code_pages;
        audit.code_pages = sample.code_pages;
        // Samples come out of order, so ones between this and the last may yet follow.
        let doubtful_since = mem::replace(&mut audit.last_sample, time).min(time);
        if !audit.is_due || time < audit.compared_at || time + CREDIT < audit.paid_until {
            return Replaced::Nothing;
        }
        let all = procfs::all_mappings(pid);
        let now = clock::now();
        (audit.is_due, audit.compared_at) = (false, now);
        audit.paid_until = audit.paid_until.max(now) + PAUSE_PER_MAPPING * all.len() as u64;

        let mut replaced = Replaced::Nothing;
        for mapped in all.iter().filter(|mapped| !mapped.is_data) {
            let range = mapped.start..mapped.end;
            if mapped.inode == 0 && is_generated(space.overlapping(&range)) {
                continue;
            }
            let whole = backing::mapping(&mut self.binaries, pid, mapped, 0);
            let is_of_a_file = whole.backing.is_elf();
            for actual in copied::recognise(whole, mapped.tid, space.backings_near(&range)) {
                let known = space.overlapping(&actual.range);
                let differs =
                    known.is_empty() || known.iter().any(|known| known.backing != actual.backing);
                if !differs {
                    continue;
                }
                // Any other difference is a new mapping, whose record is on its way.
                let has_moved = match actual.backing {
                    Backing::File { .. } if is_of_a_file => was_elsewhere(space, &actual.backing),
                    Backing::File { .. } => actual.backing.is_elf(),
                    Backing::Jit => !known.is_empty(),
                    Backing::Trampolines | Backing::Unknown => false,
                };
                if has_moved {
                    // When it moved is not known, so samples until now have neither name.
                    space.map(
                        Mapping::new(actual.range.clone(), Backing::Unknown),
                        doubtful_since,
                    );
                    space.map(actual, now);
                    replaced = Replaced::CodeOf(pid);
                }
            }
        }
        replaced
    }
}

/// Generated code that took the place of other code may have become a copy of it since.
fn is_generated(known: &[Mapping]) -> bool {
    let is_plain = |mapping: &Mapping| match mapping.backing {
        Backing::Jit => !mapping.replaces,
        Backing::Trampolines => true,
        Backing::File { .. } | Backing::Unknown => false,
    };
    !known.is_empty() && known.iter().all(is_plain)
}

fn was_elsewhere<T>(space: &AddressSpace<T>, actual: &Backing) -> bool {
    space
        .backings_near(&(0..u64::MAX))
        .any(|known| match (known, actual) {
            (Backing::File { binary, .. }, Backing::File { binary: same, .. }) => {
                binary.id() == same.id() && known != actual
            }
            _ => false,
        })
}
