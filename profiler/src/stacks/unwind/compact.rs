//! The parts of a row of unwind data that every architecture makes compact in the same way.

use gimli::{CfaRule, EndianSlice, LittleEndian, Reader, Register, RegisterRule, constants};
use profiler_common::rule::{Kind, Rule};

use super::cfi::{CfiRow, Frames};

/// An architecture's registers.
pub struct Names {
    pub sp: Register,
    pub fp: Register,
    pub base: Register,
    /// Which word of the kernel's registers holds each, by DWARF number.
    pub words: &'static [usize],
}

/// Where a register is saved, from the CFA. Zero if it has not been.
pub fn slot(row: &CfiRow, register: Register) -> Option<i32> {
    match row.register(register) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        Some(RegisterRule::Offset(offset)) if offset != 0 => offset.try_into().ok(),
        Some(_) => None,
    }
}

/// A rule that finds the row's CFA. Its `fp` and `ra` are left at zero.
pub fn cfa(frames: &Frames, row: &CfiRow, names: &Names) -> Option<Rule> {
    let chain = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => Chain {
            register,
            offsets: [offset, 0, 0],
            loads: 0,
        },
        CfaRule::Expression(expression) => Chain::parse(frames.expression(expression)?)?,
    };
    let base = || {
        let slot = slot(row, names.base).and_then(|slot| slot.try_into().ok());
        slot.unwrap_or(Rule::BASE_LOST)
    };
    let Chain {
        register,
        offsets,
        loads,
    } = chain;
    let (kind, operand) = match loads {
        0 if register == names.sp => (Kind::SP, base()),
        0 if register == names.fp => (Kind::FP, base()),
        0 => (
            Kind::REGISTER,
            *names.words.get(usize::from(register.0))? as i16,
        ),
        _ if register != names.sp => return None,
        1 => (Kind::AT_SP, offsets[0].try_into().ok()?),
        _ if offsets[1] == 0 => (Kind::THROUGH_SP, offsets[0].try_into().ok()?),
        _ => return None,
    };
    Some(Rule {
        kind,
        operand,
        cfa: offsets[loads].try_into().ok()?,
        fp: 0,
        ra: 0,
    })
}

/// An expression that starts from a register, and loads up to two words in turn.
#[derive(Debug, PartialEq, Eq)]
struct Chain {
    register: Register,
    /// What is added to the register, and then to each word that is loaded.
    offsets: [i64; 3],
    loads: usize,
}

impl Chain {
    fn parse(expression: &[u8]) -> Option<Self> {
        let mut rest = EndianSlice::new(expression, LittleEndian);
        let number = rest.read_u8().ok()?.checked_sub(constants::DW_OP_breg0.0)?;
        let mut chain = Self {
            register: (number < 32).then_some(Register(number.into()))?,
            offsets: [rest.read_sleb128().ok()?, 0, 0],
            loads: 0,
        };
        while let Ok(operation) = rest.read_u8() {
            match constants::DwOp(operation) {
                constants::DW_OP_deref if chain.loads < 2 => chain.loads += 1,
                constants::DW_OP_plus_uconst => {
                    let offset = &mut chain.offsets[chain.loads];
                    *offset = offset.checked_add_unsigned(rest.read_uleb128().ok()?)?;
                }
                _ => return None,
            }
        }
        Some(chain)
    }
}
