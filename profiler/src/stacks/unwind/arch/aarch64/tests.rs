use std::process::Command;

use gimli::UnwindContext;
use proptest::prelude::*;

use super::*;
use crate::stacks::{
    binary::Binary,
    unwind::cfi::{Budget, Cfi, Search},
};

const IN_LINK_REGISTER: Rule = from_sp(0, 0, 0);

const fn from_sp(cfa: i32, fp: i32, ra: i32) -> Rule {
    let kind = Kind::SP;
    let operand = if cfa == 0 { 0 } else { Rule::BASE_LOST };
    Rule {
        kind,
        operand,
        cfa,
        fp,
        ra,
    }
}

/// The rule at the start of each instruction.
fn inferred(code: &[u8]) -> Vec<Rule> {
    let mut rules = vec![Rule::MISSING; code.len() / 4];
    infer(code, 0, None, &mut |span, rule| {
        let indices = span.start.div_ceil(4) as usize..span.end.div_ceil(4) as usize;
        indices.for_each(|index| {
            rules
                .get_mut(index)
                .into_iter()
                .for_each(|slot| *slot = rule)
        });
    });
    rules
}

#[track_caller]
fn assert_inferred(listing: &[(u32, Rule)]) {
    let (words, expected): (Vec<u32>, Vec<Rule>) = listing.iter().copied().unzip();
    assert_eq!(inferred(bytemuck::cast_slice(&words)), expected);
}

#[test]
fn a_plt_keeps_the_link_register_until_it_binds() {
    let binding = from_sp(16, 0, -8);
    assert_inferred(&[
        (0xa9bf_7bf0, IN_LINK_REGISTER), // stp x16, x30, [sp, #-16]!
        (0xf947_fe11, binding),          // ldr x17, [x16, #4088]
        (0xd61f_0220, binding),          // br x17
        (NOP, IN_LINK_REGISTER),
        (0x9000_0110, IN_LINK_REGISTER), // adrp x16
        (0xf940_0211, IN_LINK_REGISTER), // ldr x17, [x16]
        (0xd61f_0220, IN_LINK_REGISTER), // br x17
    ]);
}

#[test]
fn a_call_that_never_returns_leaves_the_next_function_alone() {
    let framed = from_sp(16, -16, -8);
    assert_inferred(&[
        (0xa9bf_7bfd, IN_LINK_REGISTER), // stp x29, x30, [sp, #-16]!
        (0x9400_1000, framed),           // bl abort
        (0x9100_0400, IN_LINK_REGISTER), // add x0, x0, #1
        (0xd65f_03c0, IN_LINK_REGISTER), // ret
    ]);
}

#[test]
fn a_stack_of_unknown_size_is_left_by_the_frame_pointer() {
    let framed = from_sp(16, -16, -8);
    let sized = Rule {
        kind: Kind::FP,
        ..framed
    };
    assert_inferred(&[
        (0xd503_233f, IN_LINK_REGISTER), // paciasp
        (0xa9bf_7bfd, IN_LINK_REGISTER), // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, framed),           // mov x29, sp
        (0xcb20_63ff, sized),            // sub sp, sp, x0
        (0x9400_1000, sized),            // bl
        (0x9100_03bf, sized),            // mov sp, x29
        (0xa8c1_7bfd, sized),            // ldp x29, x30, [sp], #16
        (0xd65f_0bff, IN_LINK_REGISTER), // retaa
    ]);
}

#[test]
fn threads_and_handlers_start_where_the_kernel_puts_them() {
    assert_inferred(&[
        (0xd280_001d, Rule::ROOT),       // mov x29, #0
        (0xd280_001e, Rule::ROOT),       // mov x30, #0
        (0x1400_1000, Rule::ROOT),       // b
        (0xd280_1b88, IN_LINK_REGISTER), // mov x8, #220
        (0xd400_0001, IN_LINK_REGISTER), // svc #0
        (0xb400_0040, IN_LINK_REGISTER), // cbz x0, past the ret
        (0xd65f_03c0, IN_LINK_REGISTER), // ret
        (0xa8c1_03e1, Rule::ROOT),       // ldp x1, x0, [sp], #16
        (0xd63f_0020, Rule::ROOT),       // blr x1
        (0xd280_1168, Rule::SIGNAL),     // mov x8, #139
        (0xd400_0001, Rule::SIGNAL),     // svc #0
    ]);
}

fn libc() -> Binary {
    let gcc = Command::new("aarch64-linux-gnu-gcc")
        .arg("-print-file-name=libc.so.6")
        .output();
    let path = gcc
        .expect("CANNOT RUN: no compiler for arm64. Use `cargo xtask test`.")
        .stdout;
    Binary::from_path(String::from_utf8_lossy(&path).trim())
}

#[test]
fn the_data_in_an_executable_segment_is_not_taken_for_code() {
    let libc = libc();
    let code = libc.code_in(&(0..libc.segments()[0].file_size));
    let holds = |name| code.contains(&libc.section(name).unwrap().address.0);
    let sections = [".dynsym", ".plt", ".text", ".rodata"];
    assert_eq!(sections.map(holds), [false, true, true, false]);
}

/// The C library's unwind data is the truth, and inference sees only its code.
#[test]
fn inference_agrees_with_the_compiler_on_a_whole_library() {
    let libc = libc();
    let text = libc.section(".text").expect("code");
    let code = text.address.0..text.address.0 + text.data.len() as u64;
    let ours = inferred(&text.data);

    let (mut right, mut unexplained, mut wrong) = (0, 0, Vec::new());
    Cfi::default().search_eh_frame(
        &libc,
        &mut Search {
            range: &code,
            budget: &mut Budget(usize::MAX),
        },
        &mut |frames, fde| {
            frames.rows(fde, &mut UnwindContext::new(), |row| {
                let theirs = rule(frames, fde, row);
                let addresses = (row.start_address()..row.end_address()).step_by(4);
                for at in addresses.filter(|at| code.contains(at)) {
                    let index = (at - code.start) as usize / 4;
                    let ours = ours[index];
                    // Compilers note a save a little late, while the register is as good.
                    let same = |ours, theirs| ours == theirs || ours == 0 || theirs == 0;
                    if ours.kind == Kind::FRAME_POINTER {
                        unexplained += 1;
                    } else if ours.kind != theirs.kind
                        || text.data[4 * index..][..4] == NOP.to_le_bytes()
                    {
                        // Two ways to the same frame, or filler that never runs.
                    } else if ours.cfa == theirs.cfa
                        && same(ours.ra, theirs.ra)
                        && same(ours.fp, theirs.fp)
                    {
                        right += 1;
                    } else {
                        wrong.push((at, ours, theirs));
                    }
                }
                true
            });
        },
    );
    assert!(
        right > 200_000 && unexplained < right / 50,
        "{right} right, {unexplained} not known"
    );
    // A few lone instructions that never run, such as a trap after a call that does not return.
    assert!(wrong.len() <= 5, "{wrong:x?}");
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]
    #[test]
    fn any_bytes_get_rules_inside_them(
        words in prop::collection::vec(any::<u32>().prop_map(|word| word | 0x3fd), 0..200),
        start in 0u64..8,
    ) {
        let code: &[u8] = bytemuck::cast_slice(&words);
        let mut covered = 0;
        infer(code, start, None, &mut |span, _| {
            assert!(span.end <= start + code.len() as u64 + 1);
            covered += span.end - span.start;
        });
        prop_assert!(covered + 4 >= code.len() as u64);
    }
}

#[test]
fn a_stack_pointer_that_is_parked_in_a_register_is_followed() {
    let (saved, parked) = (
        from_sp(32, 0, 0),
        Rule {
            kind: Kind::REGISTER,
            operand: 19,
            ..from_sp(32, 0, 0)
        },
    );
    assert_inferred(&[
        (0xf81e_0ff3, IN_LINK_REGISTER), // str x19, [sp, #-32]!
        (0x9100_03f3, saved),            // mov x19, sp
        (0xd110_03e9, saved),            // sub x9, sp, #1024
        (0x927a_e53f, saved),            // and sp, x9, #-64
        (0xf100_0400, parked),           // subs x0, x0, #1
        (0x54ff_ffe1, parked),           // b.ne .-4
        (0x9100_027f, parked),           // mov sp, x19
        (0xf842_07f3, saved),            // ldr x19, [sp], #32
        (0xd65f_03c0, IN_LINK_REGISTER), // ret
    ]);
}
