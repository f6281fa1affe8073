//! Generated code: finding the object around an address, and the functions that it runs there.
//!
//! A function's own pointer to its code will not do, since it is other code that runs after an
//! on-stack replacement or a deoptimisation.

use std::ops::Range;

use profiler_common::{
    arch::native::Registers,
    v8::{Processor, is_object, offset},
};

use super::{
    heap::Heap,
    positions::{Position, bytecode_at, position_at},
    translations::Safepoints,
};
use crate::stacks::runtime::jit::Source;

const PAGE: u64 = 4096;
const ALIGNMENT: u64 = Registers::ALIGNMENT;
/// In a `Code`.
const INSTRUCTION_START: u64 = 40;
const REGULAR_EXPRESSION: u32 = 3;
/// The elements of optimised code's data that lie between its inlinings and its first point.
const BEFORE_POINTS: u64 = 4;
const MAX_INLINED: usize = 256;
const MAX_SAFEPOINT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Baseline,
    Maglev,
    TurboFan,
    RegularExpression,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub object: u64,
    pub instructions: Range<u64>,
    pub tier: Tier,
}

/// A function, and how far it has got in its script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub shared: u64,
    pub position: Option<u32>,
}

impl<S: Source> Heap<S> {
    /// Looks back, at most `reach` bytes, for a header whose `Code` points at what follows it.
    pub fn code_at(&self, address: u64, reach: u64) -> Option<Code> {
        let (header, mut page) = (self.offsets.code_header, [0u64; PAGE as usize / 8]);
        let last = (address & !(ALIGNMENT - 1)).checked_sub(header)?;
        let mut held = None;
        for at in (last.saturating_sub(reach)..=last)
            .rev()
            .step_by(ALIGNMENT as usize)
        {
            if held != Some(at / PAGE) {
                let bytes = bytemuck::bytes_of_mut(&mut page);
                self.memory.fill(at / PAGE * PAGE, bytes).then_some(())?;
                held = Some(at / PAGE);
            }
            let &[map, object] = page[(at % PAGE / 8) as usize..].first_chunk()?;
            if [map, object]
                .iter()
                .all(|&word| is_object(word) && word >> 48 == 0)
                && let Some(code) = self.code(object)
                && code.instructions.start == at + header
            {
                return code.instructions.contains(&address).then_some(code);
            }
        }
        None
    }

    pub fn code(&self, object: u64) -> Option<Code> {
        let version = self.offsets.version;
        let start = self.word(
            self.typed(object, self.offsets.types.code)?,
            INSTRUCTION_START,
        )?;
        let kind = self.get::<u32>(object, version.code_flags)? % 16;
        let size: u32 = self.get(object, version.code_flags + version.size_after_flags)?;
        Some(Code {
            object,
            instructions: start..start.checked_add(size.into())?,
            tier: match kind.wrapping_sub(self.offsets.baseline_kind) {
                0 => Tier::Baseline,
                1 => Tier::Maglev,
                2 => Tier::TurboFan,
                _ if kind == REGULAR_EXPRESSION => Tier::RegularExpression,
                _ => Tier::Other,
            },
        })
    }

    fn data_of(&self, code: u64) -> Option<u64> {
        self.word(code, self.offsets.version.code_data)
    }

    fn table_of(&self, code: &Code) -> Option<Vec<u8>> {
        self.bytes(self.word(code.object, self.offsets.version.code_data + 8)?)
    }

    /// A function holds its bytecode, or else holds what does.
    pub fn bytecode_of(&self, shared: u64) -> Option<u64> {
        let types = &self.offsets.types;
        let mut data = self.word(shared, offset::FUNCTION_DATA)?;
        if self.type_of(data)? == types.code {
            data = self.data_of(data)?;
        }
        if self.type_of(data)? == types.interpreter_data {
            data = self.word(data, 8)?;
        }
        self.typed(data, self.offsets.layout.bytecode_type as u16)
    }

    pub fn position_in(&self, bytecode: u64, offset: i64) -> Option<u32> {
        let table = self.word(bytecode, self.offsets.version.bytecode_positions)?;
        position_at(&self.bytes(table)?, offset).in_script()
    }

    /// Nothing, if the code is not this function's.
    pub fn baseline_place(&self, code: &Code, address: u64, shared: u64) -> Option<Place> {
        (self.word(shared, offset::FUNCTION_DATA)? == code.object).then_some(())?;
        let position = || {
            let bytecode = self.bytecode_of(shared)?;
            let bytecodes = self.bytes_from(bytecode, self.offsets.layout.bytecodes)?;
            let (offset, sizes) = (
                address - code.instructions.start,
                &self.offsets.bytecode_sizes,
            );
            let offset = bytecode_at(&self.table_of(code)?, offset, &bytecodes, sizes)?;
            self.position_in(bytecode, offset)
        };
        let position = position();
        Some(Place { shared, position })
    }

    /// The function that was optimised, then those that are inlined in it at this address.
    pub fn optimised_places(&self, code: &Code, address: u64, is_call: bool) -> Option<Vec<Place>> {
        let (data, offset) = (
            self.data_of(code.object)?,
            address - code.instructions.start,
        );
        match is_call.then(|| self.point_at(code, offset + 1)).flatten() {
            Some(point) => self.translated(data, point),
            None => {
                // In the builds where Maglev has a table, it puts inlined calls at the wrong places.
                let table = self.table_of(code).filter(|_| code.tier != Tier::Maglev);
                let table = table.unwrap_or_default();
                self.inlined(data, position_at(&table, offset as i64))
            }
        }
    }

    /// The table of safepoints follows the instructions.
    fn point_at(&self, code: &Code, offset: u64) -> Option<u64> {
        let safepoints = Safepoints {
            count_at: self.offsets.version.safepoint_count,
            is_maglevs: code.tier == Tier::Maglev,
        };
        let table = code.instructions.end;
        let entries = safepoints.entries(&self.memory.get(table)?)?;
        let start = table.checked_add(entries.start as u64)?;
        let table = (self.memory).bytes(start, entries.len.min(MAX_SAFEPOINT_BYTES))?;
        entries.point_at(&table, offset)
    }

    fn literal(&self, data: u64, index: u64) -> Option<u64> {
        self.element(self.element(data, self.offsets.slots.literals)?, index)
    }

    fn translated(&self, data: u64, point: u64) -> Option<Vec<Place>> {
        // Each point has a bytecode's offset, its translation's, and its exit's.
        let point = self.offsets.slots.inlinings + BEFORE_POINTS + 3 * point;
        let start = (self.element(data, point + 1)? >> 32) as usize;
        let translations = self.bytes(self.element(data, 0)?)?;
        let calls = self.offsets.version.opcodes.calls(&translations, start)?;
        (1..=MAX_INLINED).contains(&calls.len()).then_some(())?;
        let places = calls.into_iter().map(|call| {
            let shared = self.literal(data, call.literal)?;
            let bytecode = self.bytecode_of(shared);
            let position = bytecode.and_then(|code| self.position_in(code, call.bytecode_offset));
            Some(Place { shared, position })
        });
        places.collect()
    }

    fn inlined(&self, data: u64, mut position: Position) -> Option<Vec<Place>> {
        let slot = self.offsets.slots.inlinings;
        // Later versions wrap it.
        let outer = self.element(data, slot.checked_sub(1)?)?;
        let outer =
            (self.typed(outer, self.offsets.types.shared)).or_else(|| self.word(outer, 8))?;
        let place = |shared: u64, position: Position| Place {
            shared,
            position: position.in_script(),
        };
        let (mut places, inlinings) = (Vec::new(), self.bytes(self.element(data, slot)?));
        while let Some(index) = position.inlining() {
            (places.len() < MAX_INLINED).then_some(())?;
            // The position of the call, and which literal the callee is.
            let entry = inlinings.as_ref()?.as_chunks::<16>().0.get(index)?;
            let [call, literal]: [u64; 2] = bytemuck::pod_read_unaligned(entry);
            let shared = match u64::try_from(literal as i32) {
                Ok(index) => self.literal(data, index)?,
                Err(_) => outer,
            };
            places.push(place(shared, position));
            position = Position(call);
        }
        places.push(place(outer, position));
        places.reverse();
        Some(places)
    }
}
