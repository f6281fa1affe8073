//! Rules for code that has no unwind data, worked out from its instructions.
//!
//! musl, V8's built-ins, PLTs from lld and mold, and start-up code have none. Following the frame
//! pointer through code that keeps none would skip callers without a sign, so that comes last.
//!
//! At a `ret` the return address is on top of the stack. That fact is carried backwards through
//! the code, and then forwards into the paths that never return. Frames that are kept in unusual
//! ways are left to `trace`. What remains is tried as the start of a function.

use std::ops::Range;

use profiler_common::rule::{Kind, Rule};

use super::{
    effect::{ENTRY, Effect},
    steps::{Flow, Jumps, Step, decode, falls_to, position, returns},
    trace::trace,
};

/// `mov rax, 15; syscall`, and the same with `eax`.
const SIGRETURNS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];

/// Gives a rule for each instruction of `code`, which is at `start`. Later spans win.
pub fn infer(
    code: &[u8],
    start: u64,
    entry_point: Option<u64>,
    emit: &mut dyn FnMut(Range<u64>, Rule),
) {
    let mut steps = decode(code, start);
    if let Some(index) = entry_point.and_then(|entry| position(&steps, entry)) {
        // The dynamic loader's has no `xor ebp, ebp`. It starts `mov rdi, rsp`.
        let code = &code[(steps[index].address - start) as usize..];
        steps[index].is_entry = true;
        if code
            .strip_prefix(b"\xf3\x0f\x1e\xfa")
            .unwrap_or(code)
            .starts_with(b"\x48\x89\xe7")
        {
            settle(&mut steps, index, &[], Rule::ROOT);
        }
    }
    let jumps = Jumps::of(&steps);
    spread_backward(&mut steps, &jumps);
    trace(&mut steps, &jumps, code, start);
    for index in 0..steps.len() {
        if let Some(rule) = steps[index].rule.or(steps[index].is_entry.then_some(ENTRY)) {
            settle(&mut steps, index, &[], rule);
        }
    }
    guess_the_rest(&mut steps);

    let ends = steps
        .iter()
        .skip(1)
        .map(|step| step.address)
        .chain([start + code.len() as u64]);
    for (step, end) in steps.iter().zip(ends) {
        let last_resort = if step.flow == Flow::Padding {
            Rule::MISSING
        } else {
            Rule::FRAME_POINTER
        };
        let mut rule = step.rule.unwrap_or(last_resort);
        // With nothing on the stack, the caller's base register can only be where it was.
        if rule != ENTRY && matches!(rule.kind, Kind::SP | Kind::FP) {
            rule.operand = step.base.unwrap_or(Rule::BASE_LOST);
        }
        emit(step.address..end, rule);
    }
    for sigreturn in SIGRETURNS {
        for at in memchr::memmem::find_iter(code, sigreturn) {
            // A handler's return address is looked up less one; a sample in the call, after it.
            let at = start + at as u64;
            emit(
                at.saturating_sub(1)..at.saturating_add(sigreturn.len() as u64 + 1),
                Rule::SIGNAL,
            );
        }
    }
}

fn spread_backward(steps: &mut [Step], jumps: &Jumps) {
    let mut work: Vec<(usize, Rule)> = returns(steps).map(|index| (index, ENTRY)).collect();
    while let Some((index, rule)) = work.pop() {
        if steps[index].rule.is_some() {
            continue;
        }
        steps[index].rule = Some(rule);
        // An empty frame after a call is more likely the next function than this one.
        let previous = index.checked_sub(1).filter(|&previous| {
            falls_to(steps, previous).is_some()
                && (steps[previous].flow != Flow::Call || rule != ENTRY)
        });
        for from in jumps.to(index).chain(previous) {
            work.extend(steps[from].effect.backward(rule).map(|rule| (from, rule)));
        }
    }
}

/// Gives `rule` to a step, and what follows from it to those that it leads to, as far as the next
/// calls. Returns all those steps.
fn spread_forward(steps: &mut [Step], from: usize, rule: Rule) -> Vec<usize> {
    steps[from].rule = Some(rule);
    let (mut reached, mut work) = (vec![from], vec![(from, rule)]);
    while let Some((index, rule)) = work.pop() {
        // After a change of stack, say, not even the frame pointer can be trusted.
        let after = steps[index].effect.forward(rule).unwrap_or(Rule::MISSING);
        let next = match steps[index].flow {
            Flow::Call => None,
            _ => falls_to(steps, index),
        };
        for next in [next, steps[index].target].into_iter().flatten() {
            if steps[next].rule.is_none() {
                steps[next].rule = Some(after);
                reached.push(next);
                work.push((next, after));
            }
        }
    }
    reached
}

/// Code that nothing is known to lead to is a function of its own, or a case of the last switch.
fn guess_the_rest(steps: &mut [Step]) {
    let mut in_switch = ENTRY;
    for index in 0..steps.len() {
        let step = &steps[index];
        let is_unreached = step.rule.is_none() && step.flow != Flow::Padding;
        let makes_a_frame = matches!(step.effect, Effect::PushFp | Effect::MoveSp(..0));
        if step.is_entry || (makes_a_frame && step.rule.unwrap_or(ENTRY) == ENTRY) {
            in_switch = ENTRY;
        }
        if is_unreached {
            settle(steps, index, &[in_switch, ENTRY], Rule::FRAME_POINTER);
        }
        // A tail call in the middle of a function says nothing of the cases after it.
        if let (Flow::Dispatch, Some(rule)) = (steps[index].flow, steps[index].rule)
            && rule != ENTRY
            && matches!(rule.kind, Kind::SP | Kind::FP | Kind::REGISTER)
        {
            in_switch = rule;
        }
    }
}

/// Compilers align the stack for calls, which shows up most wrong guesses.
fn looks_wrong(step: &Step, guess: Rule) -> bool {
    step.rule.is_some_and(|rule| {
        let is_misaligned = step.flow == Flow::Call && rule.kind == Kind::SP && rule.cfa % 16 != 0;
        // V8's epilogues move the return address, which says nothing against the frame before them.
        let is_lost = rule == Rule::MISSING && (step.flow == Flow::Call || guess == ENTRY);
        // A root is never made up from a guess.
        is_misaligned || is_lost || (rule == Rule::ROOT && guess != Rule::ROOT)
    })
}

/// Spreads the first of `guesses` that does not look wrong, or else `fallback`. What follows a call
/// is the same function, unless the call never returns and another function starts there.
fn settle(steps: &mut [Step], from: usize, guesses: &[Rule], fallback: Rule) {
    let mut work = vec![(from, guesses.to_vec(), fallback)];
    while let Some((from, guesses, fallback)) = work.pop() {
        if !guesses.is_empty() && steps[from].rule.is_some() {
            continue;
        }
        let guessed = guesses.iter().find_map(|&guess| {
            let reached = spread_forward(steps, from, guess);
            if !reached
                .iter()
                .any(|&index| looks_wrong(&steps[index], guess))
            {
                return Some(reached);
            }
            reached.iter().for_each(|&index| steps[index].rule = None);
            None
        });
        for index in guessed.unwrap_or_else(|| spread_forward(steps, from, fallback)) {
            if let (Flow::Call, Some(rule)) = (steps[index].flow, steps[index].rule) {
                let guesses = if rule == Rule::MISSING {
                    vec![rule]
                } else {
                    vec![rule, ENTRY]
                };
                work.extend(falls_to(steps, index).map(|next| (next, guesses, rule)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prologue_behind_a_call_that_never_returns_starts_a_function() {
        // A frame; jne 9; pop rbp; ret; int3; 9: two nops, call; 16: a frame; 20: call; pop rbp; jmp.
        let code = b"\x55\x48\x89\xe5\x75\x03\x5d\xc3\xcc\x90\x90\xe8\0\x10\0\0\
                     \x55\x48\x89\xe5\xff\xd0\x5d\xe9\0\x10\0\0";
        let mut rules = std::collections::BTreeMap::new();
        infer(code, 0, None, &mut |span, rule| {
            rules.insert(span.start, (rule.kind, rule.cfa));
        });
        assert_eq!([rules[&16], rules[&20]], [(Kind::SP, 8), (Kind::FP, 16)]);
    }

    #[test]
    fn zeros_before_a_function_are_not_part_of_it() {
        // ret; then sub rsp, 8; call rax; add rsp, 8; ret.
        for zeros in 0..4 {
            let function = b"\x48\x83\xec\x08\xff\xd0\x48\x83\xc4\x08\xc3";
            let code = [&[0xc3], &vec![0; zeros][..], function].concat();
            let mut frames = Vec::new();
            infer(&code, 0, None, &mut |span, rule| {
                frames.extend(
                    span.start
                        .checked_sub(1 + zeros as u64)
                        .map(|start| (start, rule.cfa)),
                );
            });
            assert_eq!(frames, [(0, 8), (4, 16), (6, 16), (10, 8)]);
        }
    }
}
