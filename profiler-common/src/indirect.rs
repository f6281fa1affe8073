//! Finding a CFA that is kept in neither the stack pointer nor the frame pointer. It may lie on
//! another stack.

use crate::{
    arch::Layout,
    go,
    rule::{Kind, Rule},
    walk::{Cursor, Memory, WalkEnd},
};

/// The CFA, for the kinds of rule that every architecture follows in the same way.
#[inline(always)]
pub fn cfa(
    layout: &Layout,
    rule: &Rule,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<u64, WalkEnd> {
    let from = match rule.kind {
        Kind::REGISTER => register(layout, rule.operand as usize, cursor, memory)?,
        Kind::AT_SP | Kind::THROUGH_SP => {
            let word = memory.distant_word(cursor.sp.wrapping_add(rule.operand as u64))?;
            match rule.kind {
                Kind::AT_SP => word,
                _ => memory.distant_word(word)?,
            }
        }
        Kind::GO_SYSTEM_STACK | Kind::GO_CALL_TO_C | Kind::GO_CALLBACK => {
            go::sp_before_switch(layout, rule, cursor, memory)?
        }
        Kind::GO_SCHEDULER => {
            cursor.marks |= Cursor::PASSED_GO_SCHEDULER;
            cursor.sp
        }
        _ => return Err(WalkEnd::NO_RULE),
    };
    Ok(from.wrapping_add_signed(rule.cfa.into()))
}

/// A word of `Registers`, as it is in the cursor's frame. The leaf has them all, and other frames
/// only the base register.
#[inline(always)]
pub fn register(
    layout: &Layout,
    word: usize,
    cursor: &Cursor,
    memory: &mut impl Memory,
) -> Result<u64, WalkEnd> {
    let is_known = if word == layout.base {
        cursor.base_at.is_multiple_of(8)
    } else {
        cursor.is_interrupted() && memory.register(layout.sp) == Ok(cursor.sp)
    };
    if !is_known {
        Err(WalkEnd::COMPLEX_RULE)
    } else if word == layout.base && cursor.base_at != 0 {
        memory.distant_word(cursor.base_at)
    } else {
        memory.register(word)
    }
}
