//! What an instruction does to the stack pointer, the frame pointer and the link register.

use profiler_common::rule::{Kind, Rule};

use super::{operation::Operation, transfer::Transfer};

pub const FP: u32 = 29;
pub const LINK: u32 = 30;
pub const SP: u32 = 31;

/// Where an instruction goes next. Distances are in instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch(i32),
    Jump(i32),
    /// Through x16 or x17, which the ABI sets aside for reaching other functions.
    TailCall,
    /// Through another register.
    Switch,
    Call(Option<i32>),
    Return,
    Trap,
}

pub fn bits(word: u32, low: u32, count: u32) -> u32 {
    (word >> low) & ((1 << count) - 1)
}

pub fn signed(word: u32, low: u32, count: u32) -> i32 {
    (word << (32 - low - count)) as i32 >> (32 - count)
}

impl Flow {
    pub fn of(word: u32) -> Self {
        match word >> 24 {
            0x14..=0x17 => Self::Jump(signed(word, 0, 26)),
            0x94..=0x97 => Self::Call(Some(signed(word, 0, 26))),
            // b.cond, cbz and cbnz; tbz and tbnz.
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Self::Branch(signed(word, 5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Self::Branch(signed(word, 5, 14)),
            // Each with its forms that authenticate.
            0xd6 | 0xd7 => match bits(word, 21, 3) {
                0 if matches!(bits(word, 5, 5), 16 | 17) => Self::TailCall,
                0 => Self::Switch,
                1 => Self::Call(None),
                2 if matches!(bits(word, 5, 5), LINK | 31) => Self::Return,
                _ => Self::Trap,
            },
            // brk and hlt; udf.
            0xd4 if bits(word, 21, 3) != 0 => Self::Trap,
            0x00 => Self::Trap,
            _ => Self::Next,
        }
    }
}

/// Where one of the caller's registers is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Kept {
    in_register: bool,
    /// The saved copy's offset from the CFA, or zero if there is none.
    slot: i32,
}

/// What a function has done so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// How far below the CFA the stack pointer is, if that is fixed.
    sp: Option<i32>,
    /// The same for the frame pointer, once it points into this frame.
    fp: Option<i32>,
    caller_fp: Kept,
    return_address: Kept,
    constant: Option<Constant>,
    parked: Option<Parked>,
}

/// Another register that points into the frame. The stack pointer may be restored from it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Parked {
    register: u32,
    depth: i32,
    /// Whether it was a plain copy of the stack pointer, and so less likely a local's address.
    is_copy: bool,
}

impl Parked {
    fn is_preserved(self) -> bool {
        self.register >= 19
    }
}

/// A constant that was just moved into a register. It may be the size of a large frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Constant {
    register: u32,
    value: i32,
}

const UNTOUCHED: Kept = Kept {
    in_register: true,
    slot: 0,
};

impl Frame {
    pub const ENTRY: Self = Self {
        sp: Some(0),
        fp: None,
        caller_fp: UNTOUCHED,
        return_address: UNTOUCHED,
        constant: None,
        parked: None,
    };

    pub fn rule(self) -> Option<Rule> {
        let by_sp = self.sp.map(|cfa| (Kind::SP, cfa));
        let by_fp = self.fp.map(|cfa| (Kind::FP, cfa));
        // V8's frames have the pair on top. Its callees move the stack pointer.
        let on_top = by_fp.filter(|&(_, cfa)| cfa == 16);
        let (kind, cfa) = on_top
            .or(by_sp)
            .or(by_fp)
            .or(self.parked.map(|parked| (Kind::REGISTER, parked.depth)))?;
        let slot = |kept: Kept| (kept.in_register || kept.slot != 0).then_some(kept.slot);
        let (fp, ra) = (slot(self.caller_fp)?, slot(self.return_address)?);
        // With nothing on the stack, the caller's base register can only be where it was.
        let operand = if self.sp == Some(0) {
            0
        } else {
            Rule::BASE_LOST
        };
        let operand = match self.parked {
            Some(parked) if kind == Kind::REGISTER => parked.register as i16,
            _ => operand,
        };
        Some(Rule {
            kind,
            operand,
            cfa,
            fp,
            ra,
        })
    }

    /// Whether it could return now.
    pub fn is_empty(self) -> bool {
        Self {
            parked: None,
            ..self
        } == Self::ENTRY
    }

    /// Whether one rule suits both, where two paths meet.
    pub fn agrees_with(self, other: Self) -> bool {
        let by_fp = |frame: Self| Self { sp: None, ..frame }.rule();
        let has_anchor = self.fp.is_some() || self.parked.is_some();
        self.rule() == other.rule() || (has_anchor && by_fp(self) == by_fp(other))
    }

    /// What holds on both of two paths that agree.
    pub fn shared_with(self, other: Self) -> Self {
        let sp = if self.sp == other.sp { self.sp } else { None };
        let fp = if self.fp == other.fp { self.fp } else { None };
        let parked = if self.parked == other.parked {
            self.parked
        } else {
            None
        };
        Self {
            sp,
            fp,
            parked,
            ..self
        }
    }

    /// The frame after an instruction, or `None` if no function would run it in this frame.
    pub fn after(mut self, word: u32) -> Option<Self> {
        let flow = Flow::of(word);
        if flow != Flow::Next {
            self.constant = None;
        }
        match flow {
            Flow::Return if !self.is_empty() => return None,
            Flow::Call(_) => {
                self.overwrite(LINK);
                self.parked.take_if(|parked| !parked.is_preserved());
            }
            Flow::Next if Transfer::is(word) => self.transfer(word)?,
            Flow::Next => self.compute(word),
            _ => {}
        }
        let is_sane = self.sp.is_none_or(|depth| (0..1 << 30).contains(&depth));
        (is_sane && self.rule().is_some()).then_some(self)
    }

    fn kept(&mut self, register: u32) -> Option<&mut Kept> {
        match register {
            FP => Some(&mut self.caller_fp),
            LINK => Some(&mut self.return_address),
            _ => None,
        }
    }

    fn depth(&self, register: u32) -> Option<i32> {
        match register {
            SP => self.sp,
            FP => self.fp,
            _ => self
                .parked
                .filter(|parked| parked.register == register)
                .map(|parked| parked.depth),
        }
    }

    fn overwrite(&mut self, register: u32) {
        if let Some(kept) = self.kept(register) {
            kept.in_register = false;
        }
        if register == FP {
            self.fp = None;
        }
        self.parked.take_if(|parked| parked.register == register);
        self.constant = self
            .constant
            .filter(|constant| constant.register != register);
    }

    /// `to = from + amount`
    fn add(&mut self, to: u32, from: u32, amount: i32) {
        let depth = self.depth(from).and_then(|depth| depth.checked_sub(amount));
        self.overwrite(to);
        match to {
            SP => self.sp = depth,
            FP => self.fp = depth,
            LINK => {}
            register => {
                let is_copy = from == SP && amount == 0;
                let new = depth.map(|depth| Parked {
                    register,
                    depth,
                    is_copy,
                });
                let candidates = new.into_iter().chain(self.parked);
                self.parked =
                    candidates.max_by_key(|parked| (parked.is_copy, parked.is_preserved()));
            }
        }
    }

    fn compute(&mut self, word: u32) {
        match Operation::of(word) {
            Operation::Add { to, from, amount } => self.add(to, from, amount),
            Operation::Constant { to, value } => {
                self.overwrite(to);
                // Compilers keep x12 and its neighbours for this.
                if (9..18).contains(&to) {
                    self.constant = Some(Constant {
                        register: to,
                        value,
                    });
                }
            }
            Operation::MoveSp { by, sign } => {
                let known = self.constant.filter(|constant| constant.register == by);
                self.sp = (self.sp.zip(known)).map(|(sp, known)| sp - sign * known.value);
            }
            Operation::LoseSp => self.sp = None,
            Operation::Overwrite(register) => self.overwrite(register),
            Operation::Other => {}
        }
    }

    fn transfer(&mut self, word: u32) -> Option<()> {
        let Some(transfer) = Transfer::of(word) else {
            return Some(());
        };
        let first = transfer
            .offset
            .and_then(|offset| offset.checked_sub(self.depth(transfer.base)?));
        let first = if transfer.is_whole { first } else { None };
        for (register, past) in transfer.registers.into_iter().zip([0, 8]) {
            let slot = first.map(|first| first.saturating_add(past));
            match register {
                Some(register) if transfer.is_load => self.load(register, slot),
                Some(register) => self.store(register, slot)?,
                None => {}
            }
        }
        if transfer.write_back != 0 {
            self.add(transfer.base, transfer.base, transfer.write_back);
        }
        Some(())
    }

    fn load(&mut self, register: u32, slot: Option<i32>) {
        self.overwrite(register);
        if let Some(kept) = self
            .kept(register)
            .filter(|kept| kept.slot != 0 && Some(kept.slot) == slot)
        {
            *kept = UNTOUCHED;
        }
    }

    fn store(&mut self, register: u32, slot: Option<i32>) -> Option<()> {
        if let (Some(kept), Some(slot @ ..0)) = (self.kept(register), slot) {
            match (kept.in_register, register) {
                (true, _) if kept.slot == 0 => kept.slot = slot,
                // The next function's prologue, after a call that does not return.
                (false, LINK) => return None,
                _ => {}
            }
        }
        Some(())
    }
}
