//! The rule at one instruction of generated code, from the instructions that run after it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, Register};
use profiler_common::rule::Rule;
use rustc_hash::FxHashSet;

use super::effect::{ENTRY, Effect};
use crate::stacks::unwind::Ahead;

/// How much code is read at a time.
const BLOCK: usize = 512;
const LONGEST_INSTRUCTION: usize = 15;
/// A method's own frame size takes over once it has popped what it pushed, which it soon does. A stub
/// must be followed to its end.
const MAX_IN_METHOD: usize = 64;
const MAX_IN_STUB: usize = 4096;

/// A branch that was not taken, and how many effects lead to it.
struct Branch {
    target: u64,
    effects: usize,
}

/// `read` fills its buffer with the code at an address, and `code` bounds the function.
pub fn look_ahead(
    pc: u64,
    code: Range<u64>,
    is_method: bool,
    read: impl Fn(u64, &mut [u8]) -> bool,
) -> Ahead {
    let (mut effects, mut branches) = (Vec::new(), Vec::<Branch>::new());
    let (mut seen, mut info) = (FxHashSet::default(), InstructionInfoFactory::new());
    let (mut block, mut held) = ([0; BLOCK], 0..0);
    let (mut address, mut has_called) = (Some(pc), false);
    let mut has_taken_return = false;
    for _ in 0..if is_method {
        MAX_IN_METHOD
    } else {
        MAX_IN_STUB
    } {
        let Some(at) = address.filter(|at| code.contains(at) && seen.insert(*at)) else {
            match branches.pop() {
                Some(branch) if !is_method => {
                    effects.truncate(branch.effects);
                    (address, has_taken_return) = (Some(branch.target), false);
                    continue;
                }
                _ => break,
            }
        };
        let len = (code.end - at).min(BLOCK as u64) as usize;
        if at < held.start || at + len.min(LONGEST_INSTRUCTION) as u64 > held.end {
            if !read(at, &mut block[..len]) {
                return Ahead::default();
            }
            held = at..at + len as u64;
        }
        let bytes = &block[(at - held.start) as usize..(held.end - held.start) as usize];
        let instruction = Decoder::with_ip(64, bytes, at, DecoderOptions::NONE).decode();
        let effect = Effect::of(&instruction, &mut info);
        address = Some(instruction.next_ip());
        match instruction.flow_control() {
            FlowControl::Return => return by_way_of(&effects),
            // A call that never returns is followed by unrelated code, which may be another entry.
            _ if effect == Effect::PushFp && has_called && is_method => address = None,
            FlowControl::Next if effect == Effect::None => {}
            FlowControl::Next => {
                has_taken_return = instruction.mnemonic() == Mnemonic::Pop
                    && instruction.op0_register() == Register::RDX;
                effects.push(effect);
                // A method that throws leaves by a jump.
                if is_method && matches!(effect, Effect::PopFp | Effect::Leave) {
                    return by_way_of(&effects);
                }
            }
            // A stub that passes an exception on pops the return address, for the handler's use.
            FlowControl::IndirectBranch if has_taken_return && !is_method => {
                effects.pop();
                return by_way_of(&effects);
            }
            FlowControl::Call | FlowControl::IndirectCall => has_called = true,
            FlowControl::UnconditionalBranch => address = Some(instruction.near_branch_target()),
            FlowControl::ConditionalBranch => branches.push(Branch {
                target: instruction.near_branch_target(),
                effects: effects.len(),
            }),
            _ => address = None,
        }
    }
    Ahead {
        rule: None,
        pushed: most_popped(&effects),
    }
}

/// `effects` lead to where only the return address is on the stack.
fn by_way_of(effects: &[Effect]) -> Ahead {
    let before = |rule: Rule, effect: &Effect| effect.backward(rule);
    Ahead {
        rule: effects.iter().rev().try_fold(ENTRY, before),
        pushed: None,
    }
}

fn most_popped(effects: &[Effect]) -> Option<u64> {
    let (mut popped, mut most) = (0i64, 0);
    for effect in effects {
        popped += match *effect {
            Effect::MoveSp(bytes) => bytes.into(),
            Effect::PushFp => -8,
            Effect::PopFp => 8,
            Effect::ChangeSp | Effect::SpFromFp(_) | Effect::Leave => return None,
            _ => 0,
        };
        most = most.max(popped);
    }
    Some(most as u64)
}

#[cfg(test)]
mod tests {
    use profiler_common::rule::Kind;
    use proptest::prelude::*;

    use super::*;

    fn ahead(code: &[u8], is_method: bool) -> Ahead {
        look_ahead(0, 0..code.len() as u64, is_method, |at, into| {
            into.copy_from_slice(&code[at as usize..][..into.len()]);
            true
        })
    }

    #[test]
    fn the_way_out_gives_the_rule() {
        let rule = |code: &[u8], is_method| {
            let rule = ahead(code, is_method).rule?;
            Some((rule.kind, rule.cfa, rule.fp))
        };
        // pop rax; pop rcx; ret
        assert_eq!(rule(b"\x58\x59\xc3", false), Some((Kind::SP, 24, 0)));
        // A loop that only its branch leaves: je +2; jmp -4; leave; ret
        let looping = b"\x74\x02\xeb\xfc\xc9\xc3";
        assert_eq!(rule(looping, false), Some((Kind::FP, 16, -16)));
        // add rsp, 32; pop rbp; jmp rax
        let throwing = b"\x48\x83\xc4\x20\x5d\xff\xe0";
        assert_eq!(rule(throwing, true), Some((Kind::SP, 48, -16)));
        assert_eq!(rule(throwing, false), None);
    }

    #[test]
    fn words_that_are_still_to_be_popped_are_counted() {
        // push rsi; call; pop rsi; pop rdi; jmp rax
        assert_eq!(
            ahead(b"\x56\xe8\0\0\0\0\x5e\x5f\xff\xe0", true).pushed,
            Some(8)
        );
        // pop rsp
        assert_eq!(ahead(b"\x5c\xff\xe0", true).pushed, None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn any_bytes_give_a_frame_that_holds_a_return_address(
            code in prop::collection::vec(any::<u8>(), 0..2000),
            is_method: bool,
        ) {
            let rule = ahead(&code, is_method).rule;
            prop_assert!(rule.is_none_or(|rule| rule.kind == Kind::FP || rule.cfa >= 8));
        }
    }
}
