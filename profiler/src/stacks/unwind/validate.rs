//! A second look at a walk that found no root, with the code at hand.

use std::sync::Arc;

use profiler_common::{address::ElfAddress, rule::Kind, walk::WalkEnd};

use super::{Unwinder, arch};
use crate::stacks::{
    binary::Binary,
    process::{AddressSpace, Backing},
};

type Place<'a> = (&'a Arc<Binary>, u64);

/// The code that ends with the byte at this place.
fn code_up_to((binary, address): Place<'_>, length: usize) -> Option<&[u8]> {
    let start = address.checked_sub(length as u64 - 1)?;
    binary.bytes_at(ElfAddress(start))?.get(..length)
}

/// Parent and child share a few instructions after `clone`, and the rule there is the parent's.
fn follows_clone(place: Place) -> bool {
    let code = code_up_to(place, 20).unwrap_or_default();
    let is_there = |call: &&[u8]| memchr::memmem::find(code, call).is_some();
    arch::CLONES.iter().any(is_there)
}

impl Unwinder {
    /// Drops the outermost frames that no call precedes, such as a function pointer, or the start
    /// that `makecontext` makes up. Returns how the walk really ends.
    pub fn trim_false_callers<T>(
        &mut self,
        space: &AddressSpace<T>,
        time: u64,
        frames: &mut Vec<u64>,
        mut end: WalkEnd,
    ) -> WalkEnd {
        if !end.may_have_strayed() {
            return end;
        }
        let place = |address: u64| match &space.find(address, time)?.backing {
            Backing::File { binary, bias } => Some((binary, address.wrapping_sub(*bias))),
            _ => None,
        };
        let mut is_signal =
            |(binary, address): Place| self.rule(binary, ElfAddress(address)).kind == Kind::SIGNAL;
        while let [.., callee, last] = frames[..]
            && let Some(code) = place(last).and_then(|place| code_up_to(place, arch::LONGEST_CALL))
            && !arch::ends_in_call(code)
            // No call leads to a signal's frame, or from the one that it interrupted.
            && ![callee, last].into_iter().flat_map(place).any(&mut is_signal)
        {
            frames.pop();
            end = WalkEnd::BAD_FRAME;
        }
        match frames[..] {
            [leaf] if place(leaf).is_some_and(follows_clone) => WalkEnd::ROOT,
            _ => end,
        }
    }
}
