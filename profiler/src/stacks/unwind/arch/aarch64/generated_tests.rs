//! Rules in the code that runtimes generate.

use proptest::prelude::*;

use super::{link::find_links, *};
use crate::stacks::unwind::Ahead;

fn ahead(code: &[u32], index: usize, is_method: bool) -> Ahead {
    let code: &[u8] = bytemuck::cast_slice(code);
    look_ahead(
        4 * index as u64,
        0..code.len() as u64,
        is_method,
        |at, into| {
            into.copy_from_slice(&code[at as usize..][..into.len()]);
            true
        },
    )
}

/// A rule's kind, and its `cfa`, `fp` and `ra`.
type Short = Option<(Kind, i32, i32, i32)>;

const BARE: Short = Some((Kind::SP, 0, 0, 0));

const fn paired(kind: Kind, cfa: i32) -> Short {
    Some((kind, cfa, -16, -8))
}

#[track_caller]
fn assert_rules(is_method: bool, listing: &[(u32, Short)]) {
    let (code, expected): (Vec<u32>, Vec<Short>) = listing.iter().copied().unzip();
    let short = |index| {
        let rule = ahead(&code, index, is_method).rule?;
        Some((rule.kind, rule.cfa, rule.fp, rule.ra))
    };
    assert_eq!(Vec::from_iter((0..code.len()).map(short)), expected);
}

#[test]
fn a_method_has_a_rule_at_each_instruction() {
    assert_rules(
        true,
        &[
            (0xd100_c3ff, BARE),                       // sub sp, sp, #48
            (0xa902_7bfd, Some((Kind::SP, 48, 0, 0))), // stp x29, x30, [sp, #32]
            (0xa9bf_33e8, paired(Kind::SP, 48)),       // stp x8, x12, [sp, #-16]!
            (0xd63f_0100, paired(Kind::SP, 64)),       // blr x8
            (0xa8c1_33e8, paired(Kind::SP, 64)),       // ldp x8, x12, [sp], #16
            (0xb400_0040, paired(Kind::SP, 48)),       // cbz x0, .+8
            (0x17ff_fffc, paired(Kind::SP, 48)),       // b .-16
            (0xa942_7bfd, paired(Kind::SP, 48)),       // ldp x29, x30, [sp, #32]
            (0x9100_c3ff, Some((Kind::SP, 48, 0, 0))), // add sp, sp, #48
            (0x1400_0400, BARE),                       // b .+4096
        ],
    );
}

#[test]
fn a_stub_that_jumps_out_may_still_have_its_frame() {
    assert_rules(
        false,
        &[
            (0xb400_0048, paired(Kind::FP, 16)), // cbz x8, .+8
            (0x1400_0400, None),                 // b .+4096
            (0x9100_03bf, paired(Kind::FP, 16)), // mov sp, x29
            (0xa8c1_7bfd, paired(Kind::SP, 16)), // ldp x29, x30, [sp], #16
            (0xd65f_03c0, BARE),                 // ret
        ],
    );
}

/// The path that loses the stack pointer joins the other, and must not hide it.
#[test]
fn an_adapters_caller_is_where_it_was_noted() {
    let noted = Some((Kind::REGISTER, 0, 0, 0));
    assert_rules(
        true,
        &[
            (0xb400_0068, BARE),  // cbz x8, .+12
            (0x0c88_2fe0, None),  // st1 {v0.1d-v3.1d}, [sp], x8
            (0xa945_77fc, None),  // ldp x28, x29, [sp, #80]
            (0x9100_03f3, BARE),  // mov x19, sp
            (0xd100_c3ff, noted), // sub sp, sp, #48
            (0xf940_1d88, noted), // ldr x8, [x12, #56]
            (0xd61f_0100, noted), // br x8
        ],
    );
}

#[test]
fn bytes_that_are_still_to_be_popped_are_counted() {
    let code = [
        0x0cdf_2fe0, // ld1 {v0.1d-v3.1d}, [sp], #32
        0xa8c1_07e0, // ldp x0, x1, [sp], #16
        0x1400_0000, // b .
    ];
    assert_eq!(ahead(&code, 0, true).pushed, Some(48));
}

#[test]
fn the_link_register_holds_until_it_is_saved_and_once_it_is_restored() {
    let (code, expected): (Vec<u32>, Vec<bool>) = [
        (0xcb2c_6fff, true),  // sub sp, sp, x12, lsl #3
        (0xb400_0160, true),  // cbz x0, .+44
        (0xa9bf_7bfd, true),  // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, false), // mov x29, sp
        (0xd61f_0200, false), // br x16
        (0x1400_0001, false), // b .+4
        (0x9400_0400, false), // bl .+4096
        (0x9100_03bf, false), // mov sp, x29
        (0xa8c1_7bfd, false), // ldp x29, x30, [sp], #16
        (0x8b30_6fff, true),  // add sp, sp, x16, lsl #3
        (0xd503_201f, true),  // nop
        (0xd65f_03c0, true),  // ret
        (0xd61f_0220, true),  // br x17
        (0x1000_005e, false), // adr x30, .+8
        (0xd61f_0220, false), // br x17
    ]
    .into_iter()
    .unzip();
    assert_eq!(find_links(&code, true), expected);
    assert!(!find_links(&code, false)[12]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn any_instructions_give_a_frame_that_holds_its_slots(
        code in prop::collection::vec(
            prop_oneof![
                any::<u32>().prop_map(|word| word | 0x3fd),
                prop::sample::select(&[0xa9bf_7bfdu32, 0xa8c1_7bfd, 0x9100_03bf, 0xb4ff_ffa0, 0xd65f_03c0][..]),
            ],
            0..500,
        ),
        is_method: bool,
    ) {
        let rule = ahead(&code, 0, is_method).rule;
        prop_assert!(rule.is_none_or(|rule| [rule.fp, rule.ra].iter().all(|at| (-rule.cfa..=0).contains(at))));
        prop_assert_eq!(find_links(&code, is_method).len(), code.len());
    }
}
