//! Rules for code that has no unwind data, worked out from its instructions.
//!
//! The vDSO, PLTs and musl have none. A frame pointer cannot stand in: a leaf function sets none,
//! so following it would skip the leaf's caller without a sign.
//!
//! Each place that may start a function is tried as one, by running forwards from it. A trial is
//! dropped if it loses the return address, returns with a frame left, or meets known code with
//! another frame. What no trial explains is left to the link register, or else to the frame pointer.

use std::ops::Range;

use profiler_common::rule::Rule;
use rustc_hash::FxHashMap;

use super::{
    NOP,
    effect::{Flow, Frame},
    instructions,
    link::{IN_LINK, find_links, stores_link},
};
use crate::stacks::unwind::starts::{Course, Outline};

const SVC: u32 = 0xd400_0001;
/// `mov x8, #139; svc #0`
const SIGRETURN: [u32; 2] = [0xd280_1168, SVC];
/// `mov x8, #220; svc #0`
const CLONE: [u32; 2] = [0xd280_1b88, SVC];
/// `mov x29, #0`, which is how the ABI marks the outermost frame.
const ZERO_FP: u32 = 0xd280_001d;
const CBZ_X0: (u32, u32) = (0xff00_001f, 0xb400_0000);

/// A function that saves its return address does so within this many instructions.
const LONGEST_PROLOGUE: usize = 32;
/// Trials may run this many times as many instructions as there are.
const EFFORT: usize = 32;

struct Code {
    words: Vec<u32>,
    frames: Vec<Option<Frame>>,
    is_root: Vec<bool>,
    is_called: Vec<bool>,
    effort_left: usize,
}

/// Gives a rule for each instruction of `code`, which is at `start`. Later spans win.
pub fn infer(
    code: &[u8],
    start: u64,
    _entry_point: Option<u64>,
    emit: &mut dyn FnMut(Range<u64>, Rule),
) {
    let skipped = start.wrapping_neg() % 4;
    let mut code = Code::new(code.get(skipped as usize..).unwrap_or_default());
    code.find_roots();
    let links = find_links(&code.words, true);
    code.find_frames(&links);

    let address = |index: usize| start + skipped + 4 * index as u64;
    for (index, &word) in code.words.iter().enumerate() {
        let rule = match code.frames[index].and_then(Frame::rule) {
            _ if code.is_root[index] => Rule::ROOT,
            Some(rule) => rule,
            None if word == 0 => Rule::MISSING,
            None if links[index] => IN_LINK,
            None => Rule::FRAME_POINTER,
        };
        emit(address(index)..address(index + 1), rule);
    }
    for index in code.places_of(SIGRETURN) {
        // A handler's return address is looked up less one; a sample in the call, after it.
        emit(
            address(index).saturating_sub(1)..address(index + 2) + 1,
            Rule::SIGNAL,
        );
    }
}

/// Where each instruction of `code`, which is at `start`, leads.
pub fn outline(code: &[u8], start: u64) -> Vec<Outline> {
    let skipped = start.wrapping_neg() % 4;
    let code = Code::new(code.get(skipped as usize..).unwrap_or_default());
    let outline = |index: usize| {
        let (course, distance) = match code.flow(index) {
            _ if matches!(code.words[index], 0 | NOP) => (Course::Padding, None),
            Flow::Next => (Course::Next, None),
            Flow::Branch(distance) => (Course::Next, Some(distance)),
            Flow::Jump(distance) => (Course::Away, Some(distance)),
            Flow::Call(_) => (Course::Call, None),
            Flow::TailCall | Flow::Switch | Flow::Return | Flow::Trap => (Course::Away, None),
        };
        Outline {
            address: start + skipped + 4 * index as u64,
            is_called: code.is_called[index],
            target: distance.and_then(|distance| code.at(index, distance)),
            course,
        }
    };
    (0..code.words.len()).map(outline).collect()
}

/// Whether a function returns in `code`.
pub fn has_return(code: &[u8]) -> bool {
    instructions(code).any(|word| Flow::of(word) == Flow::Return)
}

impl Code {
    fn new(bytes: &[u8]) -> Self {
        let words: Vec<u32> = instructions(bytes).collect();
        let mut code = Self {
            frames: vec![None; words.len()],
            is_root: vec![false; words.len()],
            is_called: vec![false; words.len()],
            effort_left: EFFORT * words.len(),
            words,
        };
        for index in 0..code.words.len() {
            if let Flow::Call(Some(distance)) = code.flow(index)
                && let Some(target) = code.at(index, distance)
            {
                code.is_called[target] = true;
            }
        }
        code
    }

    fn flow(&self, index: usize) -> Flow {
        Flow::of(self.words[index])
    }

    fn at(&self, index: usize, distance: i32) -> Option<usize> {
        let target = index.checked_add_signed(distance as isize)?;
        (target < self.words.len()).then_some(target)
    }

    fn places_of(&self, pair: [u32; 2]) -> Vec<usize> {
        let pairs = self.words.windows(2).enumerate();
        pairs
            .filter(|&(_, words)| words == pair)
            .map(|(index, _)| index)
            .collect()
    }

    /// The first code of a process, and of a thread, as far as its call or jump.
    fn find_roots(&mut self) {
        // `mov x30, #0` follows, since compilers use x29 for other things too.
        let mut roots = self.places_of([ZERO_FP, ZERO_FP + 1]);
        for branch in self.places_of(CLONE).into_iter().map(|index| index + 2) {
            if let Some(&word) = self
                .words
                .get(branch)
                .filter(|&word| word & CBZ_X0.0 == CBZ_X0.1)
                && let Flow::Branch(distance) = Flow::of(word)
            {
                roots.extend(self.at(branch, distance));
            }
        }
        for root in roots {
            for index in (root..self.words.len()).take(32) {
                self.is_root[index] = true;
                if self.flow(index) != Flow::Next {
                    break;
                }
            }
        }
    }

    fn find_frames(&mut self, links: &[bool]) {
        for index in 0..self.words.len() {
            if self.is_called[index] {
                self.follow(index, Frame::ENTRY, Start::Called);
            }
        }
        let mut at_last_switch = None;
        let mut start = Start::AfterBreak;
        for (index, &has_link) in links.iter().enumerate() {
            let may_start = || {
                let ahead = self.words[index..].iter().take(LONGEST_PROLOGUE);
                let mut prologue =
                    ahead.take_while(|&&word| !matches!(Flow::of(word), Flow::Call(_)));
                start != Start::Anywhere || has_link || prologue.any(|&word| stores_link(word))
            };
            if self.frames[index].is_none() && may_start() {
                let as_case = if start == Start::AfterBreak {
                    at_last_switch
                } else {
                    None
                };
                if !as_case.is_some_and(|frame| self.follow(index, frame, Start::Case)) {
                    self.follow(index, Frame::ENTRY, start);
                }
            }
            let flow = self.flow(index);
            if flow == Flow::Switch {
                at_last_switch = self.frames[index].or(at_last_switch);
            }
            start = match flow {
                Flow::Next if self.words[index] == NOP => start,
                Flow::Next | Flow::Branch(_) | Flow::Call(_) => Start::Anywhere,
                _ => Start::AfterBreak,
            };
        }
    }

    /// Tries `frame` at an instruction, and returns whether it fits. What follows each call is a
    /// trial of its own, since the call may never return.
    fn follow(&mut self, from: usize, frame: Frame, start: Start) -> bool {
        let Some(mut trial) = self
            .try_out(from, frame, start)
            .filter(|trial| trial.proves(start))
        else {
            return false;
        };
        let mut after_calls = Vec::new();
        loop {
            for (index, frame) in trial.frames {
                self.frames[index] = Some(frame);
            }
            after_calls.append(&mut trial.after_calls);
            let Some((index, frame)) = after_calls.pop() else {
                return true;
            };
            trial = self
                .try_out(index, frame, Start::Called)
                .unwrap_or_default();
        }
    }

    /// Returns `None` if some frame does not fit.
    fn try_out(&mut self, from: usize, frame: Frame, start: Start) -> Option<Trial> {
        let (mut trial, mut work) = (Trial::default(), vec![(from, frame)]);
        while let Some((index, mut frame)) = work.pop() {
            self.effort_left = self.effort_left.checked_sub(1)?;
            if self.is_root[index] {
                continue;
            }
            if let Some(known) = trial.frames.get(&index).copied().or(self.frames[index]) {
                trial.joins |= self.frames[index].is_some();
                frame = known.agrees_with(frame).then(|| known.shared_with(frame))?;
                if frame == known {
                    continue;
                }
            }
            trial.frames.insert(index, frame);
            let after = frame.after(self.words[index])?;
            let to = |distance| Some((self.at(index, distance)?, after));
            match self.flow(index) {
                Flow::Next => work.extend(to(1)),
                Flow::Branch(distance) => work.extend(to(1).into_iter().chain(to(distance))),
                Flow::Jump(distance) => work.extend(to(distance)),
                Flow::Call(_) => {
                    trial.calls = true;
                    // A case's proof may lie beyond its calls.
                    let list = if start == Start::Case {
                        &mut work
                    } else {
                        &mut trial.after_calls
                    };
                    list.extend(to(1).filter(|&(index, _)| !self.is_called[index]));
                }
                Flow::Return => trial.returns = true,
                Flow::Switch => trial.switches_with_no_frame |= after.is_empty(),
                Flow::TailCall | Flow::Trap => {}
            }
        }
        Some(trial)
    }
}

/// Why an instruction is tried, which decides how much proof it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Called,
    /// A function's start, at a place that the instruction before does not lead to.
    AfterBreak,
    /// A function's start, though the word before leads there. That word may be data.
    Anywhere,
    /// A case of the last switch.
    Case,
}

#[derive(Default)]
struct Trial {
    frames: FxHashMap<usize, Frame>,
    after_calls: Vec<(usize, Frame)>,
    returns: bool,
    /// Whether the code makes a call with its return address saved.
    calls: bool,
    /// Whether the trial reaches code whose frame is known.
    joins: bool,
    switches_with_no_frame: bool,
}

impl Trial {
    fn proves(&self, start: Start) -> bool {
        match start {
            Start::Called => true,
            Start::AfterBreak => self.returns || self.calls || !self.switches_with_no_frame,
            Start::Anywhere => self.returns || self.calls,
            Start::Case => self.returns || self.joins,
        }
    }
}
