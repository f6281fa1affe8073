//! One step by the unwind data itself, with every register and gimli's evaluator.

use gimli::{
    CfaRule, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Register,
    RegisterRule, UnwindContext, UnwindExpression, Value,
};
use profiler_common::{
    address::ElfAddress,
    arch::native::{LAYOUT, Registers},
    indirect,
    rule::{Kind, Rule},
    walk::{Cursor, Memory, WalkEnd},
};

use super::{
    arch,
    arch::{BASE, FP, LINK, SP},
    cfi::{CfiRow, Fde, Frames},
};

const COUNT: usize = Registers::BY_DWARF_NUMBER.len();
/// Expressions can loop.
const MAX_OPERATIONS: u32 = 200;

/// The registers whose values in this frame are known, by DWARF number.
#[derive(Clone, Copy)]
pub struct AllRegisters([Option<u64>; COUNT]);

impl AllRegisters {
    pub fn of_leaf(registers: &Registers) -> Self {
        Self(Registers::BY_DWARF_NUMBER.map(|word| Some(registers.0[word])))
    }

    pub fn of(cursor: &Cursor, memory: &mut impl Memory) -> Self {
        let mut registers = Self([None; COUNT]);
        registers.set(SP, Some(cursor.sp));
        registers.set(FP, Some(cursor.fp));
        registers.set(
            BASE,
            indirect::register(&LAYOUT, LAYOUT.base, cursor, memory).ok(),
        );
        if let Some(link) = LINK {
            registers.set(link, cursor.is_interrupted().then_some(cursor.lr));
        }
        registers
    }

    /// The CFA, if the rule takes it from a register that is known.
    pub fn cfa_by(&self, rule: &Rule) -> Option<u64> {
        let is_named = |&word: &usize| rule.kind == Kind::REGISTER && word == rule.operand as usize;
        let value = self.0[Registers::BY_DWARF_NUMBER.iter().position(is_named)?]?;
        Some(value.wrapping_add_signed(rule.cfa.into()))
    }

    fn get(&self, register: Register) -> Result<u64, WalkEnd> {
        self.0
            .get(usize::from(register.0))
            .copied()
            .flatten()
            .ok_or(WalkEnd::COMPLEX_RULE)
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    /// Returns `None` if the FDE has no row for the address.
    pub fn step<'a>(
        &mut self,
        frames: &Frames<'a>,
        fde: &Fde<'a>,
        address: ElfAddress,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Option<Result<(), WalkEnd>> {
        let mut stepped = None;
        frames.rows(fde, &mut UnwindContext::new(), |row| {
            if row.contains(address.0) {
                stepped = Some(self.follow(frames, fde, row, cursor, memory));
            }
            stepped.is_none()
        });
        stepped
    }

    fn follow(
        &mut self,
        frames: &Frames,
        fde: &Fde,
        row: &CfiRow,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), WalkEnd> {
        let evaluate = |expression: &UnwindExpression<usize>, cfa: Option<u64>, memory: &mut _| {
            let bytes = frames.expression(expression).ok_or(WalkEnd::COMPLEX_RULE)?;
            self.evaluate(bytes, fde, cfa, memory)
        };
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                self.get(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None, memory)?,
        };
        let mut value = |rule: &RegisterRule<usize>, register: Register| match rule {
            RegisterRule::SameValue => self.get(register),
            RegisterRule::Register(other) => self.get(*other),
            RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValExpression(it) => evaluate(it, Some(cfa), memory),
            RegisterRule::Expression(it) => {
                let address = evaluate(it, Some(cfa), memory)?;
                memory.word(address)
            }
            _ => Err(WalkEnd::COMPLEX_RULE),
        };

        let column = fde.cie().return_address_register();
        let pc = match row.register(column) {
            Some(rule) => value(&rule, column)?,
            None if LINK == Some(column) && cursor.is_interrupted() => self.get(column)?,
            None => return Err(WalkEnd::NO_RULE),
        };
        let mut caller = *self;
        caller.set(SP, Some(cfa));
        for (register, rule) in row.registers() {
            caller.set(*register, value(rule, *register).ok());
        }
        let (pc, sp, fp) = (
            arch::code_address(pc),
            caller.get(SP)?,
            caller.get(FP).unwrap_or(0),
        );
        if arch::is_signal_return(fde, row) {
            cursor.switch_to(pc, sp, fp)?;
            cursor.returning = 0;
        } else if fde.is_signal_trampoline() {
            cursor.switch_to(pc, sp, fp)?;
        } else {
            cursor.return_to(pc, sp, fp, Rule::BASE_LOST)?;
        }
        *self = caller;
        Ok(())
    }

    fn evaluate(
        &self,
        bytes: &[u8],
        fde: &Fde,
        cfa: Option<u64>,
        memory: &mut impl Memory,
    ) -> Result<u64, WalkEnd> {
        let expression = Expression(EndianSlice::new(bytes, LittleEndian));
        let mut evaluation = expression.evaluation(fde.cie().encoding());
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(self.get(register)?))
                }
                Ok(EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                }) => evaluation.resume_with_memory(Value::Generic(memory.word(address)?)),
                _ => return Err(WalkEnd::COMPLEX_RULE),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(&Location::Address { address }) => Ok(address),
            _ => Err(WalkEnd::COMPLEX_RULE),
        }
    }
}
