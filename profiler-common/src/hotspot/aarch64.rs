//! HotSpot's code for arm64.

use super::{
    Processor, Walker, Zone,
    interpreter::CALLER_SP,
    processor::{LARGEST_ADAPTER_FRAME, LARGEST_STUB_FRAME, Shape},
};
use crate::{
    arch::aarch64::{self, Registers, instruction::*},
    jit::{JitMemory, Leaf},
    rule::Kind,
    walk::{Cursor, WalkEnd},
};

/// `sub x9, sp, #N, lsl 12`, which a probe of the stack follows.
const AIMS_PROBE: Pattern = Pattern::with_amount(0xd140_03e9);
/// `str xzr, [x9]`
const PROBES: u32 = 0xf900_013f;
/// `cmp sp, x8`, in the poll before a return.
const COMPARES_SP: u32 = 0xeb28_63ff;
/// `stp x29, x30, [sp, #N]`, and the `ldp`.
const SAVES_PAIR: Pattern = Pattern::with_offset(0xa900_7bfd);
const LOADS_PAIR: Pattern = Pattern::with_offset(0xa940_7bfd);
/// `ldp` of any two registers, from `[sp], #16`.
const POPS_TWO: Pattern = Pattern::with_registers(0xa8c1_03e0);
/// `add sp, sp, #16`
const DROPS_TWO: u32 = 0x9100_43ff;

/// The shape at an instruction of a prologue or an epilogue, given the two instructions before it,
/// and it and the next.
#[inline(always)]
fn shape_at_edge(before: u64, code: u64, size: u64) -> Option<Shape> {
    let ([earlier, last], [this, next]) = (two(before), two(code));
    let is_entering = AIMS_PROBE.is(this)
        || AIMS_PROBE.is(last) && this == PROBES
        || this == PUSH_PAIR
        || GROWS_STACK.is(this) && SAVES_PAIR.is(next);
    let has_left = last == POP_PAIR
        || LOADS_PAIR.is(earlier) && SHRINKS_STACK.is(last)
        || this == COMPARES_SP
        || this == RETURN
        || next == RETURN;
    if this == POP_PAIR || last == PUSH_PAIR || earlier == PUSH_PAIR && last == SET_FP {
        Some(Shape::sized(16))
    } else if SAVES_PAIR.is(this) || LOADS_PAIR.is(last) {
        Some(Shape {
            bytes: size,
            ..Registers::BARE
        })
    } else {
        (is_entering || has_left).then_some(Registers::BARE)
    }
}

/// A call into the JVM may have a pair pushed for it, which the next instruction drops.
#[inline(always)]
fn dropped_by(instruction: u32) -> u64 {
    16 * u64::from(instruction == DROPS_TWO || POPS_TWO.is(instruction))
}

impl Processor for Registers {
    const HAS_LINK: bool = true;
    const BARE: Shape = Shape {
        saved_fp: 0,
        saved_pc: 0,
        ..Shape::sized(0)
    };
    const METHOD: u8 = 12;
    const BYTECODE_POINTER: u8 = 22;
    const BYTECODE_SLOT: u64 = 72;

    #[inline(always)]
    fn is_sp_known(cursor: &Cursor) -> bool {
        aarch64::is_sp_known(cursor)
    }

    /// `ldr x8, [x28, #N]; mov sp, x8`
    #[inline(always)]
    fn is_return_barrier(code: u64) -> bool {
        let [this, next] = two(code);
        Pattern::with_amount(0xf940_0388).is(this) && next == 0x9100_011f
    }

    #[inline(always)]
    fn interrupted_method(
        walker: &mut Walker<Self, impl JitMemory>,
        _: u64,
        _: u64,
        size: u64,
    ) -> Result<Option<Shape>, WalkEnd> {
        let (before, code) = walker.code_around()?;
        let in_body = Shape::sized(size + dropped_by(code as u32));
        Ok(Some(shape_at_edge(before, code, size).unwrap_or(in_body)))
    }

    /// The stubs that do long work, such as copying arrays, keep a frame pointer. Its frame is theirs
    /// if it has the link register's value, or if that has been put to another use.
    #[inline(always)]
    fn interrupted_stub(
        walker: &mut Walker<Self, impl JitMemory>,
        blob: u64,
    ) -> Result<Option<Shape>, WalkEnd> {
        let (before, code) = walker.code_around()?;
        let size = walker.layout.frame_size.get(walker.memory).wrapping_mul(8);
        if let Some(shape) = shape_at_edge(before, code, size) {
            return Ok(Some(shape));
        }
        let Cursor { pc, fp, lr, .. } = *walker.cursor;
        let is_lr_here = lr.wrapping_sub(blob) < walker.layout.blob_size.get(walker.memory);
        // The loops that copy are called by stubs that come after them.
        if is_lr_here && lr > pc {
            return Ok((size == 0).then_some(Self::BARE));
        }
        let framed = walker.by_frame_pointer();
        let is_framed = (16..=LARGEST_STUB_FRAME).contains(&framed.bytes)
            && (is_lr_here
                || !walker.layout.covers(lr)
                || walker.memory.stack(fp.wrapping_add(8)) == Ok(lr));
        Ok(is_framed.then_some(framed))
    }

    #[inline(always)]
    fn calling_stub(walker: &Walker<Self, impl JitMemory>) -> Option<Shape> {
        (walker.cursor.fp == walker.cursor.sp).then(|| walker.by_frame_pointer())
    }

    #[inline(always)]
    fn pushed_for_call(walker: &mut Walker<Self, impl JitMemory>) -> Result<u64, WalkEnd> {
        Ok(dropped_by(walker.memory.peek(walker.cursor.pc)? as u32))
    }

    /// An adapter leaves the link register alone. One for a compiled caller notes the stack pointer in
    /// a register, moves it, and goes on to the interpreter. Only a decoder can tell how far it is.
    #[inline(always)]
    fn step_adapter(walker: &mut Walker<Self, impl JitMemory>, blob: u64) -> Result<(), WalkEnd> {
        let Cursor { sp, fp, lr, .. } = *walker.cursor;
        let caller = Self::code_address(lr);
        if walker.layout.keeps_frame_pointer(caller) {
            return walker.return_to_java(caller, sp, fp);
        }
        let noted = walker.leaf.word(walker.layout.caller_sp as u8);
        let rule = walker.infer(blob, 16)?;
        if rule.kind == Kind::REGISTER && noted.wrapping_sub(sp) <= LARGEST_ADAPTER_FRAME {
            return walker.return_to_java(caller, noted, fp);
        }
        walker.leave(walker.shape_by(rule)?, true)
    }

    #[inline(always)]
    fn leave_interpreter(
        walker: &mut Walker<Self, impl JitMemory>,
        zone: Zone,
    ) -> Result<(), WalkEnd> {
        let Cursor { sp, fp, lr, .. } = *walker.cursor;
        let (mut caller, mut caller_fp, mut end) = (lr, fp, sp);
        let mut caller_sp = walker.leaf.word(zone.caller_sp());
        if zone.kind() == Zone::FRAMED {
            caller_sp = walker.memory.stack(fp.wrapping_sub(CALLER_SP))?;
        }
        if zone.kind() == Zone::FRAMED || zone.return_address() == Zone::ON_STACK {
            caller_fp = walker.memory.stack(fp)?;
            caller = walker.memory.stack(fp.wrapping_add(8))?;
            end = fp.wrapping_add(16);
        }
        let caller = Self::code_address(caller);
        // The frame may lie in the room that such a caller had kept for its operands.
        if walker.layout.keeps_frame_pointer(caller) {
            caller_sp = end;
        }
        walker.return_to_java(caller, caller_sp, caller_fp)
    }
}
