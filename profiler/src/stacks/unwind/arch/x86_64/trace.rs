//! Rules for functions that keep their frames in unusual ways, found by running each from its start.
//!
//! Assembly saves registers with `mov`, and parks the stack pointer in a register or on the stack
//! while it aligns it. V8 takes the return address off the stack. A trace counts only if the function
//! returns, and has undone all that wherever it does.

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory};
use profiler_common::rule::{Kind, Rule};

use super::{
    effect::ENTRY,
    frame::Frame,
    steps::{Flow, Jumps, Step, falls_to, returns},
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
    /// What the last trace found at each step that it reached.
    reached: Vec<(usize, Frame)>,
    /// For each step, its place in `reached`, if that place names it.
    places: Vec<u32>,
}

/// Gives rules to steps that have none. `code`, which is at `start`, is what they were made from.
pub fn trace(steps: &mut [Step], jumps: &Jumps, code: &[u8], start: u64) {
    let mut tracer = Tracer {
        decoder: Decoder::new(64, code, DecoderOptions::NONE),
        info: InstructionInfoFactory::new(),
        start,
        effort_left: EFFORT * steps.len(),
        reached: Vec::new(),
        places: vec![0; steps.len()],
    };
    let leads_to_return = leads_to_return(steps, jumps);
    let mut is_after_break = true;
    for index in 0..steps.len() {
        let step = &steps[index];
        if step.flow == Flow::Padding {
            continue;
        }
        let may_start = (is_after_break || step.is_entry)
            && leads_to_return[index]
            && step.base.is_none()
            && step.rule.unwrap_or(ENTRY) == ENTRY;
        is_after_break = !matches!(step.flow, Flow::Next | Flow::Call);
        if may_start && tracer.run(steps, index).is_some() {
            for (index, frame) in &tracer.reached {
                let step = &mut steps[*index];
                step.rule
                    .get_or_insert(frame.rule().unwrap_or(Rule::MISSING));
                step.base.get_or_insert(frame.base());
            }
        }
    }
}

/// For each step, whether any path from it returns. None of an interpreter's handlers does.
fn leads_to_return(steps: &[Step], jumps: &Jumps) -> Vec<bool> {
    let mut leads = vec![false; steps.len()];
    let mut work: Vec<usize> = returns(steps).collect();
    while let Some(index) = work.pop() {
        if !std::mem::replace(&mut leads[index], true) {
            let previous = (index.checked_sub(1)).filter(|&from| falls_to(steps, from).is_some());
            work.extend(jumps.to(index).chain(previous));
        }
    }
    leads
}

impl Tracer<'_> {
    /// Joins `frame` with what other paths have brought to a step. Returns whether that changes it.
    fn is_news(&mut self, index: usize, frame: &mut Frame) -> Option<bool> {
        self.effort_left = self.effort_left.checked_sub(1)?;
        match self.reached.get_mut(self.places[index] as usize) {
            Some((at, known)) if *at == index => {
                frame.meet(known)?;
                if frame == known {
                    return Some(false);
                }
                *known = *frame;
            }
            _ => {
                self.places[index] = self.reached.len() as u32;
                self.reached.push((index, *frame));
            }
        }
        Some(true)
    }

    /// Fills `reached` for the function that starts at `from`, if one does.
    fn run(&mut self, steps: &[Step], from: usize) -> Option<()> {
        self.reached.clear();
        let (mut work, mut returns) = (vec![(from, Frame::ENTRY)], false);
        while let Some((index, mut frame)) = work.pop() {
            let mut next = Some(index);
            while let Some(index) = next
                && self.is_news(index, &mut frame)?
            {
                let step = &steps[index];
                match step.flow {
                    Flow::Return if frame.is_empty() => returns = true,
                    Flow::Return => return None,
                    // Code in the middle of a function, taken for the start of one.
                    Flow::Call if frame.is_misaligned() => return None,
                    Flow::Padding => {}
                    _ => {
                        let position = (step.address - self.start) as usize;
                        self.decoder.set_position(position).ok()?;
                        frame.run(&self.decoder.decode(), &mut self.info)?;
                    }
                }
                let is_tail_call = |target: usize| {
                    frame.is_empty()
                        && (steps[target].is_entry || target.abs_diff(index) > LONGEST_JUMP)
                };
                if let Some(target) = step.target.filter(|&target| !is_tail_call(target)) {
                    work.push((target, frame));
                }
                next = falls_to(steps, index);
            }
        }
        let contradicts = |(index, frame): &(usize, Frame)| {
            let both = steps[*index].rule.zip(frame.rule());
            both.is_some_and(|(known, traced)| {
                known.kind == Kind::SP && traced.kind == Kind::SP && known.cfa != traced.cfa
            })
        };
        (returns && !self.reached.iter().any(contradicts)).then_some(())
    }
}
