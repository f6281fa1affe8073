//! What Go's frames and its runtime's assembly look like on arm64.

use profiler_common::rule::{Kind, Rule};

use super::{effect::Flow, instructions};
use crate::stacks::unwind::arch::{Landmark, Role};

/// The rule for Go code that has moved the stack pointer down by `size`. It keeps the return
/// address at the bottom of its frame, and the frame pointer just below.
pub fn go_rule(size: i32) -> Rule {
    let ra = size.saturating_neg();
    Rule {
        kind: Kind::SP,
        operand: Rule::BASE_LOST,
        cfa: size,
        fp: if size > 0 { ra.saturating_sub(8) } else { 0 },
        ra,
    }
}

/// Takes a stretch of Go code that has a frame. Returns how many bytes at its start run before the
/// frame pointer is set, and how many at its end run after it is restored.
pub fn go_unlinked(code: &[u8]) -> [usize; 2] {
    // stur x29, [sp, -8]; sub x29, sp, 8
    let sets = instructions(code).take(2).eq([0xf81f_83fd, 0xd100_23fd]);
    // ldp x29, x30, [sp, -8], or ldur x29, [sp, -8]; then one that pops the frame.
    let before_last = instructions(&code[code.len().saturating_sub(8)..]).next();
    let restores = code.len() >= 8 && matches!(before_last, Some(0xa97f_fbfd | 0xf85f_83fd));
    [if sets { 8 } else { 0 }, if restores { 4 } else { 0 }]
}

/// The instructions that matter in a function of the runtime that changes stacks.
pub fn go_landmarks(code: &[u8], start: u64) -> Vec<Landmark> {
    let landmarks = instructions(code).enumerate().filter_map(|(index, word)| {
        let offset = (word >> 10 & 0xfff) as i16 * 8;
        let role = match (Flow::of(word), word & 0xffc0_03ff) {
            // The functions that are called by name here only note registers, and return.
            (Flow::Call(None), _) => Role::Call,
            (Flow::Return, _) => Role::Return,
            // mov sp, xN
            _ if word & 0xffff_fc1f == 0x9100_001f => Role::SetsSp,
            // str x4, [sp, #N]
            (_, 0xf900_03e4) => Role::Notes(offset),
            // str x3, [x28, #N]
            (_, 0xf900_0383) => Role::SavesLink(offset),
            // ldr x28, [x3, #N]
            (_, 0xf940_007c) => Role::Loads(offset),
            _ => return None,
        };
        let at = start.saturating_add(4 * index as u64);
        Some(Landmark {
            code: at..at.saturating_add(4),
            role,
        })
    });
    landmarks.collect()
}
