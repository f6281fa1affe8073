//! The rule at one instruction of generated code, from the instructions that run after it.
//!
//! They are run on symbols, along each path in turn, until one returns. Where the link register and
//! the frame pointer then came from is the rule.

use std::ops::Range;

use profiler_common::{
    arch::aarch64::instruction::Pattern,
    rule::{Kind, Rule},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    effect::{FP, Flow, LINK, SP, bits},
    operation::Operation,
    transfer::Transfer,
};
use crate::stacks::unwind::Ahead;

/// How much code is read at a time.
const BLOCK: u64 = 512;
/// A method's own frame size takes over if its end is far off.
const MAX_IN_METHOD: usize = 512;
const MAX_IN_STUB: usize = 4096;
/// A path that stores these registers in more places is given up.
const MAX_STORED: usize = 32;

/// `mov x13, sp` or `mov x19, sp`, as HotSpot's adapters note their caller's stack pointer.
const NOTES_SP: [u32; 2] = [0x9100_03ed, 0x9100_03f3];
/// `ldr x8, [x12, #N]`, with which those adapters end. If the stack pointer was noted before the
/// start, the rule's kind is `REGISTER`.
const LOADS_ENTRY: Pattern = Pattern::with_amount(0xf940_0188);
/// `adrp` and `movk`, which build the address of a far jump.
const AIMS_AT_PAGE: Pattern = Pattern::except(0x9000_0000, 0x60ff_ffff);
const AIMS_HIGH: Pattern = Pattern::except(0xf280_0000, 0x007f_ffff);
/// `ld1` and `st1` of whole vectors, which then move the stack pointer.
const MOVES_VECTORS: Pattern = Pattern::except(0x0c80_03e0, 0x405f_fc1f);

/// An offset from the stack pointer or the frame pointer, as those were at the start.
type Place = (Kind, i32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    Unknown,
    /// What the link register had at the start.
    Link,
    Address(Place),
    /// What was in memory at the start.
    At(Place),
}

#[derive(Clone)]
struct Path {
    at: u64,
    registers: [Value; 32],
    /// The return addresses and frame pointers that it has stored, and what has overwritten them.
    stored: Vec<(Place, Value)>,
    noted_sp: Option<Place>,
    /// See `Ahead::pushed`.
    pushed: Option<i32>,
}

/// `read` fills its buffer with the code at an address, and `code` bounds the function.
pub fn look_ahead(
    pc: u64,
    code: Range<u64>,
    is_method: bool,
    read: impl Fn(u64, &mut [u8]) -> bool,
) -> Ahead {
    let mut blocks = FxHashMap::default();
    let mut word_at = |at: u64| {
        let offset = code.contains(&at).then(|| at - code.start)?;
        let block = blocks.entry(offset / BLOCK).or_insert_with(|| {
            let start = at - offset % BLOCK;
            let mut bytes = vec![0; (code.end - start).min(BLOCK) as usize];
            read(start, &mut bytes).then_some(bytes)
        });
        let bytes = block.as_ref()?.get((offset % BLOCK) as usize..)?;
        Some(u32::from_le_bytes(*bytes.first_chunk()?))
    };
    let (mut paths, mut seen) = (vec![Path::new(pc)], FxHashSet::default());
    let most = if is_method {
        MAX_IN_METHOD
    } else {
        MAX_IN_STUB
    };
    let mut first_pushed = None;
    while let Some(mut path) = paths.pop() {
        while seen.len() < most
            && path.stored.len() <= MAX_STORED
            && path.place(SP, 0).or(path.place(FP, 0)).is_some()
            && seen.insert((path.at, path.place(SP, 0), path.registers[LINK as usize]))
            && let Some(word) = word_at(path.at)
        {
            let at = path.at;
            let to = |distance: i32| at.wrapping_add_signed(4 * i64::from(distance));
            path.at = to(1);
            let rule = match Flow::of(word) {
                Flow::Next => {
                    path.run(word);
                    continue;
                }
                Flow::Call(_) => {
                    path.registers[..19].fill(Value::Unknown);
                    path.registers[LINK as usize] = Value::Unknown;
                    continue;
                }
                Flow::Branch(distance) => {
                    let at = to(distance);
                    paths.push(Path { at, ..path.clone() });
                    continue;
                }
                Flow::Jump(distance) if code.contains(&to(distance)) => {
                    path.at = to(distance);
                    continue;
                }
                Flow::Return => path.rule(),
                // Only a method is sure to have no frame when it jumps out.
                Flow::Jump(_) => path.rule().filter(|rule| is_method || rule.ra != 0),
                Flow::Switch | Flow::TailCall => {
                    let before = [to(-2), to(-1)].map(|at| word_at(at).unwrap_or(0));
                    path.rule_at_jump(before, is_method)
                }
                Flow::Trap => None,
            };
            if rule.is_some() {
                let pushed = path.pushed.map(|bytes| bytes as u64);
                return Ahead { rule, pushed };
            }
            break;
        }
        first_pushed.get_or_insert(path.pushed);
    }
    Ahead {
        rule: None,
        pushed: first_pushed.flatten().map(|bytes| bytes as u64),
    }
}

impl Path {
    fn new(at: u64) -> Self {
        let mut registers = [Value::Unknown; 32];
        registers[FP as usize] = Value::Address((Kind::FP, 0));
        registers[LINK as usize] = Value::Link;
        registers[SP as usize] = Value::Address((Kind::SP, 0));
        Self {
            at,
            registers,
            stored: Vec::new(),
            noted_sp: None,
            pushed: Some(0),
        }
    }

    fn place(&self, register: u32, offset: i32) -> Option<Place> {
        match self.registers[register as usize] {
            Value::Address((base, before)) => Some((base, before.checked_add(offset)?)),
            _ => None,
        }
    }

    /// The rule at the start, if the path has come to where the function has no frame.
    fn rule(&self) -> Option<Rule> {
        let (kind, cfa) = self.place(SP, 0).filter(|&(_, cfa)| cfa >= 0)?;
        let slot = |register: u32, untouched: Value| match self.registers[register as usize] {
            Value::At((base, at)) if base == kind && (0..cfa).contains(&at) => Some(at - cfa),
            value => (value == untouched).then_some(0),
        };
        Some(Rule {
            kind,
            cfa,
            fp: slot(FP, Value::Address((Kind::FP, 0)))?,
            ra: slot(LINK, Value::Link)?,
            ..Rule::MISSING
        })
    }

    /// The same at a jump through a register, given the two instructions before it.
    fn rule_at_jump(&mut self, [earlier, last]: [u32; 2], is_method: bool) -> Option<Rule> {
        if LOADS_ENTRY.is(last) {
            let Some(sp) = self.noted_sp else {
                let is_straight = self.registers[LINK as usize] == Value::Link;
                return is_straight.then_some(Rule {
                    kind: Kind::REGISTER,
                    ..Rule::MISSING
                });
            };
            self.registers[SP as usize] = Value::Address(sp);
            return self.rule();
        }
        let is_far = AIMS_AT_PAGE.is(earlier) || AIMS_HIGH.is(last);
        (self.rule()).filter(|rule| is_method && is_far || rule.ra != 0)
    }

    fn set(&mut self, register: u32, place: Option<Place>) {
        self.registers[register as usize] = place.map_or(Value::Unknown, Value::Address);
        match place {
            _ if register != SP => {}
            Some((Kind::SP, bytes)) => self.pushed = self.pushed.map(|most| most.max(bytes)),
            Some(_) => {}
            None => self.pushed = None,
        }
    }

    fn run(&mut self, word: u32) {
        if MOVES_VECTORS.is(word) {
            let count = match bits(word, 12, 4) {
                0b0111 => Some(1),
                0b1010 => Some(2),
                0b0110 => Some(3),
                0b0010 => Some(4),
                _ => None,
            };
            // With any other register than this, that register has the amount.
            let count = count.filter(|_| bits(word, 16, 5) == 31);
            let sp = count.and_then(|count| self.place(SP, count * (8 << bits(word, 30, 1))));
            return self.set(SP, sp);
        }
        if Transfer::is(word) {
            return Transfer::of(word).map_or((), |transfer| self.transfer(&transfer));
        }
        if NOTES_SP.contains(&word) {
            self.noted_sp = self.place(SP, 0);
        }
        match Operation::of(word) {
            Operation::Add { to, from, amount } => self.set(to, self.place(from, amount)),
            Operation::MoveSp { .. } | Operation::LoseSp => self.set(SP, None),
            Operation::Constant { to, .. } | Operation::Overwrite(to) if to != SP => {
                self.set(to, None);
            }
            _ => {}
        }
    }

    fn transfer(&mut self, transfer: &Transfer) {
        let base = self.place(transfer.base, transfer.write_back);
        let places = [0, 8].map(|past| {
            let offset = transfer.offset.filter(|_| transfer.is_whole)?;
            self.place(transfer.base, offset + past)
        });
        for (register, place) in transfer.registers.into_iter().zip(places) {
            let known = self.stored.iter().position(|&(at, _)| Some(at) == place);
            match (register.map(|register| register as usize), known) {
                (None | Some(31), _) => {}
                (Some(register), Some(known)) if transfer.is_load => {
                    self.registers[register] = self.stored[known].1;
                }
                (Some(register), None) if transfer.is_load => {
                    self.registers[register] = place.map_or(Value::Unknown, Value::At);
                }
                (Some(register), Some(known)) => self.stored[known].1 = self.registers[register],
                (Some(register @ 29..), None) => {
                    let value = self.registers[register];
                    self.stored.extend(place.map(|place| (place, value)));
                    // The start was before a frame was made, so nothing is known of its size.
                    if value == Value::Link {
                        self.pushed = None;
                    }
                }
                _ => {}
            }
        }
        if transfer.write_back != 0 {
            self.set(transfer.base, base);
        }
    }
}
