//! The two ways in which perf records a user stack: a chain of frame pointers, and a copy.

use std::{io::Read, mem::offset_of, sync::Arc};

use bytemuck::Zeroable;
use profiler_common::{
    address::ElfAddress,
    arch::native::{LAYOUT, RED_ZONE, Registers},
    records::{Handover, LeafCode, PAGE},
    rule::{Kind, Rule},
    walk::WalkEnd,
};

use super::{HandedOver, Unwinder, arch};
use crate::stacks::{
    binary::Binary,
    process::{AddressSpace, Backing},
};

/// Stands among a stack's addresses for one or more callers that a chain has left out.
pub const SKIPPED_CALLERS: u64 = 1;

/// Where the frame pointer leads while a frame is at some instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// To the frame's caller.
    Caller,
    /// The same, on trust: the code has no unwind data.
    Unchecked,
    /// It is an outer function's, so the chain leaves that function out, and any in between.
    Outer,
    /// It may hold anything.
    Nowhere,
    Root,
}

fn link(binary: &Binary, rule: &Rule) -> Link {
    // Go and arm64 find their frames from the stack pointer, even where they keep a frame pointer.
    let saving_is_linking = arch::LINK.is_some() || binary.go().is_some();
    match rule.kind {
        Kind::ROOT => Link::Root,
        Kind::MISSING | Kind::FRAME_POINTER => Link::Unchecked,
        Kind::FP | Kind::AT_FP | Kind::STACK_SWITCH => Link::Caller,
        Kind::SIGNAL | Kind::PLT => Link::Outer,
        Kind::SP if rule.fp == 0 => Link::Outer,
        Kind::SP if saving_is_linking => Link::Caller,
        _ => Link::Nowhere,
    }
}

/// The file and the address in it, if it is a file whose instructions we know.
fn native_code<T>(space: &AddressSpace<T>, address: u64) -> Option<(&Arc<Binary>, ElfAddress)> {
    match &space.find(address, u64::MAX)?.backing {
        Backing::File { binary, bias } if binary.machine() == NATIVE => {
            Some((binary, ElfAddress(address.wrapping_sub(*bias))))
        }
        _ => None,
    }
}

const NATIVE: u16 = match cfg!(target_arch = "x86_64") {
    true => object::elf::EM_X86_64,
    false => object::elf::EM_AARCH64,
};

impl Unwinder {
    /// Checks a chain against the unwind data, and adds as much of it to `frames` as is true.
    pub fn follow_chain<T>(
        &mut self,
        space: &AddressSpace<T>,
        chain: &[u64],
        frames: &mut Vec<u64>,
    ) -> WalkEnd {
        let mut last = Link::Caller;
        for (index, &pc) in chain.iter().enumerate() {
            let mut address = pc.wrapping_sub(u64::from(index > 0));
            if space.find(address, u64::MAX).is_none() {
                return match index {
                    0 => WalkEnd::NOT_CODE,
                    _ => WalkEnd::NO_FRAME_POINTER,
                };
            }
            let mut next = Link::Unchecked;
            if let Some((binary, in_file)) = native_code(space, address) {
                let rule = self.rule(binary, in_file);
                let call = (in_file.0.checked_sub(arch::LONGEST_CALL as u64 - 1))
                    .and_then(|start| binary.bytes_at(ElfAddress(start)))
                    .and_then(|code| code.get(..arch::LONGEST_CALL));
                next = link(binary, &rule);
                if rule.kind == Kind::SIGNAL {
                    address = pc;
                } else if index > 0 && next != Link::Root && !call.is_none_or(arch::ends_in_call) {
                    break;
                }
            }
            if last == Link::Outer {
                // Among functions that keep none, the register may point at stale stack.
                if !matches!(next, Link::Caller | Link::Root) {
                    break;
                }
                frames.push(SKIPPED_CALLERS);
            }
            frames.push(address);
            match next {
                Link::Root => return WalkEnd::ROOT,
                Link::Nowhere => break,
                _ => last = next,
            }
        }
        WalkEnd::NO_FRAME_POINTER
    }

    /// Makes a handover of a copy that starts at the stack pointer. Fails with the end of a walk
    /// that cannot go beyond its leaf.
    pub fn hand_over<T>(
        &mut self,
        space: &AddressSpace<T>,
        registers: &Registers,
        stack: &[u8],
        time: u64,
    ) -> Result<HandedOver, WalkEnd> {
        let cursor = registers.cursor();
        let start = cursor.sp.saturating_sub(RED_ZONE) / PAGE as u64 * PAGE as u64;
        let end = (cursor.sp.checked_add(stack.len() as u64)).ok_or(WalkEnd::BAD_FRAME)?;
        let mut bytes = Vec::with_capacity((end - start) as usize);
        bytes.resize((cursor.sp - start) as usize, 0);
        bytes.extend_from_slice(stack);

        let mut code = LeafCode::default();
        if let Some((binary, address)) = native_code(space, cursor.pc) {
            let (before, from_leaf) =
                bytemuck::bytes_of_mut(&mut code).split_at_mut(offset_of!(LeafCode, at));
            let earlier = ElfAddress(address.0.wrapping_sub(before.len() as u64));
            for (part, address) in [(before, earlier), (from_leaf, address)] {
                let _ = binary.bytes_at(address).unwrap_or_default().read(part);
            }
            // An epilogue's rule still points at what it has popped, which is below the copy.
            let rule = self.rule(binary, address);
            let saved = [
                (rule.fp, cursor.fp),
                (rule.operand.into(), registers.0[LAYOUT.base]),
            ];
            for (offset, value) in saved {
                let from_sp = i64::from(rule.cfa) + i64::from(offset);
                if rule.kind == Kind::SP
                    && from_sp <= -8
                    && let Some(at) = (cursor.sp - start).checked_add_signed(from_sp)
                {
                    bytes[at as usize..][..8].copy_from_slice(&value.to_ne_bytes());
                }
            }
        } else {
            match space.find(cursor.pc, u64::MAX).map(|found| &found.backing) {
                Some(Backing::File { binary, .. }) if binary.data().is_none() => {
                    return Err(WalkEnd::NO_FILE);
                }
                Some(Backing::File { .. }) => return Err(WalkEnd::THIRTY_TWO_BIT),
                // Generated code is not recorded, so only the stack can hint at a prologue or an
                // epilogue, where the frame pointer would skip the caller.
                Some(Backing::Jit) => {
                    let top = stack.first_chunk().map(|top| u64::from_ne_bytes(*top));
                    if top.is_some_and(|top| top == cursor.fp || space.position(top).is_some()) {
                        return Err(WalkEnd::NO_FRAME_POINTER);
                    }
                }
                _ => {}
            }
        }
        let mut handover = Handover {
            cursor,
            registers: *registers,
            code,
            ..Handover::zeroed()
        };
        handover.tag.time = time;
        Ok(HandedOver {
            handover,
            pages: (start..end).step_by(PAGE).collect(),
            bytes,
        })
    }
}
