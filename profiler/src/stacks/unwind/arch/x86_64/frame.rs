//! What a function has done with its registers so far, followed one instruction at a time.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use profiler_common::rule::{Kind, Rule};

use super::framed;

// Registers go by their numbers in instructions.
const RBX: usize = 3;
const RSP: usize = 4;
const RBP: usize = 5;
const PRESERVED: [usize; 5] = [RBX, 12, 13, 14, 15];
const SCRATCH: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
/// Which word of the kernel's registers holds each.
const WORDS: [i16; 16] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];

/// Where one of the caller's registers is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Kept {
    in_register: bool,
    /// The saved copy's offset from the CFA, or zero if there is none.
    slot: i32,
}

const UNTOUCHED: Kept = Kept {
    in_register: true,
    slot: 0,
};

impl Kept {
    /// As a rule gives it.
    fn place(self) -> Option<i32> {
        if self.in_register {
            Some(0)
        } else {
            (self.slot != 0).then_some(self.slot)
        }
    }

    fn shared_with(self, other: Self) -> Self {
        Self {
            in_register: self.in_register && other.in_register,
            slot: if self.slot == other.slot {
                self.slot
            } else {
                0
            },
        }
    }
}

/// A pointer into the frame, stored on the stack after the stack pointer was given up.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Parked {
    above_sp: i32,
    depth: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// How far below the CFA each register points, if that is fixed.
    depths: [Option<i32>; 16],
    caller_fp: Kept,
    caller_base: Kept,
    parked: Option<Parked>,
    /// The register that has the return address, while that is off the stack.
    popped: Option<u8>,
}

fn number(register: Register) -> Option<usize> {
    register.is_gpr64().then(|| register.number())
}

impl Frame {
    pub const ENTRY: Self = {
        let mut depths = [None; 16];
        depths[RSP] = Some(8);
        Self {
            depths,
            caller_fp: UNTOUCHED,
            caller_base: UNTOUCHED,
            parked: None,
            popped: None,
        }
    };

    /// Whether it could return now.
    pub fn is_empty(&self) -> bool {
        self.depths[RSP] == Some(8) && self.caller_fp.in_register
    }

    /// Whether a call from here would break the ABI, with no frame pointer to make up for it.
    pub fn is_misaligned(&self) -> bool {
        self.depths[RBP].is_none() && self.depths[RSP].is_some_and(|depth| depth % 16 != 0)
    }

    /// Where the caller's base register is, as `Rule::operand`.
    pub fn base(&self) -> i16 {
        let place = self
            .caller_base
            .place()
            .and_then(|place| place.try_into().ok());
        place.unwrap_or(Rule::BASE_LOST)
    }

    pub fn rule(&self) -> Option<Rule> {
        let fp = self.caller_fp.place()?;
        let with = |kind, operand, cfa| Rule {
            operand,
            ..framed(kind, cfa, fp)
        };
        if let Some(register) = self.popped {
            return (fp == 0).then(|| with(Kind::POPPED, WORDS[usize::from(register)], 0));
        }
        let by = |&register: &usize| {
            Some(with(
                Kind::REGISTER,
                WORDS[register],
                self.depths[register]?,
            ))
        };
        let parked = || {
            let Parked { above_sp, depth } = self.parked?;
            Some(with(Kind::AT_SP, above_sp.try_into().ok()?, depth))
        };
        // In the order of how surely a walk has what they need.
        (self.depths[RBP].map(|cfa| framed(Kind::FP, cfa, fp)))
            .or(self.depths[RSP].map(|cfa| framed(Kind::SP, cfa, fp)))
            .or_else(parked)
            .or_else(|| PRESERVED.iter().chain(&SCRATCH).find_map(by))
    }

    /// Keeps what holds on another path too. `None` if the two cannot meet.
    pub fn meet(&mut self, other: &Self) -> Option<()> {
        for (depth, other) in self.depths.iter_mut().zip(other.depths) {
            depth.take_if(|depth| Some(*depth) != other);
        }
        self.parked.take_if(|parked| Some(*parked) != other.parked);
        self.caller_fp = self.caller_fp.shared_with(other.caller_fp);
        self.caller_base = self.caller_base.shared_with(other.caller_base);
        (self.popped == other.popped).then_some(())
    }

    /// Runs an instruction. `None` if that loses the return address.
    pub fn run(
        &mut self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> Option<()> {
        let (to, from) = (
            number(instruction.op0_register()),
            number(instruction.op1_register()),
        );
        let base = number(instruction.memory_base())
            .filter(|_| instruction.memory_index() == Register::None);
        let offset = instruction.memory_displacement64() as i32;
        let is_constant = matches!(
            instruction.op1_kind(),
            OpKind::Immediate8to64 | OpKind::Immediate32to64
        );
        let amount = || instruction.immediate(1) as i32;
        match (instruction.mnemonic(), to, from, base) {
            (Mnemonic::Mov, Some(to), Some(from), _) => self.add(to, from, 0)?,
            (Mnemonic::Mov, Some(to), None, Some(base)) => self.load(to, base, offset)?,
            (Mnemonic::Mov, None, Some(from), Some(base)) => self.store(from, base, offset),
            (Mnemonic::Lea, Some(to), _, Some(base)) => self.add(to, base, offset)?,
            (Mnemonic::Add, Some(to), ..) if is_constant => self.add(to, to, amount())?,
            (Mnemonic::Sub, Some(to), ..) if is_constant => {
                self.add(to, to, amount().checked_neg()?)?
            }
            (Mnemonic::Push, Some(register), ..) => self.push(register)?,
            (Mnemonic::Pop, Some(register), ..) => self.pop(register)?,
            (Mnemonic::Leave, ..) => {
                self.add(RSP, RBP, 0)?;
                self.pop(RBP)?;
            }
            (Mnemonic::Call, ..) => SCRATCH
                .iter()
                .try_for_each(|&register| self.set(register, None))?,
            (Mnemonic::Push | Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, ..) => {
                self.add(RSP, RSP, instruction.stack_pointer_increment())?;
            }
            _ => {
                for used in info.info(instruction).used_registers() {
                    if let Some(register) = number(used.register().full_register())
                        && !matches!(
                            used.access(),
                            OpAccess::Read | OpAccess::CondRead | OpAccess::None
                        )
                    {
                        self.set(register, None)?;
                    }
                }
            }
        }
        // Only a `pop` takes the return address off the stack and keeps it.
        self.depths[RSP]
            .is_none_or(|depth| depth >= 8)
            .then_some(())
    }

    fn kept(&mut self, register: usize) -> Option<&mut Kept> {
        match register {
            RBP => Some(&mut self.caller_fp),
            RBX => Some(&mut self.caller_base),
            _ => None,
        }
    }

    fn set(&mut self, register: usize, depth: Option<i32>) -> Option<()> {
        self.depths[register] = depth;
        if let Some(kept) = self.kept(register) {
            kept.in_register = false;
        }
        if register == RSP {
            self.parked = None;
        }
        (self.popped != Some(register as u8)).then_some(())
    }

    /// `to = from + amount`
    fn add(&mut self, to: usize, from: usize, amount: i32) -> Option<()> {
        let parked = self.parked;
        self.set(
            to,
            self.depths[from].and_then(|depth| depth.checked_sub(amount)),
        )?;
        if let (RSP, RSP, Some(parked)) = (to, from, parked) {
            let above_sp = parked
                .above_sp
                .checked_sub(amount)
                .filter(|&above| above >= 0);
            self.parked = above_sp.map(|above_sp| Parked { above_sp, ..parked });
        }
        Some(())
    }

    /// The offset of `base + offset` from the CFA.
    fn slot(&self, base: usize, offset: i32) -> Option<i32> {
        offset
            .checked_sub(self.depths[base]?)
            .filter(|&slot| slot < -8 && slot % 8 == 0)
    }

    fn store(&mut self, register: usize, base: usize, offset: i32) {
        if let (Some(slot), Some(kept)) = (self.slot(base, offset), self.kept(register))
            && *kept == UNTOUCHED
        {
            kept.slot = slot;
        }
        if base == RSP && self.depths[RSP].is_none() {
            self.parked.take_if(|parked| parked.above_sp == offset);
            let parked = self.depths[register].map(|depth| Parked {
                above_sp: offset,
                depth,
            });
            self.parked = self.parked.or(parked);
        }
    }

    fn load(&mut self, register: usize, base: usize, offset: i32) -> Option<()> {
        let slot = self.slot(base, offset);
        let parked = self
            .parked
            .filter(|parked| base == RSP && parked.above_sp == offset);
        self.set(register, parked.map(|parked| parked.depth))?;
        if let Some(kept) = self.kept(register).filter(|kept| Some(kept.slot) == slot) {
            *kept = UNTOUCHED;
        }
        Some(())
    }

    fn push(&mut self, register: usize) -> Option<()> {
        // V8 moves the return address to add or drop arguments. The frame is then counted from there.
        if self.popped == Some(register as u8) {
            let moved = |kept: Kept| Kept { slot: 0, ..kept };
            (self.caller_fp, self.caller_base) = (moved(self.caller_fp), moved(self.caller_base));
            (self.depths, self.popped) = (Self::ENTRY.depths, None);
            return Some(());
        }
        self.add(RSP, RSP, -8)?;
        self.store(register, RSP, 0);
        Some(())
    }

    fn pop(&mut self, register: usize) -> Option<()> {
        let is_return_address = self.depths[RSP] == Some(8);
        self.load(register, RSP, 0)?;
        if is_return_address {
            (self.depths, self.popped) = ([None; 16], Some(register as u8));
        } else if register != RSP {
            self.add(RSP, RSP, 8)?;
        }
        Some(())
    }
}
