//! Where a function's probes go: on its entry, and on every instruction by which it returns.
//!
//! The kernel's return probes replace return addresses, which crashes Go, and C++ that throws.
//! These probes change nothing on the stack. But one in the middle of an instruction, or on data,
//! would corrupt the program, so code that does not decode cleanly is not timed.

mod aarch64;
mod blocks;
mod line_counts;
mod tail_calls;
#[cfg(test)]
mod tests;
mod x86_64;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use object::elf::EM_AARCH64;
pub use tail_calls::tail_calls;

pub use self::blocks::{Blocks, parts_of};

/// How many instructions outside a function are followed: in its cold parts, and its tail calls.
const MAX_FOLLOWED: usize = 20_000;
const LARGEST_FUNCTION: u64 = 4 << 20;
/// How many instructions may come before the probe on an entry.
const LONGEST_PROLOGUE: usize = 32;

/// A file's code, by ELF address.
pub trait Code {
    fn machine(&self) -> u16;
    /// The code from this address on.
    fn bytes(&self, address: u64) -> &[u8];
    /// The function around this address, if a symbol gives its size.
    fn bounds(&self, address: u64) -> Option<Range<u64>>;
    /// The start of the function around this address, if the unwind data says.
    fn start(&self, address: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flow {
    Next,
    Call,
    Jump(u64),
    Branch(u64),
    /// A switch, or a tail call through a pointer or the PLT.
    Indirect,
    Return,
    Trap,
}

#[derive(Clone, Copy, Debug)]
struct Instruction {
    end: u64,
    flow: Flow,
    can_probe: bool,
    /// Whether the probe on an entry may go after it.
    can_skip: bool,
}

fn decode(code: &dyn Code, address: u64) -> Option<Instruction> {
    address.checked_add(16)?;
    match is_arm(code) {
        true => aarch64::decode(code.bytes(address), address),
        false => x86_64::decode(code.bytes(address), address),
    }
}

fn is_arm(code: &dyn Code) -> bool {
    code.machine() == EM_AARCH64
}

/// The function that is called by the instruction that ends at `end`, if that names one.
pub fn direct_callee(code: &dyn Code, end: u64) -> Option<u64> {
    match is_arm(code) {
        true => aarch64::direct_callee(code.bytes(end.checked_sub(4)?), end - 4),
        false => x86_64::direct_callee(code.bytes(end.checked_sub(5)?), end),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub entry: u64,
    /// The function jumps back to `entry`.
    pub loops: bool,
    /// Or why it can only be counted.
    pub returns: Result<Vec<u64>, &'static str>,
    /// Some calls may leave by a way that cannot be followed.
    pub may_escape: bool,
}

/// Fails, with the reason, if the function cannot even be counted.
pub fn plan(code: &dyn Code, start: u64, is_go: bool) -> Result<Plan, &'static str> {
    let checked = is_go.then(|| after_stack_check(code, start)).flatten();
    let first = checked.unwrap_or(start);
    let entry =
        first_to_probe(code, first).ok_or("the kernel cannot probe its first instruction")?;

    let mut walk = Walk::new(code, start);
    let is_clean = walk.run(start).is_some();
    let loops = walk.own_targets.range(first..=entry).next().is_some();
    let returns = match walk.returns() {
        _ if !is_clean => {
            Err("not all its code can be decoded, so its returns cannot be probed safely")
        }
        all if all.iter().any(|&address| walk.is_inside_another(address)) => {
            Err("its instructions overlap")
        }
        all if !all.is_empty() => Ok(all),
        _ if walk.may_escape => {
            Err("it leaves by a way that cannot be followed, such as a tail call to another file")
        }
        _ => Err("it never returns"),
    };
    if loops && (returns.is_err() || walk.may_escape) {
        return Err("it loops back to its first instruction, and rounds cannot be told from calls");
    }
    Ok(Plan {
        entry,
        loops,
        returns,
        may_escape: walk.may_escape,
    })
}

/// The instructions from an address on, until one does not decode.
fn straight_on(code: &dyn Code, start: u64) -> impl Iterator<Item = (u64, Instruction)> {
    let at = move |address| Some((address, decode(code, address)?));
    std::iter::successors(at(start), move |(_, last)| at(last.end))
}

fn first_to_probe(code: &dyn Code, start: u64) -> Option<u64> {
    let mut prologue = straight_on(code, start).take(LONGEST_PROLOGUE);
    let (address, found) = prologue.find(|(_, instruction)| {
        instruction.can_probe || !instruction.can_skip || instruction.flow != Flow::Next
    })?;
    found.can_probe.then_some(address)
}

/// A Go function begins by checking its stack. To grow it, or to yield, it calls the runtime and
/// then starts again, so only what follows the check runs once for each call.
fn after_stack_check(code: &dyn Code, start: u64) -> Option<u64> {
    let starts_again = |target: u64| {
        let flows = straight_on(code, target)
            .take(128)
            .map(|(_, instruction)| instruction.flow);
        let mut flows = flows.filter(|&flow| flow != Flow::Next);
        flows.next() == Some(Flow::Call) && flows.next() == Some(Flow::Jump(start))
    };
    let prologue = straight_on(code, start)
        .take(10)
        .map(|(_, instruction)| instruction);
    let prologue =
        prologue.take_while(|instruction| matches!(instruction.flow, Flow::Next | Flow::Branch(_)));
    let checks = prologue
        .filter(|instruction| matches!(instruction.flow, Flow::Branch(to) if starts_again(to)));
    checks.last().map(|check| check.end)
}

/// Follows a function wherever it can go without a call. The returns of a function that it jumps
/// to are its own too: they have the stack pointer that it began with.
struct Walk<'a> {
    code: &'a dyn Code,
    own: Option<Range<u64>>,
    seen: BTreeMap<u64, Instruction>,
    pending: Vec<u64>,
    /// Whether a function decodes cleanly from end to end, by the function's start.
    swept: BTreeMap<u64, bool>,
    /// Where the jumps in the function itself go.
    own_targets: BTreeSet<u64>,
    followed: usize,
    may_escape: bool,
}

impl<'a> Walk<'a> {
    fn new(code: &'a dyn Code, start: u64) -> Self {
        Self {
            code,
            own: code.bounds(start),
            seen: BTreeMap::new(),
            pending: Vec::new(),
            swept: BTreeMap::new(),
            own_targets: BTreeSet::new(),
            followed: 0,
            may_escape: false,
        }
    }

    /// Goes on after what does not decode, to find every loop, but fails in the end.
    fn run(&mut self, start: u64) -> Option<()> {
        let mut outcome = Some(());
        self.pending.push(start);
        while let Some(address) = self.pending.pop() {
            if !self.seen.contains_key(&address) {
                outcome = outcome.and(self.visit(address));
            }
        }
        outcome
    }

    fn visit(&mut self, address: u64) -> Option<()> {
        let is_own = self.own.as_ref().is_some_and(|own| own.contains(&address));
        self.followed += usize::from(!is_own);
        if !is_own && self.followed > MAX_FOLLOWED {
            self.may_escape = true;
            return Some(());
        }
        let instruction = decode(self.code, address)?;
        self.seen.insert(address, instruction);
        let Instruction { end, flow, .. } = instruction;
        let bounds = if is_own {
            self.own.clone()
        } else {
            self.code.bounds(address)
        };

        if let Flow::Jump(target) | Flow::Branch(target) = flow {
            self.pending.push(target);
            if is_own || self.own.is_none() {
                self.own_targets.insert(target);
            }
        }
        self.may_escape |= flow == Flow::Indirect || flow == Flow::Return && !instruction.can_probe;
        let goes_on = match (flow, &bounds) {
            (Flow::Jump(_) | Flow::Indirect | Flow::Return | Flow::Trap, _) => false,
            (_, Some(bounds)) => end < bounds.end,
            // It may never return, and then anything may come next.
            (Flow::Call, None) => {
                let start = self.code.start(address);
                self.may_escape |= start.is_none();
                start.is_some() && start == self.code.start(end)
            }
            (_, None) => true,
        };
        if goes_on {
            self.pending.push(end);
        }
        // No jump shows the way to a switch's cases, or to the handlers of a call's exceptions.
        match (flow, bounds) {
            (Flow::Call | Flow::Indirect, Some(bounds)) => self.sweep(bounds).then_some(()),
            _ => Some(()),
        }
    }

    /// Takes in the whole of a function, unless it has data among its instructions.
    fn sweep(&mut self, bounds: Range<u64>) -> bool {
        *self.swept.entry(bounds.start).or_insert_with(|| {
            let all = straight_on(self.code, bounds.start);
            let end = bounds
                .end
                .min(bounds.start.saturating_add(LARGEST_FUNCTION));
            let all: Vec<_> = all.take_while(|&(address, _)| address < end).collect();
            let is_clean = all.last().is_some_and(|(_, last)| last.end == bounds.end);
            if is_clean {
                self.pending.extend(all.iter().map(|&(address, _)| address));
            }
            is_clean
        })
    }

    fn returns(&self) -> Vec<u64> {
        let returns = self
            .seen
            .iter()
            .filter(|(_, instruction)| instruction.flow == Flow::Return && instruction.can_probe);
        returns.map(|(address, _)| *address).collect()
    }

    fn is_inside_another(&self, address: u64) -> bool {
        let mut before = self.seen.range(address.saturating_sub(15)..address);
        before.any(|(_, instruction)| instruction.end > address)
    }
}
