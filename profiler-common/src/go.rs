//! Steps between a goroutine's stack and its thread's system stack, by the runtime's own records.
//!
//! A `g` is a goroutine and an `m` a thread, whose `g0` owns the system stack. Go code keeps the
//! running `g` in a register. Other code may not, so what that leads to must own the stack in hand.

use crate::{
    arch::Layout,
    rule::{Kind, Rule},
    walk::{Cursor, Memory, WalkEnd},
};

/// The fields of a `g`, which every release from 1.16 to 1.26 has in the same places.
mod field {
    pub const STACK_LOW: u64 = 0;
    pub const STACK_HIGH: u64 = 8;
    pub const THREAD: u64 = 48;
    pub const SAVED_SP: u64 = 56;
    pub const SAVED_PC: u64 = 64;
}

#[inline(always)]
fn read(memory: &mut impl Memory, record: u64, offset: u64) -> Result<u64, WalkEnd> {
    memory.distant_word(record.wrapping_add(offset))
}

/// The `g` that owns the stack which the rule leads to. `rule.operand` is where an `m` has its
/// goroutine.
#[inline(always)]
fn other_side(
    layout: &Layout,
    rule: &Rule,
    cursor: &Cursor,
    memory: &mut impl Memory,
) -> Result<u64, WalkEnd> {
    let known = match cursor.goroutine {
        0 => memory.register(layout.goroutine)?,
        goroutine => goroutine,
    };
    let thread = read(memory, known, field::THREAD)?;
    let system = read(memory, thread, 0)?;
    let goroutine = read(memory, thread, rule.operand as u64)?;
    let (here, there) = match rule.kind {
        Kind::GO_CALLBACK => (goroutine, system),
        _ => (system, goroutine),
    };
    let stack = read(memory, here, field::STACK_LOW)?..read(memory, here, field::STACK_HIGH)?;
    if !stack.contains(&cursor.sp) {
        return Err(WalkEnd::BAD_FRAME);
    }
    Ok(there)
}

/// The stack pointer that a function had before it changed stacks.
#[inline(always)]
pub fn sp_before_switch(
    layout: &Layout,
    rule: &Rule,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<u64, WalkEnd> {
    if rule.kind == Kind::GO_CALL_TO_C {
        return sp_before_call_to_c(layout, rule, cursor, memory);
    }
    let is_callback = rule.kind == Kind::GO_CALLBACK;
    let sp = if is_callback && cursor.has(Cursor::PASSED_GO_CALLBACK) {
        read(memory, cursor.system_sp, layout.outer_callback)?
    } else {
        let owner = other_side(layout, rule, cursor, memory)?;
        read(memory, owner, field::SAVED_SP)?
    };
    if is_callback {
        // A callback that is just starting or ending is on record, though it was passed already.
        if sp <= cursor.system_sp {
            return Err(WalkEnd::BAD_FRAME);
        }
        cursor.system_sp = sp;
        cursor.marks |= Cursor::PASSED_GO_CALLBACK;
    }
    Ok(sp)
}

/// A callback can move the goroutine's stack, so `asmcgocall` notes a depth and not an address.
#[inline(always)]
fn sp_before_call_to_c(
    layout: &Layout,
    rule: &Rule,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<u64, WalkEnd> {
    let slot = cursor.sp.wrapping_add(rule.operand as u64);
    let goroutine = read(memory, slot, 0)?;
    let depth = read(memory, slot, layout.depth_of_call_to_c as u64)?;
    if goroutine == 0 {
        // It was on the system stack already, and noted the address.
        return Ok(depth);
    }
    cursor.goroutine = goroutine;
    if !cursor.has(Cursor::PASSED_GO_CALLBACK) {
        cursor.system_sp = cursor.sp;
    }
    Ok(read(memory, goroutine, field::STACK_HIGH)?.wrapping_sub(depth))
}

/// Moves from `morestack` to the function that called it. Returns that goroutine's `g`.
#[inline(always)]
pub fn step_out_of_morestack(
    layout: &Layout,
    rule: &Rule,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<u64, WalkEnd> {
    // Goroutines also yield through `morestack`. The scheduler then works for none of them.
    if cursor.has(Cursor::PASSED_GO_SCHEDULER) {
        return Err(WalkEnd::ROOT);
    }
    let goroutine = other_side(layout, rule, cursor, memory)?;
    if goroutine == 0 {
        return Err(WalkEnd::ROOT);
    }
    let sp = read(memory, goroutine, field::SAVED_SP)?;
    // Go's frames are walked by their sizes, and the next one gives the frame pointer back.
    cursor.switch_to(read(memory, goroutine, field::SAVED_PC)?, sp, 0)?;
    Ok(goroutine)
}
