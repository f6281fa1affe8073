//! The rule for a leaf that keeps a frame pointer, but has yet to set it or has restored it.
//! Following the register there would skip the caller.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use profiler_common::{
    records::LeafCode,
    rule::{Kind, Rule},
};

use super::{effect::Effect, framed};

/// None if the frame pointer is the leaf's own, as far as the next instructions show.
pub fn rule_without_frame(code: &LeafCode) -> Option<Rule> {
    let bytes = &bytemuck::bytes_of(code)[size_of_val(&code.before)..];
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let mut info = InstructionInfoFactory::new();
    // How far the stack pointer has moved, if that is known.
    let mut moved = Some(0i32);
    let rule = |moved: Option<i32>, above: i32| {
        let size = moved.and_then(|moved| moved.checked_add(above));
        let rule = size.filter(|&size| size >= 8).map(|size| Rule {
            operand: Rule::BASE_LOST,
            ..framed(Kind::SP, size, 0)
        });
        Some(rule.unwrap_or(Rule::MISSING))
    };
    loop {
        let instruction = decoder.decode();
        match instruction.flow_control() {
            FlowControl::Return => return rule(moved, 8),
            FlowControl::Next | FlowControl::ConditionalBranch => {}
            _ => return None,
        }
        let step = |bytes: i32| moved?.checked_add(bytes);
        moved = match Effect::of(&instruction, &mut info) {
            Effect::None => moved,
            Effect::MoveSp(bytes) => step(bytes),
            Effect::PushFp => step(-8),
            Effect::ChangeSp => None,
            Effect::FpFromSp(_) => {
                return rule(moved, added_to_fp(&decoder.decode()).unwrap_or(0) + 16);
            }
            Effect::ChangeFp if instruction.ip() == 0 => {
                return Some(Rule {
                    operand: Rule::BASE_LOST,
                    ..framed(Kind::FP, added_to_fp(&instruction)? + 16, -16)
                });
            }
            _ => return None,
        };
    }
}

/// The JVM makes a small method's frame first, and then moves the frame pointer to its top.
fn added_to_fp(instruction: &Instruction) -> Option<i32> {
    let adds =
        instruction.mnemonic() == Mnemonic::Add && instruction.op0_register() == Register::RBP;
    let amount = instruction.try_immediate(1).ok().filter(|_| adds)?;
    u16::try_from(amount).ok().map(i32::from)
}

#[cfg(test)]
mod tests {
    use profiler_common::arch::x86_64::may_lack_frame;
    use proptest::prelude::*;

    use super::*;

    /// A function: each instruction, and how far above the stack pointer its frame then ends. That
    /// is zero where the frame pointer is its own.
    type Listing = &'static [(&'static [u8], i32)];

    const TURBOFAN: Listing = &[
        (b"\x48\x8b\x59\xe0", 8),       // mov rbx, [rcx-32]
        (b"\xf7\x43\x2f\0\0\0\x20", 8), // test [rbx+47], bit
        (b"\x0f\x85\0\0\0\x01", 8),     // jnz
        (b"\x55", 8),                   // push rbp
        (b"\x48\x89\xe5", 16),          // mov rbp, rsp
        (b"\x56", 0),                   // push rsi
        (b"\x48\x8b\xe5", 0),           // mov rsp, rbp
        (b"\x5d", 0),                   // pop rbp
        (b"\x48\x83\xf9\x02", 8),       // cmp rcx, 2
        (b"\x7f\x03", 8),               // jg
        (b"\xc2\x10\0", 8),             // ret 16
    ];

    const SMALL_JAVA_METHOD: Listing = &[
        (b"\x48\x81\xec\x18\0\0\0", 8),   // sub rsp, 24
        (b"\x48\x89\x6c\x24\x10", 32),    // mov [rsp+16], rbp
        (b"\x48\x8b\xec", 32),            // mov rbp, rsp
        (b"\x48\x83\xc5\x10", 32),        // add rbp, 16
        (b"\x48\x83\xc4\x10", 0),         // add rsp, 16
        (b"\x5d", 0),                     // pop rbp
        (b"\x49\x3b\xa7\x40\x03\0\0", 8), // cmp rsp, [r15+832]
        (b"\x0f\x87\x01\0\0\0", 8),       // ja
        (b"\xc3", 8),                     // ret
    ];

    fn round(bytes: &[u8], offset: usize) -> LeafCode {
        let padded = [&[0; 16], bytes, &[0xcc; 48]].concat();
        bytemuck::pod_read_unaligned(&padded[offset..offset + 64])
    }

    #[test]
    fn every_instruction_has_its_rule_and_the_kernel_doubts_each_that_lacks_a_frame() {
        for listing in [TURBOFAN, SMALL_JAVA_METHOD] {
            let bytes: Vec<u8> = listing.iter().flat_map(|line| line.0).copied().collect();
            let mut offset = 0;
            for &(instruction, size) in listing {
                let code = round(&bytes, offset);
                let found = rule_without_frame(&code).map_or(0, |rule| rule.cfa);
                assert_eq!(found, size, "at {offset}");
                assert!(size == 0 || may_lack_frame(&code), "at {offset}");
                offset += instruction.len();
            }
        }
    }

    #[test]
    fn a_way_out_that_cannot_be_followed_has_no_rule() {
        // lea rsp, [rsp+rcx*8]; push r10; ret
        let code = round(b"\x48\x8d\x24\xcc\x41\x52\xc3", 0);
        assert_eq!(rule_without_frame(&code), Some(Rule::MISSING));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn any_bytes_give_a_frame_that_holds_a_return_address(words: [u64; 8]) {
            let rule = rule_without_frame(&bytemuck::cast(words));
            prop_assert!(rule.is_none_or(|rule| rule == Rule::MISSING || rule.cfa >= 8));
        }
    }
}
