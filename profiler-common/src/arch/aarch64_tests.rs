use super::*;

const SP: u64 = 0x7000;
const FP: u64 = 0x7100;
const LR: u64 = 0x4444;
const SIGNATURE: u64 = 0x002b << 48;

/// Stack words by address, and the code at the interrupted instruction.
struct Frozen<'a>(&'a [(u64, u64)], [u32; 2]);

impl Memory for Frozen<'_> {
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        let found = self.0.iter().find(|(at, _)| *at == address);
        found.map(|(_, word)| *word).ok_or(WalkEnd::UNREADABLE)
    }

    fn code(&mut self, _: u64) -> u64 {
        u64::from(self.1[0]) | u64::from(self.1[1]) << 32
    }
}

fn leaf() -> Cursor {
    let mut registers = Registers::zeroed();
    registers.0[29..33].copy_from_slice(&[FP, LR, SP, 0x1000]);
    registers.cursor()
}

fn from_sp(cfa: i32, fp: i32, ra: i32) -> Rule {
    let kind = Kind::SP;
    Rule {
        kind,
        operand: 0,
        cfa,
        fp,
        ra,
    }
}

/// The `pc`, `sp` and `fp` that the rules lead to.
fn walk(mut cursor: Cursor, rules: &[Rule], stack: &[(u64, u64)]) -> Result<[u64; 3], WalkEnd> {
    for rule in rules {
        step(rule, &mut cursor, &mut Frozen(stack, [0; 2]))?;
    }
    Ok([cursor.pc, cursor.sp, cursor.fp])
}

#[test]
fn only_an_interrupted_frame_has_a_link_register() {
    let frameless = from_sp(0, 0, 0);
    assert_eq!(walk(leaf(), &[frameless], &[]), Ok([LR, SP, FP]));
    assert_eq!(
        walk(leaf(), &[frameless, from_sp(16, 0, 0)], &[]),
        Err(WalkEnd::BAD_FRAME)
    );
}

#[test]
fn signatures_are_dropped_in_the_register_and_on_the_stack() {
    let signed = Cursor {
        lr: LR | SIGNATURE,
        ..leaf()
    };
    assert_eq!(walk(signed, &[from_sp(0, 0, 0)], &[]), Ok([LR, SP, FP]));
    let stack = [(SP, 0x7200), (SP + 8, 0x5555 | SIGNATURE)];
    let caller = walk(leaf(), &[from_sp(48, -48, -40)], &stack);
    assert_eq!(caller, Ok([0x5555, SP + 48, 0x7200]));
}

#[test]
fn a_signal_frame_gives_the_link_register_back() {
    let stack = [
        (SP + 544, 0x9100),
        (SP + 552, 0x6666),
        (SP + 560, 0x900),
        (SP + 568, 0x2000),
    ];
    let rules = [from_sp(0, 0, 0), Rule::SIGNAL, from_sp(0, 0, 0)];
    assert_eq!(
        walk(leaf(), &rules[..2], &stack),
        Ok([0x2000, 0x900, 0x9100])
    );
    assert_eq!(walk(leaf(), &rules, &stack), Ok([0x6666, 0x900, 0x9100]));
}

#[test]
fn a_guessed_stack_pointer_is_never_built_on() {
    // The first frame has 64 bytes above its pair, where a stale return address lies.
    let stack = [
        (FP, FP + 80),
        (FP + 8, 0x5555),
        (FP + 16, 0),
        (FP + 24, 0xbad),
        (FP + 80, 0x7400),
        (FP + 88, 0x6666),
    ];
    let through = |rule| walk(leaf(), &[Rule::FRAME_POINTER, rule], &stack);
    assert_eq!(
        through(from_sp(32, -32, -24)),
        Ok([0x6666, FP + 112, 0x7400])
    );
    for needs_sp in [from_sp(32, 0, -24), Rule::SIGNAL, Rule::COMPLEX] {
        assert_eq!(through(needs_sp), Err(WalkEnd::NO_FRAME_POINTER));
    }
}

#[test]
fn a_frame_pointer_off_the_stack_is_refused() {
    for fp in [0, SP - 16, FP + 4, SP + (2 << 20)] {
        let caller = walk(
            Cursor { fp, ..leaf() },
            &[Rule::FRAME_POINTER],
            &[(fp, 1), (fp + 8, 1)],
        );
        assert_eq!(caller, Err(WalkEnd::NO_FRAME_POINTER));
    }
}

#[test]
fn code_with_no_rules_keeps_its_caller_at_each_instruction() {
    // Each with whether the frame pointer is this function's when it is about to run.
    let function = [
        (0xd503_245f, false), // bti c
        (0xd503_233f, false), // paciasp
        (0xd101_03ff, false), // sub sp, sp, #64
        (0xa903_7bfd, false), // stp x29, x30, [sp, #48]
        (0x9100_c3fd, false), // add x29, sp, #48
        (0xd100_83ff, true),  // sub sp, sp, #32
        (0x9400_0010, true),  // bl
        (0x9100_83ff, true),  // add sp, sp, #32
        (0xa943_7bfd, true),  // ldp x29, x30, [sp, #48]
        (0x9101_03ff, false), // add sp, sp, #64
        (0xd503_23bf, false), // autiasp
        (0xd65f_03c0, false), // ret
        (0xa9bf_7bfd, false), // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, false), // mov x29, sp
        (0xa8c1_7bfd, true),  // ldp x29, x30, [sp], #16
        (0xd65f_03c0, false), // ret
        (0, true),
    ];
    for pair in function.windows(2) {
        let ((instruction, is_framed), (next, _)) = (pair[0], pair[1]);
        let mut cursor = leaf();
        let memory = &mut Frozen(&[(FP, 0x7200), (FP + 8, 0x5555)], [instruction, next]);
        assert_eq!(step(&Rule::FRAME_POINTER, &mut cursor, memory), Ok(()));
        assert_eq!(
            cursor.pc,
            if is_framed { 0x5555 } else { LR },
            "{instruction:#x}"
        );
    }
}

#[test]
fn only_a_wholly_blank_pair_ends_the_chain() {
    let after = |fp, ra| walk(leaf(), &[from_sp(16, -16, -8)], &[(SP, fp), (SP + 8, ra)]);
    assert_eq!(after(0, 0), Err(WalkEnd::ROOT));
    assert_eq!(after(FP, 0), Err(WalkEnd::BAD_FRAME));
}

#[test]
fn a_switch_of_stacks_leads_back_only_if_it_kept_the_frame_pointer() {
    let stack = [(0x100, 0x200), (0x108, 0x5555)];
    let after = |fp| walk(Cursor { fp, ..leaf() }, &[Rule::STACK_SWITCH], &stack);
    assert_eq!(after(0x100), Ok([0x5555, 0x110, 0x200]));
    assert_eq!(after(0), Err(WalkEnd::UNREADABLE));
}
