//! The step out of a frame of V8's, on x86-64.
//!
//! Its frames chain by frame pointer, whether their code is generated or a built-in's. So the step
//! has two jobs: to see when an interrupted function has no frame yet or any more, and to identify
//! the JavaScript function in every frame that it passes, so that none is ever skipped.

mod edge;
mod identity;

use bytemuck::{Pod, Zeroable};

use self::edge::Return;
pub use self::identity::{Frame, Identity, bytecode_check, code_check, cookie};
use crate::{
    arch::native::Registers,
    jit::{JitFrame, JitMemory},
    rule::{Kind, Rule},
    walk::{Cursor, WalkEnd},
};

/// Its place in `script::PROGRAMS`.
pub const PROGRAM: u32 = 5;

/// What differs between versions. Offsets are from an object's untagged address.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub first_function_type: u64,
    pub last_function_type: u64,
    pub bytecode_type: u64,
    /// In a `JSFunction`: its `SharedFunctionInfo`.
    pub shared: u64,
    /// In that: its script, and its number within the script.
    pub script: u64,
    pub number: u64,
    /// In a `BytecodeArray`: the first bytecode.
    pub bytecodes: u64,
}

/// Offsets that every version shares.
pub mod offset {
    /// In a map.
    pub const TYPE: u64 = 12;
    /// In any array.
    pub const LENGTH: u64 = 8;
    /// In a `SharedFunctionInfo`: what runs it. For a built-in that is no object.
    pub const FUNCTION_DATA: u64 = 8;
    pub const SCRIPT_ID: u64 = 64;
}

/// How far below its frame pointer a frame has each of these.
pub mod slot {
    /// Or else a small number, which marks a frame that is no function's.
    pub const CONTEXT: u64 = 8;
    pub const FUNCTION: u64 = 16;
    pub const BYTECODE: u64 = 32;
    pub const BYTECODE_OFFSET: u64 = 40;
}

/// Which words of `Registers` these are.
pub mod register {
    /// The interpreter's bytecode array.
    pub const R12: u8 = 3;
    pub const R10: u8 = 7;
    /// The interpreter's offset in that array.
    pub const R9: u8 = 8;
}

/// A frame pointer further than this above the stack pointer is some other value.
const LARGEST_FRAME: u64 = 1 << 20;

/// A pointer to an object is odd, and a small integer is even.
#[inline(always)]
pub fn is_object(word: u64) -> bool {
    word & 1 != 0
}

#[inline(always)]
pub fn field(object: u64, offset: u64) -> u64 {
    object.wrapping_add(offset).wrapping_sub(1)
}

/// Whether the step takes a frame that has this rule. Generated code and the built-ins have no
/// unwind data, which shows in a rule that uses the frame pointer and has lost the base register.
#[inline(always)]
pub fn takes(rule: &Rule) -> bool {
    rule.kind == Kind::FRAME_POINTER
        || (rule.kind == Kind::FP && rule.cfa == 16 && rule.operand == Rule::BASE_LOST)
}

/// Describes the frame at `cursor`, and moves to its caller's. After an error the cursor is as it
/// was, and `frame` says as much as is known.
#[inline(always)]
pub fn step(
    layout: &Layout,
    leaf: &Registers,
    cursor: &mut Cursor,
    memory: &mut impl JitMemory,
    frame: &mut JitFrame,
) -> Result<(), WalkEnd> {
    let Cursor { pc, sp, fp, .. } = *cursor;
    let code = memory.peek(pc).unwrap_or(0);
    let mut identity = Identity {
        frame: Frame::Unbuilt,
        was_interrupted: cursor.is_interrupted(),
        code_check: code_check(code),
    };
    *frame = JitFrame {
        address: cursor.instruction(),
        identity: identity.pack(),
    };
    let (return_at, caller_fp) = match edge::find_return(leaf, cursor, code, memory) {
        Return::Above(bytes) => (sp.wrapping_add(bytes), fp),
        Return::InRegister(register) if is_leaf(leaf, cursor) => {
            let caller = leaf.0[usize::from(register) % 16];
            return cursor.return_to(caller, sp, fp, Rule::BASE_LOST);
        }
        Return::InRegister(_) => return Err(WalkEnd::JIT_FRAME),
        Return::InFrame if fp.wrapping_sub(sp) > LARGEST_FRAME || fp & 7 != 0 => {
            return Err(WalkEnd::NO_FRAME_POINTER);
        }
        Return::InFrame => {
            identity.frame = identify(layout, leaf, cursor, memory)?;
            frame.identity = identity.pack();
            (fp.wrapping_add(8), memory.stack(fp)?)
        }
    };
    let (caller, caller_sp) = (memory.stack(return_at)?, return_at.wrapping_add(8));
    cursor.return_to(caller, caller_sp, caller_fp, Rule::BASE_LOST)
}

/// Only the first frame knows its registers. One that a signal interrupted does not.
#[inline(always)]
fn is_leaf(leaf: &Registers, cursor: &Cursor) -> bool {
    let leaf = leaf.cursor();
    (cursor.pc ^ leaf.pc) | (cursor.sp ^ leaf.sp) == 0
}

/// Whether the frame is the leaf's, or that of a caller whose callee has pushed nothing.
#[inline(always)]
fn is_next_to_leaf(leaf: &Registers, cursor: &Cursor) -> bool {
    cursor.sp.wrapping_sub(leaf.cursor().sp) <= 8
}

/// What the frame at the cursor's frame pointer holds.
#[inline(always)]
fn identify(
    layout: &Layout,
    leaf: &Registers,
    cursor: &Cursor,
    memory: &mut impl JitMemory,
) -> Result<Frame, WalkEnd> {
    let (fp, size) = (cursor.fp, cursor.fp.wrapping_sub(cursor.sp));
    if size < slot::FUNCTION {
        return Ok(Frame::Unbuilt);
    }
    let function = memory.stack(fp.wrapping_sub(slot::FUNCTION))?;
    if !is_object(memory.stack(fp.wrapping_sub(slot::CONTEXT))?) {
        return Ok(Frame::Internal);
    }
    let shared = shared_of(layout, function, memory).unwrap_or(0);
    let mut word = |object: u64, offset: u64| memory.peek(field(object, offset)).unwrap_or(0);
    if shared != 0 && !is_object(word(shared, offset::FUNCTION_DATA)) {
        return Ok(Frame::Internal);
    }
    let script = word(shared, layout.script);
    let cookie = cookie(word(script, offset::SCRIPT_ID), word(shared, layout.number));
    let (bytecode, position) = match size >= slot::BYTECODE_OFFSET {
        true => interpreted(layout, leaf, cursor, memory).unwrap_or((0, 0)),
        false => (0, 0),
    };
    Ok(Frame::Function {
        shared,
        cookie,
        bytecode_check: bytecode_check(bytecode),
        position: position as u32,
    })
}

/// The object's type. A collection that is under way may have left only its new address.
#[inline(always)]
fn type_of(object: u64, memory: &mut impl JitMemory) -> Option<u64> {
    let mut map = memory.peek(field(object, 0)).ok()?;
    if !is_object(map) {
        map = memory.peek(map).ok()?;
    }
    Some(memory.peek(field(map, offset::TYPE)).ok()? & 0xffff)
}

#[inline(always)]
fn shared_of(layout: &Layout, function: u64, memory: &mut impl JitMemory) -> Option<u64> {
    let types = layout.first_function_type..=layout.last_function_type;
    if !is_object(function) || !types.contains(&type_of(function, memory)?) {
        return None;
    }
    memory.peek(field(function, layout.shared)).ok()
}

/// The bytecode array of an interpreted frame, and the offset in it plus two.
#[inline(always)]
fn interpreted(
    layout: &Layout,
    leaf: &Registers,
    cursor: &Cursor,
    memory: &mut impl JitMemory,
) -> Option<(u64, u64)> {
    let mut below = |slot: u64| memory.stack(cursor.fp.wrapping_sub(slot)).ok();
    let (saved, bytecode) = (below(slot::BYTECODE_OFFSET)?, below(slot::BYTECODE)?);
    if saved as u32 != 0 || !is_object(bytecode) {
        return None;
    }
    if type_of(bytecode, memory) != Some(layout.bytecode_type) {
        // If it is interpreted, its bytecode has moved since, and no function will pass the check.
        return Some((0, 1));
    }
    // Both count from the tagged address. The one that is saved on entry is one before the start.
    let start = layout.bytecodes.wrapping_sub(1);
    let mut at = (saved >> 32).wrapping_sub(start);
    // The frame's copy is brought up to date only for a call.
    if is_next_to_leaf(leaf, cursor) && leaf.0[usize::from(register::R12)] == bytecode {
        let live = leaf.0[usize::from(register::R9)].wrapping_sub(start);
        if live < memory.peek(field(bytecode, offset::LENGTH)).ok()? >> 32 {
            at = live;
        }
    }
    Some((bytecode, at.wrapping_add(2)))
}
