//! Fixing each user frame to the code that was mapped at the sample's time, and cutting the stack
//! where what follows cannot be trusted.

use std::sync::Arc;

use profiler_common::{
    address::ElfAddress,
    jit::{JitFrame, is_identity},
    rule::Kind,
    walk::WalkEnd,
};

use super::{
    ProcessState, RawSample,
    aggregator::{Aggregator, FrameIndex, FrameKey, text},
    jit_frames::JitNamer,
};
use crate::stacks::{
    process::{AddressSpace, Backing, Mapping},
    runtime::missing_frame_pointer_flag,
    symbols::{CodeAddress, PerfMap},
    unwind::{SKIPPED_CALLERS, Unwinder},
};

pub struct FrameResolver<'a> {
    pub aggregator: &'a mut Aggregator,
    pub unwinder: &'a mut Unwinder,
    pub jit: Option<JitNamer<'a>>,
    /// The process has a runtime that cannot be read yet.
    pub is_starting: bool,
    pub raw: RawSample<'a>,
    /// Leaf first.
    pub stack: &'a mut Vec<FrameIndex>,
}

fn is_stepped_on_trust(space: &AddressSpace<ProcessState>, mapping: &Mapping) -> bool {
    mapping.backing == Backing::Jit && ![Kind::SP, Kind::FP].contains(&space.jit_rule(mapping).kind)
}

impl FrameResolver<'_> {
    /// Adds `addresses` to the stack. Returns how it ends, given how its walk did.
    pub fn resolve_frames(
        &mut self,
        space: &mut AddressSpace<ProcessState>,
        addresses: &[u64],
        end: WalkEnd,
    ) -> WalkEnd {
        let mut perf_map = space.extra.perf_map.take();
        let result = self.resolve_with(space, addresses, &mut perf_map);
        space.extra.perf_map = perf_map;
        let is_in_jit = addresses.last().is_some_and(|&word| is_identity(word));
        match result {
            Err(early) => early,
            Ok(()) if is_in_jit && end.may_have_strayed() && end != WalkEnd::NOT_COPIED => {
                WalkEnd::JIT_FRAME
            }
            Ok(()) => end,
        }
    }

    /// Whether the runtime's step takes the frames at this address of generated code.
    fn is_runtimes(
        &self,
        space: &AddressSpace<ProcessState>,
        code: &Mapping,
        address: u64,
    ) -> bool {
        let jit = self.jit.as_ref().map(|namer| &namer.jit);
        jit.is_some_and(|jit| jit.covers(address) || jit.takes(&space.jit_rule(code)))
    }

    fn resolve_with(
        &mut self,
        space: &AddressSpace<ProcessState>,
        addresses: &[u64],
        perf_map: &mut Option<Arc<PerfMap>>,
    ) -> Result<(), WalkEnd> {
        let (sample, pid) = (self.raw.sample, self.raw.sample.space.pid);
        let not_code = if sample.end == WalkEnd::THIRTY_TWO_BIT {
            sample.end
        } else {
            WalkEnd::NOT_CODE
        };
        let is_handover_stale = self
            .jit
            .as_mut()
            .is_some_and(|namer| namer.jit.may_have_reused_since(sample.tag.time));
        let mut callee: Option<&Mapping> = None;
        for (index, &address) in addresses.iter().enumerate() {
            if is_identity(address) {
                continue;
            }
            if address == SKIPPED_CALLERS && index > 0 {
                self.stack.push(FrameIndex::UNKNOWN);
                callee = None;
                continue;
            }
            let (identified, mut is_step_right) = (JitFrame::read(&addresses[index..]), true);
            if let Some(frame) = identified {
                // With no runtime here, the kernel walked with another process's layout.
                let jit = self.jit.as_mut().ok_or(WalkEnd::JIT_FRAME)?;
                if is_handover_stale && index >= self.raw.user_frames.len() {
                    self.stack.push(FrameIndex::UNKNOWN);
                    return Err(WalkEnd::JIT_FRAME);
                }
                let is_in_file = || {
                    let mapping = space.find(address, sample.tag.time);
                    mapping.is_some_and(|mapping| matches!(mapping.backing, Backing::File { .. }))
                };
                let outcome = jit.outcome(&frame, is_in_file, self.aggregator);
                is_step_right = outcome.is_step_right;
                if !outcome.is_native {
                    self.stack.extend(outcome.index);
                    is_step_right.then_some(()).ok_or(WalkEnd::JIT_FRAME)?;
                    callee = None;
                    continue;
                }
            }
            let same = callee.filter(|callee| callee.range.contains(&address));
            let mapping = same
                .or_else(|| space.find(address, sample.tag.time))
                .ok_or(not_code)?;
            match &mapping.backing {
                Backing::File { binary, bias } => {
                    let address = ElfAddress(address.wrapping_sub(*bias));
                    if callee.is_some_and(|callee| is_stepped_on_trust(space, callee))
                        && self.unwinder.calls_framed_function(binary, address)
                    {
                        return Err(WalkEnd::NO_FRAME_POINTER);
                    }
                    let key = FrameKey::File {
                        binary: binary.id(),
                        address,
                    };
                    self.stack
                        .push(self.aggregator.intern(key, || CodeAddress::File {
                            binary: Arc::clone(binary),
                            address,
                        }));
                }
                // The runtime's step would have taken this frame, had the kernel known of it.
                Backing::Jit
                    if self.is_starting
                        || (identified.is_none() && self.is_runtimes(space, mapping, address)) =>
                {
                    self.stack.push(FrameIndex::UNKNOWN);
                    return Err(WalkEnd::JIT_FRAME);
                }
                Backing::Jit | Backing::Trampolines => {
                    let map = perf_map.get_or_insert_with(|| {
                        let map = PerfMap::new(pid, &text(&sample.process_name));
                        if let Some(flag) = missing_frame_pointer_flag(pid, space.mappings()) {
                            map.lacks_flag(flag);
                        }
                        map
                    });
                    let key = FrameKey::Jit {
                        map: Arc::as_ptr(map).addr(),
                        epoch: map.epoch(),
                        address,
                    };
                    self.stack
                        .push(self.aggregator.intern(key, || CodeAddress::Jit {
                            map: Arc::clone(map),
                            address,
                        }));
                    if map.missing_flag().is_some() {
                        return Err(WalkEnd::NO_FRAME_POINTER);
                    }
                }
                Backing::Unknown => self.stack.push(FrameIndex::UNKNOWN),
            }
            is_step_right.then_some(()).ok_or(WalkEnd::JIT_FRAME)?;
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
