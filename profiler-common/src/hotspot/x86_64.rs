//! HotSpot's code for x86-64.

use super::{
    Processor, Walker, Zone,
    interpreter::CALLER_SP,
    processor::{LARGEST_ADAPTER_FRAME, LARGEST_STUB_FRAME, Shape},
};
use crate::{
    arch::x86_64::Registers,
    jit::{JitMemory, Leaf},
    walk::{Cursor, WalkEnd},
};

/// Which words of `Registers` these are.
pub const R13: u8 = 2;
pub const RBX: u8 = 5;
pub const RAX: u8 = 10;

/// Whether the little-endian `code` starts with these bytes.
#[inline(always)]
fn starts<const N: usize>(code: u64, bytes: &[u8; N]) -> bool {
    let mut padded = [0; 8];
    padded[..N].copy_from_slice(bytes);
    code << (64 - 8 * N) == u64::from_le_bytes(padded) << (64 - 8 * N)
}

const STACK_PROBE: &[u8; 3] = b"\x89\x84\x24";
const SET_FRAME_POINTER: &[u8; 3] = b"\x48\x8b\xec";

/// `sub rsp, N`, with one byte or four.
#[inline(always)]
fn grows_stack(code: u64) -> bool {
    starts(code & !0x200, b"\x48\x81\xec")
}

/// The shape at an instruction of a prologue or an epilogue, given the eight bytes on each side.
#[inline(always)]
fn shape_at_edge(before: u64, code: u64) -> Option<Shape> {
    let last = before >> 56;
    // push rbp, a probe below the stack pointer, ret, and what comes just before a ret: a branch, or
    // either version's poll.
    let is_bare = starts(code, b"\x55")
        || starts(code, STACK_PROBE) && starts(code >> 48, b"\xff")
        || starts(code, b"\xc3")
        || starts(code & !0xf00, b"\x0f\x80") && starts(code >> 48, b"\xc3")
        || starts(code, b"\x41\x85\x02\xc3")
        || starts(code, b"\x49\x3b\xa7")
        || starts(code, b"\x49\x3b\x67")
        // After add rsp, N; pop rbp.
        || last == 0x5d && (starts(before >> 24, b"\x48\x83\xc4") || starts(before, b"\x48\x81\xc4"))
        // After leave, a native method's wrapper looks for an exception.
        || last == 0xc9 && starts(code & !0x200, b"\x49\x81\x7f\x08");
    // pop rbp, or what follows push rbp.
    let has_only_fp = starts(code, b"\x5d")
        || last == 0x55 && (starts(code, SET_FRAME_POINTER) || grows_stack(code));
    if is_bare {
        Some(Registers::BARE)
    } else {
        has_only_fp.then_some(Shape::sized(16))
    }
}

impl Processor for Registers {
    const HAS_LINK: bool = false;
    const BARE: Shape = Shape {
        saved_fp: 0,
        ..Shape::sized(8)
    };
    const METHOD: u8 = RBX;
    const BYTECODE_POINTER: u8 = R13;
    const BYTECODE_SLOT: u64 = 64;

    /// `mov rsp, [r15 + N]`
    #[inline(always)]
    fn is_return_barrier(code: u64) -> bool {
        starts(code, b"\x49\x8b\xa7")
    }

    #[inline(always)]
    fn interrupted_method(
        walker: &mut Walker<Self, impl JitMemory>,
        start: u64,
        entry: u64,
        size: u64,
    ) -> Result<Option<Shape>, WalkEnd> {
        let (before, code) = walker.code_around()?;
        if let Some(shape) = shape_at_edge(before, code) {
            return Ok(Some(shape));
        }
        if walker.cursor.pc.wrapping_sub(start) >= walker.layout.frame_complete.get(walker.memory) {
            return Ok(Some(Shape::sized(size)));
        }
        // What is left of a prologue is mov [rsp + N], rbp, or a barrier once the frame is built.
        // Some methods do other things before they build it.
        let first = walker.memory.peek(entry)?;
        let is_plain = starts(first, STACK_PROBE) || grows_stack(first);
        let saves_fp = starts(code, b"\x48\x89\x6c\x24") || starts(code, b"\x48\x89\xac\x24");
        Ok((is_plain && !grows_stack(code)).then_some(Shape {
            saved_fp: if saves_fp { 0 } else { 16 },
            ..Shape::sized(size)
        }))
    }

    /// The stubs that do long work, such as copying arrays, keep a frame pointer. Their size is zero,
    /// and that of those which only push a few registers is -1.
    #[inline(always)]
    fn interrupted_stub(
        walker: &mut Walker<Self, impl JitMemory>,
        _: u64,
    ) -> Result<Option<Shape>, WalkEnd> {
        let (before, code) = walker.code_around()?;
        let framed = walker.by_frame_pointer();
        let has_no_size = walker.layout.frame_size.get(walker.memory) == 0;
        let may_be_framed = has_no_size && (16..=LARGEST_STUB_FRAME).contains(&framed.bytes);
        Ok(shape_at_edge(before, code).or(may_be_framed.then_some(framed)))
    }

    /// The return address is on top of the stack, or in `rax` while it is being moved.
    #[inline(always)]
    fn step_adapter(walker: &mut Walker<Self, impl JitMemory>, _: u64) -> Result<(), WalkEnd> {
        let (layout, sp) = (walker.layout, walker.cursor.sp);
        let (top, rax) = (walker.memory.stack(sp)?, walker.leaf.word(RAX));
        let caller = match (layout.covers(top), layout.covers(rax)) {
            (true, true) if top != rax => return Err(WalkEnd::NO_RULE),
            (true, _) => top,
            _ => rax,
        };
        // Before it moves the stack pointer, an adapter puts its caller's in r13.
        let r13 = walker.leaf.word(R13);
        let caller_sp = if layout.keeps_frame_pointer(caller) {
            sp
        } else if r13.wrapping_sub(sp) > LARGEST_ADAPTER_FRAME && caller == top {
            sp.wrapping_add(8)
        } else if walker.memory.stack(r13.wrapping_sub(8)) == Ok(caller) {
            r13
        } else {
            return Err(WalkEnd::NO_RULE);
        };
        walker.return_to_java(caller, caller_sp, walker.cursor.fp)
    }

    #[inline(always)]
    fn leave_interpreter(
        walker: &mut Walker<Self, impl JitMemory>,
        zone: Zone,
    ) -> Result<(), WalkEnd> {
        let Cursor { sp, fp, .. } = *walker.cursor;
        if zone.kind() == Zone::FRAMED {
            let caller_sp = match fp == sp {
                true => walker.leaf.word(R13),
                false => walker.memory.stack(fp.wrapping_sub(CALLER_SP))?,
            };
            let caller_fp = walker.memory.stack(fp)?;
            let caller = walker.memory.stack(fp.wrapping_add(8))?;
            return walker.return_to_java(caller, caller_sp, caller_fp);
        }
        let caller = match zone.return_address() {
            Zone::ON_STACK => walker.memory.stack(sp)?,
            index => walker.leaf.word(index),
        };
        walker.return_to_java(caller, walker.leaf.word(zone.caller_sp()), fp)
    }
}
