//! Fixing each user frame to the code that was mapped at the sample's time, and cutting the stack
//! where what follows cannot be trusted.

use std::sync::Arc;

use profiler_common::{address::ElfAddress, walk::WalkEnd};

use super::{
    ProcessState, RawSample,
    aggregator::{Aggregator, FrameIndex, text},
};
use crate::stacks::{
    process::{AddressSpace, Backing, Mapping},
    symbols::PerfMap,
    unwind::{Unwinder, may_keep_frame_pointers},
};

/// What generates a process's code. It is looked into when a sample first meets some.
pub struct Runtime {
    perf_map: Arc<PerfMap>,
    may_keep_frame_pointers: bool,
}

pub struct FrameResolver<'a> {
    pub aggregator: &'a mut Aggregator,
    pub unwinder: &'a mut Unwinder,
    pub raw: RawSample<'a>,
    /// Leaf first.
    pub stack: &'a mut Vec<FrameIndex>,
}

impl FrameResolver<'_> {
    /// Adds `addresses` to the stack. The error is why it stopped early.
    pub fn resolve_frames(
        &mut self,
        space: &mut AddressSpace<ProcessState>,
        addresses: &[u64],
    ) -> Result<(), WalkEnd> {
        let mut runtime = space.extra.runtime.take();
        let result = self.resolve_with(space, addresses, &mut runtime);
        space.extra.runtime = runtime;
        result
    }

    fn resolve_with(
        &mut self,
        space: &AddressSpace<ProcessState>,
        addresses: &[u64],
        runtime: &mut Option<Runtime>,
    ) -> Result<(), WalkEnd> {
        let (sample, pid) = (self.raw.sample, self.raw.sample.space.pid);
        let not_code = if sample.end == WalkEnd::THIRTY_TWO_BIT {
            sample.end
        } else {
            WalkEnd::NOT_CODE
        };
        let mut callee: Option<&Mapping> = None;
        for (index, &address) in addresses.iter().enumerate() {
            let same = callee.filter(|callee| callee.range.contains(&address));
            let mapping = same
                .or_else(|| space.find(address, sample.tag.time))
                .ok_or(not_code)?;
            match &mapping.backing {
                Backing::File { binary, bias } => {
                    let address = address.wrapping_sub(*bias);
                    if callee.is_some_and(|callee| matches!(callee.backing, Backing::Jit))
                        && self
                            .unwinder
                            .calls_framed_function(binary, ElfAddress(address))
                    {
                        return Err(WalkEnd::NO_FRAME_POINTER);
                    }
                    self.stack.push(self.aggregator.file_frame(binary, address));
                }
                Backing::Jit | Backing::Trampolines => {
                    let runtime = runtime.get_or_insert_with(|| Runtime {
                        perf_map: PerfMap::new(pid, &text(&sample.process_name)),
                        may_keep_frame_pointers: may_keep_frame_pointers(pid, space),
                    });
                    self.stack
                        .push(self.aggregator.jit_frame(&runtime.perf_map, address));
                    if !runtime.may_keep_frame_pointers {
                        runtime.perf_map.lacks_flag("-XX:+PreserveFramePointer");
                        return Err(WalkEnd::NO_FRAME_POINTER);
                    }
                }
                Backing::Unknown => self.stack.push(FrameIndex::UNKNOWN),
            }
            // The kernel's regions were older than this code, so it took the rule of what was
            // there before. The frame itself is right, and nothing beyond it can be trusted.
            if index < self.raw.user_frames.len()
                && (1..mapping.since).contains(&sample.as_of)
                && (mapping.replaces || mapping.backing != Backing::Jit)
            {
                return Err(WalkEnd::CODE_REPLACED);
            }
            callee = Some(mapping);
        }
        Ok(())
    }
}
