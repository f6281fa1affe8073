//! Fixing each user frame to the code that was mapped at the sample's time, and cutting the stack
//! where what follows cannot be trusted.

use std::sync::Arc;

use profiler_common::{address::ElfAddress, walk::End};

use super::{
    pipeline::Notes,
    tally::{Spot, Tally, text},
};
use crate::{
    kernel::Taken,
    process::{Backing, Mapping, Space},
    symbols::PerfMap,
    unwind::{Unwinder, may_keep_frame_pointers},
};

/// What generates a process's code. It is looked into when a sample first meets some.
pub struct Runtime {
    perf_map: Arc<PerfMap>,
    may_keep_frame_pointers: bool,
}

pub struct Placing<'a> {
    pub tally: &'a mut Tally,
    pub unwinder: &'a mut Unwinder,
    pub taken: Taken<'a>,
    /// Leaf first.
    pub stack: &'a mut Vec<Spot>,
}

impl Placing<'_> {
    /// Adds `addresses` to the stack. The error is why it stopped early.
    pub fn add(&mut self, space: &mut Space<Notes>, addresses: &[u64]) -> Result<(), End> {
        let mut runtime = space.extra.runtime.take();
        let result = self.add_with(space, addresses, &mut runtime);
        space.extra.runtime = runtime;
        result
    }

    fn add_with(
        &mut self,
        space: &Space<Notes>,
        addresses: &[u64],
        runtime: &mut Option<Runtime>,
    ) -> Result<(), End> {
        let (sample, pid) = (self.taken.sample, self.taken.sample.space.pid);
        let not_code = if sample.end == End::THIRTY_TWO_BIT {
            sample.end
        } else {
            End::NOT_CODE
        };
        let mut callee: Option<&Mapping> = None;
        for (index, &address) in addresses.iter().enumerate() {
            let same = callee.filter(|it| it.range.contains(&address));
            let mapping = same
                .or_else(|| space.find(address, sample.tag.time))
                .ok_or(not_code)?;
            match &mapping.backing {
                Backing::File { binary, bias } => {
                    let address = address.wrapping_sub(*bias);
                    if callee.is_some_and(|it| matches!(it.backing, Backing::Generated))
                        && self
                            .unwinder
                            .calls_framed_function(binary, ElfAddress(address))
                    {
                        return Err(End::NO_FRAME_POINTER);
                    }
                    self.stack.push(self.tally.file_spot(binary, address));
                }
                Backing::Generated | Backing::Trampolines => {
                    let runtime = runtime.get_or_insert_with(|| Runtime {
                        perf_map: PerfMap::new(pid, &text(&sample.process_name)),
                        may_keep_frame_pointers: may_keep_frame_pointers(pid, space),
                    });
                    self.stack
                        .push(self.tally.generated_spot(&runtime.perf_map, address));
                    if !runtime.may_keep_frame_pointers {
                        return Err(End::NO_FRAME_POINTER);
                    }
                }
                Backing::Unknown => self.stack.push(Spot::UNKNOWN),
            }
            // The kernel's regions were older than this code, so it took the rule of what was
            // there before. The frame itself is right, and nothing beyond it can be trusted.
            if index < self.taken.user_frames.len()
                && (1..mapping.since).contains(&sample.as_of)
                && (mapping.replaces || mapping.backing != Backing::Generated)
            {
                return Err(End::CODE_REPLACED);
            }
            callee = Some(mapping);
        }
        Ok(())
    }
}
