//! Finishing a walk that the kernel handed over, with the step function that it would have used.

use profiler_common::{
    address::ElfAddress,
    arch::native::{leave, step},
    jit::JitFrame,
    rule::{Kind, Rule},
    walk::{MAX_USER_FRAMES, WalkEnd},
};

use super::{
    HandedOver, JitStep, Unwinder, arch, cfi::Budget, precise::AllRegisters, stack_copy::StackCopy,
};
use crate::stacks::process::{AddressSpace, Backing};

/// The most unwind data that is read for a sample. Beyond that, compact rules must do.
const MAX_BYTES: usize = 128 << 10;

impl Unwinder {
    /// Adds to `frames`, which holds those that the kernel found.
    pub fn finish<T>(
        &mut self,
        space: &AddressSpace<T>,
        from: &HandedOver,
        jit: Option<&dyn JitStep>,
        frames: &mut Vec<u64>,
    ) -> WalkEnd {
        let found = frames.len();
        match self.walk(space, from, jit, None, frames) {
            WalkEnd::COMPLEX_RULE => {
                frames.truncate(found);
                let registers = match found {
                    0 => AllRegisters::of_leaf(&from.handover.registers),
                    _ => AllRegisters::of(&from.handover.cursor, &mut StackCopy(from)),
                };
                self.walk(space, from, jit, Some(registers), frames)
            }
            end => end,
        }
    }

    /// With `registers`, follows the unwind data itself wherever there is some, which is slower.
    fn walk<T>(
        &mut self,
        space: &AddressSpace<T>,
        from: &HandedOver,
        jit: Option<&dyn JitStep>,
        mut registers: Option<AllRegisters>,
        frames: &mut Vec<u64>,
    ) -> WalkEnd {
        let (mut cursor, mut memory) = (from.handover.cursor, StackCopy(from));
        let mut budget = Budget(MAX_BYTES);
        self.stack_pointers.clear();
        while frames.len() < MAX_USER_FRAMES {
            let address = cursor.instruction();
            let mapping = space.find(address, from.handover.tag.time);
            let (mut rule, file) = match mapping.map(|mapping| (mapping, &mapping.backing)) {
                Some((_, Backing::File { binary, bias })) => {
                    let address = ElfAddress(address.wrapping_sub(*bias));
                    let Some(rule) = self.affordable_rule(binary, address) else {
                        frames.push(cursor.instruction());
                        self.stack_pointers.push(cursor.sp as u32);
                        return WalkEnd::RING_FILLING;
                    };
                    (rule, Some((binary, address)))
                }
                Some((mapping, Backing::Jit)) => (space.jit_rule(mapping), None),
                Some((_, Backing::Trampolines)) => (Rule::TRAMPOLINE, None),
                Some((_, Backing::Unknown)) | None => (Rule::MISSING, None),
            };
            if let Some(jit) = jit.filter(|jit| jit.covers(address) || jit.takes(&rule)) {
                let (leaf, mut frame) = (&from.handover.registers, JitFrame::default());
                let stepped = jit.step(leaf, &mut cursor, &mut memory, &mut frame);
                frame.write(|word| frames.push(word));
                if let Err(end) = stepped {
                    return end;
                }
                registers = registers.map(|_| AllRegisters::of(&cursor, &mut memory));
                continue;
            }
            if mapping.is_none() {
                // Any later frame would be stack bytes, which must reach no output.
                if frames.is_empty() {
                    frames.push(address);
                }
                return WalkEnd::NOT_CODE;
            }
            if rule.kind == Kind::FRAME_POINTER && frames.is_empty() {
                rule = arch::rule_without_frame(&from.handover.code).unwrap_or(rule);
            }
            frames.push(cursor.frame(&rule));
            self.stack_pointers.push(cursor.sp as u32);

            // Only the compact step knows what to do when `lr` marks the stack pointer as a guess.
            let is_exact = cursor.is_interrupted() || cursor.lr == 0;
            let precisely = if rule.kind != Kind::ROOT && is_exact {
                registers.as_mut().zip(file)
            } else {
                None
            };
            let stepped = precisely.and_then(|(registers, (binary, address))| {
                let cfi = &mut self.files.get(binary).cfi;
                cfi.with_fde_at(binary, address, &mut budget, |section, fde| {
                    registers.step(section, fde, address, &mut cursor, &mut memory)
                })
            });
            let stepped = stepped.unwrap_or_else(|| {
                match registers.and_then(|registers| registers.cfa_by(&rule)) {
                    Some(cfa) => leave(&rule, cfa, &mut cursor, &mut memory)?,
                    None => step(&rule, &mut cursor, &mut memory)?,
                }
                registers = registers
                    .is_some()
                    .then(|| AllRegisters::of(&cursor, &mut memory));
                Ok(())
            });
            if let Err(end) = stepped {
                return end;
            }
        }
        WalkEnd::TOO_DEEP
    }
}
