//! Where functions start in code that has neither unwind data nor symbols.
//!
//! One starts wherever a call leads, and after each return or jump that no branch passes over, unless
//! the code there has a frame.

use std::{collections::BTreeMap, ops::Range};

use profiler_common::{
    address::ElfAddress,
    rule::{Kind, Rule},
};

use super::{arch, cfi::Cfi, gap};
use crate::stacks::binary::Binary;

/// Code is looked at in aligned blocks of this size, so that every address in one gets one answer.
const BLOCK: u64 = 16 << 10;
/// A longer jump with no frame, in instructions, is taken for one into another function.
const LONGEST_JUMP: usize = 1024;

/// An instruction, as far as the flow of control goes.
pub struct Outline {
    pub address: u64,
    pub course: Course,
    /// The instruction that it may jump to.
    pub target: Option<usize>,
    pub is_called: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Course {
    Next,
    Padding,
    Call,
    /// It does not go on to the next instruction.
    Away,
}

/// The starts that have been found in one file.
#[derive(Default)]
pub struct Starts(BTreeMap<u64, Part>);

/// What one block has of one stretch with no unwind data.
struct Part {
    end: u64,
    /// In order. They go beyond the part on both sides.
    starts: Vec<u64>,
}

impl Starts {
    /// The start of the function around an address that has no unwind data.
    pub fn before(&mut self, binary: &Binary, cfi: &mut Cfi, address: u64) -> Option<u64> {
        let known = self.0.range(..=address).next_back();
        if known.is_none_or(|(_, part)| part.end <= address) {
            let code = code_around(binary, address)?;
            let block = address / BLOCK * BLOCK..(address | (BLOCK - 1)).saturating_add(1);
            let read = gap::around(binary, cfi, &code, &block, address);
            let starts = find(gap::bytes(binary, &read)?, read.start);
            let end = block.end.min(read.end);
            self.0
                .insert(block.start.max(read.start), Part { end, starts });
        }
        let starts = &self.0.range(..=address).next_back()?.1.starts;
        starts[..starts.partition_point(|&start| start <= address)]
            .last()
            .copied()
    }
}

/// The section of code that has this address, or its segment in a file with no sections.
fn code_around(binary: &Binary, address: u64) -> Option<Range<u64>> {
    if !binary.is_64_bit() || binary.machine() != arch::MACHINE {
        return None;
    }
    binary.code_section_at(ElfAddress(address)).or_else(|| {
        let segments = binary
            .segments()
            .iter()
            .filter(|segment| segment.executable);
        let mut ranges = segments
            .map(|segment| segment.address.0..segment.address.0.saturating_add(segment.file_size));
        ranges.find(|range| range.contains(&address))
    })
}

pub fn find(code: &[u8], start: u64) -> Vec<u64> {
    let mut rules = BTreeMap::new();
    arch::infer(code, start, None, &mut |span, rule| {
        rules.insert(span.start, rule);
    });
    let rule_at = |address: u64| rules.get(&address).copied().unwrap_or(Rule::MISSING);
    // With nothing pushed, the CFA is at most a return address above the stack pointer.
    let is_bare = |address: u64| rule_at(address).kind == Kind::SP && rule_at(address).cfa <= 8;
    let has_frame = |address: u64| {
        matches!(
            rule_at(address).kind,
            Kind::SP | Kind::FP | Kind::REGISTER | Kind::AT_SP
        ) && !is_bare(address)
    };

    let outline = arch::outline(code, start);
    let mut is_fallen_into = Vec::with_capacity(outline.len());
    let mut previous: Option<&Outline> = None;
    for instruction in &outline {
        is_fallen_into.push(previous.is_some_and(|previous| match previous.course {
            // A frame does not vanish in a call, so that call never returns.
            Course::Call => !(has_frame(previous.address) && is_bare(instruction.address)),
            course => course == Course::Next,
        }));
        if instruction.course != Course::Padding {
            previous = Some(instruction);
        }
    }

    let mut starts = Vec::new();
    // The first instruction that no branch of the function in hand reaches.
    let mut unreached = 0;
    for (index, instruction) in outline.iter().enumerate() {
        let is_apart =
            instruction.course != Course::Padding && !is_fallen_into[index] && index >= unreached;
        if instruction.is_called || (is_apart && !has_frame(instruction.address)) {
            starts.push(instruction.address);
            unreached = 0;
        }
        if let Some(target) = instruction
            .target
            .filter(|&target| !outline[target].is_called)
            && (instruction.course == Course::Next
                || has_frame(instruction.address)
                || (is_fallen_into[target] && target < index + LONGEST_JUMP))
        {
            unreached = unreached.max(target + 1);
        }
    }
    starts
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    const FUNCTIONS: [&[u8]; 5] = [
        // A loop.
        b"\x48\xff\xcf\x75\xfb\xc3",
        // Two returns.
        b"\x85\xff\x74\x01\xc3\x31\xc0\xc3",
        // A jump into the middle of a loop.
        b"\xeb\x02\xff\xc0\xff\xcf\x75\xfa\xc3",
        // A frame, and a case that only a table leads to.
        b"\x53\xff\xe0\xff\xc0\x5b\xc3",
        // A frame, and then a tail call through a pointer.
        b"\x53\x5b\xff\x25\0\0\0\0",
    ];

    proptest! {
        #![proptest_config(testing::seeded(256))]

        #[test]
        fn each_function_has_one_start(layout in prop::collection::vec((0..5usize, 0..3usize, 0..8usize), 1..20)) {
            let (mut code, mut starts) = (Vec::new(), Vec::new());
            for (function, filler, gap) in layout {
                starts.push(code.len() as u64);
                code.extend(FUNCTIONS[function]);
                code.extend(vec![[0x90, 0xcc, 0][filler]; gap]);
            }
            prop_assert_eq!(find(&code, 0), starts);
        }

        #[test]
        fn any_bytes_give_starts_in_order(code in prop::collection::vec(any::<u8>(), 0..2000)) {
            prop_assert!(find(&code, 0).is_sorted_by(|first, second| first < second));
        }
    }
}
