//! Rules for functions that keep their frames in unusual ways, found by running each from its start.
//!
//! Assembly saves registers with `mov`, and parks the stack pointer in a register or on the stack
//! while it aligns it. V8 takes the return address off the stack. A trace counts only if the function
//! returns, and has undone all that wherever it does.

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory};
use profiler_common::rule::{Kind, Rule};
use rustc_hash::FxHashMap;

use super::{
    effect::ENTRY,
    frame::Frame,
    steps::{Flow, Step, falls_to},
};

/// Traces may run this many times as many instructions as there are.
const EFFORT: usize = 16;
/// A jump over more instructions than this, with nothing on the stack, is to another function.
const LONGEST_JUMP: usize = 1024;

struct Tracer<'a> {
    decoder: Decoder<'a>,
    info: InstructionInfoFactory,
    start: u64,
    effort_left: usize,
}

/// Gives rules to steps that have none. `code`, which is at `start`, is what they were made from.
pub fn trace(steps: &mut [Step], code: &[u8], start: u64) {
    let mut tracer = Tracer {
        decoder: Decoder::new(64, code, DecoderOptions::NONE),
        info: InstructionInfoFactory::new(),
        start,
        effort_left: EFFORT * steps.len(),
    };
    let mut is_after_break = true;
    for index in 0..steps.len() {
        let step = &steps[index];
        if step.flow == Flow::Padding {
            continue;
        }
        let may_start = (is_after_break || step.is_entry)
            && step.base.is_none()
            && step.rule.unwrap_or(ENTRY) == ENTRY;
        is_after_break = !matches!(step.flow, Flow::Next | Flow::Call);
        if may_start && let Some(frames) = tracer.run(steps, index) {
            for (index, frame) in frames {
                let step = &mut steps[index];
                step.rule
                    .get_or_insert(frame.rule().unwrap_or(Rule::MISSING));
                step.base.get_or_insert(frame.base());
            }
        }
    }
}

impl Tracer<'_> {
    /// The frame at each step of the function that starts at `from`, if one does.
    fn run(&mut self, steps: &[Step], from: usize) -> Option<FxHashMap<usize, Frame>> {
        let mut frames: FxHashMap<usize, Frame> = FxHashMap::default();
        let (mut work, mut returns) = (vec![(from, Frame::ENTRY)], false);
        while let Some((index, mut frame)) = work.pop() {
            self.effort_left = self.effort_left.checked_sub(1)?;
            if let Some(known) = frames.get(&index) {
                frame = frame.shared_with(known)?;
                if frame == *known {
                    continue;
                }
            }
            frames.insert(index, frame);
            let step = &steps[index];
            match step.flow {
                Flow::Return if frame.is_empty() => {
                    returns = true;
                    continue;
                }
                Flow::Return => return None,
                // Code in the middle of a function, taken for the start of one.
                Flow::Call if frame.is_misaligned() => return None,
                _ => {}
            }
            self.decoder
                .set_position((step.address - self.start) as usize)
                .ok()?;
            let after = match step.flow {
                Flow::Padding => frame,
                _ => frame.after(&self.decoder.decode(), &mut self.info)?,
            };
            let is_tail_call = |target: usize| {
                after.is_empty()
                    && (steps[target].is_entry || target.abs_diff(index) > LONGEST_JUMP)
            };
            let target = step.target.filter(|&target| !is_tail_call(target));
            work.extend(
                target
                    .into_iter()
                    .chain(falls_to(steps, index))
                    .map(|next| (next, after)),
            );
        }
        let contradicts = |(&index, frame): (&usize, &Frame)| {
            let both = steps[index].rule.zip(frame.rule());
            both.is_some_and(|(known, traced)| {
                known.kind == Kind::SP && traced.kind == Kind::SP && known.cfa != traced.cfa
            })
        };
        (returns && !frames.iter().any(contradicts)).then_some(frames)
    }
}
