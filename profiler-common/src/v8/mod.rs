//! The step out of a frame of V8's.
//!
//! Its frames chain by frame pointer, whether their code is generated or a built-in's. So the step
//! has two jobs: to see when an interrupted function has no frame yet or any more, and to identify
//! the JavaScript function in every frame that it passes, so that none is ever skipped.

mod aarch64;
mod identity;
mod x86_64;

use bytemuck::{Pod, Zeroable};

pub use self::identity::{Frame, Identity, bytecode_check, code_check, cookie};
use crate::{
    jit::{JitFrame, JitMemory, Leaf},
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

/// Where a function has its return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    InFrame,
    /// The same, but the frame's other words are still stale.
    InEmptyFrame,
    /// This many bytes above the stack pointer.
    Above(u64),
    InRegister(u8),
}

/// What the step needs to know of the code that V8 makes for one processor.
pub trait Processor: Leaf {
    /// Of every function's first instruction.
    const ALIGNMENT: u64;
    /// The registers in which the interpreter has its bytecode array, and its offset in that.
    const BYTECODE: u8;
    const BYTECODE_OFFSET: u8;

    /// `code` is the eight bytes at the cursor. The kernel cannot decode, so this knows a function's
    /// ends by their bytes. User space checks each distinct frame of generated code.
    fn find_return(&self, cursor: &Cursor, code: u64, memory: &mut impl JitMemory) -> Return;

    fn return_to(pc: u64, sp: u64, fp: u64, cursor: &mut Cursor) -> Result<(), WalkEnd>;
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
pub fn step<P: Processor>(
    layout: &Layout,
    leaf: &P,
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
    let (return_at, caller_fp) = match leaf.find_return(cursor, code, memory) {
        Return::Above(bytes) => (sp.wrapping_add(bytes), fp),
        Return::InRegister(register) if leaf.is_at(cursor) => {
            return P::return_to(leaf.word(register), sp, fp, cursor);
        }
        Return::InRegister(_) => return Err(WalkEnd::JIT_FRAME),
        _ if fp.wrapping_sub(sp) > LARGEST_FRAME || fp & 7 != 0 => {
            return Err(WalkEnd::NO_FRAME_POINTER);
        }
        Return::InEmptyFrame => (fp.wrapping_add(8), memory.stack(fp)?),
        Return::InFrame => {
            identity.frame = identify(layout, leaf, cursor, memory)?;
            frame.identity = identity.pack();
            (fp.wrapping_add(8), memory.stack(fp)?)
        }
    };
    let (caller, caller_sp) = (memory.stack(return_at)?, return_at.wrapping_add(8));
    P::return_to(caller, caller_sp, caller_fp, cursor)
}

/// Whether the frame is the leaf's, or that of a caller whose callee has pushed nothing.
#[inline(always)]
fn is_next_to_leaf(leaf: &impl Leaf, cursor: &Cursor) -> bool {
    cursor.sp.wrapping_sub(leaf.start().sp) <= 8
}

/// What the frame at the cursor's frame pointer holds.
#[inline(always)]
fn identify(
    layout: &Layout,
    leaf: &impl Processor,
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
fn interpreted<P: Processor>(
    layout: &Layout,
    leaf: &P,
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
    if is_next_to_leaf(leaf, cursor) && leaf.word(P::BYTECODE) == bytecode {
        let live = leaf.word(P::BYTECODE_OFFSET).wrapping_sub(start);
        if live < memory.peek(field(bytecode, offset::LENGTH)).ok()? >> 32 {
            at = live;
        }
    }
    Some((bytecode, at.wrapping_add(2)))
}
