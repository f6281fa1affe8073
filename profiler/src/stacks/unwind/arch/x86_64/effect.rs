//! What an instruction does to the stack and frame pointers, and so to the rule that holds.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use profiler_common::rule::{Kind, Rule};

use super::framed;

/// The rule at a function's first instruction, and at its `ret`.
pub const ENTRY: Rule = framed(Kind::SP, 8, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    None,
    /// `rsp += n`
    MoveSp(i32),
    PushFp,
    PopFp,
    /// `rbp = rsp + n`
    FpFromSp(i32),
    /// `rsp = rbp + n`
    SpFromFp(i32),
    Leave,
    /// `xor ebp, ebp`, which is how the ABI marks the outermost frame.
    ZeroFp,
    ChangeFp,
    ChangeSp,
}

impl Effect {
    pub fn of(instruction: &Instruction, info: &mut InstructionInfoFactory) -> Self {
        use Register::{RBP, RSP};
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let amount = || match instruction.op1_kind() {
            OpKind::Immediate8to64 | OpKind::Immediate32to64 => {
                Some(instruction.immediate(1) as i32)
            }
            _ => None,
        };
        let lea = (instruction.memory_index() == Register::None).then(|| instruction.memory_base());
        let displacement = instruction.memory_displacement64() as i32;
        match (instruction.mnemonic(), to) {
            (Mnemonic::Call | Mnemonic::Ret, _) => return Self::None,
            (Mnemonic::Leave, _) => return Self::Leave,
            (Mnemonic::Push, RBP) => return Self::PushFp,
            (Mnemonic::Pop, RBP) => return Self::PopFp,
            (Mnemonic::Pop, RSP) => return Self::ChangeSp,
            (Mnemonic::Add, RSP) => return amount().map_or(Self::ChangeSp, Self::MoveSp),
            (Mnemonic::Sub, RSP) => {
                return amount()
                    .and_then(i32::checked_neg)
                    .map_or(Self::ChangeSp, Self::MoveSp);
            }
            (Mnemonic::Mov, RBP) if from == RSP => return Self::FpFromSp(0),
            (Mnemonic::Mov, RSP) if from == RBP => return Self::SpFromFp(0),
            (Mnemonic::Lea, RSP) if lea == Some(RSP) => return Self::MoveSp(displacement),
            (Mnemonic::Lea, RSP) if lea == Some(RBP) => return Self::SpFromFp(displacement),
            (Mnemonic::Xor, RBP | Register::EBP) if from == to => return Self::ZeroFp,
            _ => {}
        }
        if instruction.stack_pointer_increment() != 0 && instruction.mnemonic() != Mnemonic::Enter {
            return Self::MoveSp(instruction.stack_pointer_increment());
        }
        // Asking is slow, and few instructions write to either without naming it.
        let names_one = (0..instruction.op_count())
            .any(|operand| matches!(instruction.op_register(operand).full_register(), RSP | RBP));
        if !names_one && instruction.mnemonic() != Mnemonic::Enter && !instruction.is_privileged() {
            return Self::None;
        }
        let used = info.info(instruction).used_registers();
        let writes = |register: Register| {
            used.iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(
                        used.access(),
                        OpAccess::Read | OpAccess::CondRead | OpAccess::None
                    )
            })
        };
        match (writes(RSP), writes(RBP)) {
            (true, _) => Self::ChangeSp,
            (_, true) => Self::ChangeFp,
            _ => Self::None,
        }
    }

    /// The rule after the instruction, from the rule before it.
    pub fn forward(self, rule: Rule) -> Option<Rule> {
        let Rule { kind, cfa, fp, .. } = rule;
        match (kind, self) {
            (Kind::SP, Self::MoveSp(n)) => by_sp(cfa.checked_sub(n)?, fp),
            (Kind::SP, Self::PushFp) => pushed_fp(rule),
            (Kind::SP, Self::PopFp) => popped_fp(rule),
            (Kind::SP, Self::FpFromSp(n)) if fp == n.checked_sub(cfa)? => {
                Some(framed(Kind::FP, -fp, fp))
            }
            (Kind::SP, Self::ZeroFp) if fp == 0 => Some(Rule::ROOT),
            (Kind::FP, Self::PopFp | Self::Leave) => by_sp(cfa - 8, 0),
            _ => self.leaves(rule),
        }
    }

    /// The rule before the instruction, from the rule after it.
    pub fn backward(self, rule: Rule) -> Option<Rule> {
        let Rule { kind, cfa, fp, .. } = rule;
        match (kind, self) {
            (Kind::SP, Self::MoveSp(n)) => by_sp(cfa.checked_add(n)?, fp),
            (Kind::SP, Self::PushFp) => popped_fp(rule),
            (Kind::SP, Self::PopFp) => pushed_fp(rule),
            (Kind::SP, Self::Leave) => Some(Rule {
                kind: Kind::FP,
                ..pushed_fp(rule)?
            }),
            (Kind::SP, Self::SpFromFp(n)) => Some(framed(Kind::FP, cfa.checked_add(n)?, fp)),
            (Kind::FP, Self::FpFromSp(n)) => by_sp(cfa.checked_add(n)?, fp),
            _ => self.leaves(rule),
        }
    }

    /// The same rule, if the instruction touches nothing that it depends on.
    fn leaves(self, rule: Rule) -> Option<Rule> {
        let changes_only_fp = matches!(self, Self::FpFromSp(_) | Self::ZeroFp | Self::ChangeFp);
        let holds = match rule.kind {
            Kind::SP => self == Self::None || (changes_only_fp && rule.fp != 0),
            Kind::FP => !changes_only_fp && self != Self::PopFp && self != Self::Leave,
            _ => true,
        };
        holds.then_some(rule)
    }
}

fn by_sp(cfa: i32, fp: i32) -> Option<Rule> {
    (8..1 << 30)
        .contains(&cfa)
        .then(|| framed(Kind::SP, cfa, fp))
}

/// The rule with one more word on the stack, which holds `rbp`.
fn pushed_fp(Rule { cfa, fp, .. }: Rule) -> Option<Rule> {
    by_sp(cfa + 8, if fp == 0 { -cfa - 8 } else { fp })
}

/// The rule with one word less on the stack, which held `rbp`.
fn popped_fp(Rule { cfa, fp, .. }: Rule) -> Option<Rule> {
    by_sp(cfa - 8, if fp == -cfa { 0 } else { fp })
}
