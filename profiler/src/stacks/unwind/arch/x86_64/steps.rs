//! Code as a list of steps: where each instruction leads, and what it does to the frame.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
};
use profiler_common::rule::Rule;

use super::effect::Effect;
use crate::stacks::unwind::starts::{Course, Outline};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Padding,
    Call,
    Return,
    /// A jump through a register or a table: a switch, or a tail call.
    Dispatch,
    /// Control does not go on to the next instruction.
    Stop,
}

pub struct Step {
    pub address: u64,
    pub effect: Effect,
    pub flow: Flow,
    /// The step that it may jump to.
    pub target: Option<usize>,
    /// Whether some call leads to this instruction.
    pub is_entry: bool,
    pub rule: Option<Rule>,
    /// Where the caller's base register is, as `Rule::operand`, if a trace has shown that.
    pub base: Option<i16>,
}

impl Step {
    fn new(address: u64, effect: Effect, flow: Flow) -> Self {
        Self {
            address,
            effect,
            flow,
            target: None,
            is_entry: false,
            rule: None,
            base: None,
        }
    }
}

pub fn position(steps: &[Step], address: u64) -> Option<usize> {
    steps
        .binary_search_by_key(&address, |step| step.address)
        .ok()
}

pub fn decode(code: &[u8], start: u64) -> Vec<Step> {
    let mut info = InstructionInfoFactory::new();
    let (mut steps, mut jumps, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    let mut decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    let mut is_between_functions = true;
    while decoder.can_decode() {
        // Zeros fill the room between sections. As an instruction, one would eat the code after it.
        if is_between_functions && code[decoder.position()] == 0 {
            steps.push(Step::new(decoder.ip(), Effect::None, Flow::Padding));
            decoder.set_ip(decoder.ip().wrapping_add(1));
            decoder.set_position(decoder.position() + 1).ok();
            continue;
        }
        let instruction = decoder.decode();
        is_between_functions = match flow(&instruction) {
            Flow::Padding => is_between_functions,
            flow => !matches!(flow, Flow::Next | Flow::Call),
        };
        match (instruction.flow_control(), instruction.mnemonic()) {
            (FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch, _) => {
                jumps.push((steps.len(), instruction.near_branch_target()));
            }
            (_, Mnemonic::Call) => entries.push(instruction.near_branch_target()),
            _ => {}
        }
        steps.push(Step::new(
            instruction.ip(),
            Effect::of(&instruction, &mut info),
            flow(&instruction),
        ));
    }
    for (index, target) in jumps {
        steps[index].target = position(&steps, target);
    }
    for entry in entries {
        if let Some(index) = position(&steps, entry) {
            steps[index].is_entry = true;
        }
    }
    // An aligned prologue is another function's, so a call just before it never returns.
    for index in 2..steps.len() {
        if steps[index - 2].flow == Flow::Call
            && steps[index - 1].address.is_multiple_of(16)
            && (steps[index - 1].effect, steps[index].effect)
                == (Effect::PushFp, Effect::FpFromSp(0))
        {
            steps[index - 1].is_entry = true;
        }
    }
    steps
}

fn flow(instruction: &Instruction) -> Flow {
    match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Nop, _) => Flow::Padding,
        (Mnemonic::Call, _) => Flow::Call,
        (Mnemonic::Ret, _) => Flow::Return,
        (_, FlowControl::IndirectBranch) if !instruction.is_ip_rel_memory_operand() => {
            Flow::Dispatch
        }
        (Mnemonic::Hlt | Mnemonic::Int3, _)
        | (_, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch)
        | (_, FlowControl::Exception | FlowControl::Return) => Flow::Stop,
        _ => Flow::Next,
    }
}

/// The next step, if this one goes on to it. A call before another function does not return.
pub fn falls_to(steps: &[Step], index: usize) -> Option<usize> {
    let next = steps.get(index + 1)?;
    let falls = match steps[index].flow {
        Flow::Next => true,
        Flow::Call | Flow::Padding => !next.is_entry,
        Flow::Return | Flow::Dispatch | Flow::Stop => false,
    };
    falls.then_some(index + 1)
}

/// The steps that are a `ret`.
pub fn returns(steps: &[Step]) -> impl Iterator<Item = usize> {
    (0..steps.len()).filter(|&index| steps[index].flow == Flow::Return)
}

/// For each step, those that jump to it, as a list that is linked through the steps.
pub struct Jumps {
    first: Vec<Option<u32>>,
    next: Vec<Option<u32>>,
}

impl Jumps {
    pub fn of(steps: &[Step]) -> Self {
        let (mut first, mut next) = (vec![None; steps.len()], vec![None; steps.len()]);
        for (from, step) in steps.iter().enumerate().rev() {
            if let Some(target) = step.target {
                next[from] = first[target].replace(from as u32);
            }
        }
        Self { first, next }
    }

    /// In order.
    pub fn to(&self, index: usize) -> impl Iterator<Item = usize> {
        let sources = std::iter::successors(self.first[index], |&from| self.next[from as usize]);
        sources.map(|from| from as usize)
    }
}

/// Where each instruction of `code`, which is at `start`, leads.
pub fn outline(code: &[u8], start: u64) -> Vec<Outline> {
    let steps = decode(code, start);
    let outline = |step: &Step| Outline {
        address: step.address,
        is_called: step.is_entry,
        target: step.target,
        course: match step.flow {
            Flow::Stop if code[(step.address - start) as usize] == 0xcc => Course::Padding,
            Flow::Padding => Course::Padding,
            Flow::Next => Course::Next,
            Flow::Call => Course::Call,
            Flow::Return | Flow::Dispatch | Flow::Stop => Course::Away,
        },
    };
    steps.iter().map(outline).collect()
}

/// Whether a function returns in `code`, which may start in the middle of an instruction.
pub fn has_return(code: &[u8]) -> bool {
    // Decoding falls into step within a few instructions.
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions
        .skip(16)
        .any(|instruction| instruction.mnemonic() == Mnemonic::Ret)
}
