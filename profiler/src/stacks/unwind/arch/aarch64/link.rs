//! Where the link register still has the return address, in code whose frames cannot be followed.
//!
//! V8's code drops its caller's arguments, so its stack pointer tells nothing. But a link register
//! that will be saved or returned through, before anything overwrites it, must be the right one.

use profiler_common::{
    arch::aarch64::instruction::Pattern,
    records::LeafCode,
    rule::{Kind, Rule},
};
use rustc_hash::FxHashSet;

use super::{
    effect::{FP, Flow, LINK, signed},
    instructions,
    operation::Operation,
    transfer::Transfer,
};

pub const IN_LINK: Rule = Rule {
    kind: Kind::POPPED,
    operand: LINK as i16,
    ..Rule::MISSING
};

/// `br x17`, V8's tail call. With x16 it may be a switch.
const TAIL_CALL: u32 = 0xd61f_0220;
/// `adr x30, PLACE`, which makes a call of the jump before that place.
const AIMS_LINK: Pattern = Pattern::except(0x1000_001e, 0x00ff_ffe0);
/// Each carries what is known round one more loop.
const PASSES: usize = 3;

/// Whether an instruction that goes on to the next shows the link register to be in use, or not.
fn verdict(word: u32) -> Option<bool> {
    if !Transfer::is(word) {
        return match Operation::of(word) {
            Operation::Add { to, .. }
            | Operation::Constant { to, .. }
            | Operation::Overwrite(to) => matches!(to, FP | LINK).then_some(false),
            _ => None,
        };
    }
    let transfer = Transfer::of(word)?;
    match transfer.registers {
        // Code that has a frame may push a stale link register, but never the pair.
        [Some(FP), Some(LINK)] => Some(!transfer.is_load),
        [Some(FP | LINK), _] | [_, Some(FP | LINK)] => transfer.is_load.then_some(false),
        _ => None,
    }
}

pub fn stores_link(word: u32) -> bool {
    let transfer = Transfer::of(word).filter(|_| Transfer::is(word));
    transfer.is_some_and(|transfer| !transfer.is_load && transfer.registers.contains(&Some(LINK)))
}

/// For each instruction, whether `IN_LINK` holds there. `is_whole` says that `words` are whole
/// functions, so that a jump out of them is a tail call.
pub fn find_links(words: &[u32], is_whole: bool) -> Vec<bool> {
    let aimed_at = |(index, &word): (usize, &u32)| {
        let distance = AIMS_LINK.is(word).then(|| signed(word, 5, 19))?;
        index.checked_add_signed(distance as isize)
    };
    let returned_to: FxHashSet<usize> = words.iter().enumerate().filter_map(aimed_at).collect();
    let mut holds = vec![false; words.len()];
    for _ in 0..PASSES {
        for (index, &word) in words.iter().enumerate().rev() {
            let at = |distance: i32| {
                holds
                    .get(index.checked_add_signed(distance as isize)?)
                    .copied()
            };
            let next = at(1) == Some(true);
            holds[index] = match Flow::of(word) {
                Flow::Next => verdict(word).unwrap_or(next),
                Flow::Branch(distance) => next || at(distance) == Some(true),
                Flow::Jump(distance) => at(distance).unwrap_or(is_whole),
                Flow::Return => true,
                _ if word == TAIL_CALL => is_whole && !returned_to.contains(&(index + 1)),
                // A table of jumps follows.
                Flow::TailCall | Flow::Switch => {
                    let first = words.get(index + 1).map(|&word| Flow::of(word));
                    next && matches!(first, Some(Flow::Jump(_)))
                }
                Flow::Call(_) | Flow::Trap => false,
            };
        }
    }
    holds
}

/// The rule for a leaf that the next few instructions show to have no frame.
pub fn rule_without_frame(code: &LeafCode) -> Option<Rule> {
    let ahead = &bytemuck::bytes_of(code)[std::mem::offset_of!(LeafCode, at)..];
    let words: Vec<u32> = instructions(ahead).collect();
    find_links(&words, false)[0].then_some(IN_LINK)
}
