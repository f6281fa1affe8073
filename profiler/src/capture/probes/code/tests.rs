use object::elf::EM_X86_64;
use proptest::prelude::*;

use super::*;

/// Functions that follow one another from address zero.
struct Functions(u16, Vec<u8>, Vec<Range<u64>>);

impl Functions {
    fn new(machine: u16, functions: &[&[u8]]) -> Self {
        let mut this = Self(machine, Vec::new(), Vec::new());
        for function in functions {
            let start = this.1.len() as u64;
            this.1.extend(*function);
            this.2.push(start..this.1.len() as u64);
        }
        this
    }
}

impl Code for Functions {
    fn machine(&self) -> u16 {
        self.0
    }

    fn bytes(&self, address: u64) -> &[u8] {
        self.1.get(address as usize..).unwrap_or_default()
    }

    fn bounds(&self, address: u64) -> Option<Range<u64>> {
        self.2
            .iter()
            .find(|function| function.contains(&address))
            .cloned()
    }

    fn start(&self, _: u64) -> Option<u64> {
        None
    }
}

fn x86(functions: &[&[u8]]) -> Result<Plan, &'static str> {
    plan(&Functions::new(EM_X86_64, functions), 0, false)
}

fn arm(words: &[u32], is_go: bool) -> Result<Plan, &'static str> {
    plan(
        &Functions::new(EM_AARCH64, &[bytemuck::cast_slice(words)]),
        0,
        is_go,
    )
}

const RET: u32 = 0xd65f_03c0;

#[test]
fn an_operand_is_no_return() {
    // mov $0xc3,%al; ret
    assert_eq!(x86(&[&[0xb0, 0xc3, 0xc3]]).unwrap().returns, Ok(vec![2]));
}

#[test]
fn data_in_a_function_gets_no_probe() {
    // ret; data
    assert_eq!(x86(&[&[0xc3, 0xc3, 0xc3]]).unwrap().returns, Ok(vec![0]));
    // call *%rax; ret; data that does not decode
    assert!(
        x86(&[&[0xff, 0xd0, 0xc3, 0xc3, 0, 0]])
            .unwrap()
            .returns
            .is_err()
    );
    // je into the operand of; mov $0xc3,%al; ret
    assert!(
        x86(&[&[0x74, 1, 0xb0, 0xc3, 0xc3]])
            .unwrap()
            .returns
            .is_err()
    );
}

#[test]
fn follows_tail_calls_and_finds_the_cases_of_a_switch() {
    // je to the next function; ret
    assert_eq!(
        x86(&[&[0x74, 1, 0xc3], &[0x90, 0xc3]]).unwrap().returns,
        Ok(vec![2, 4])
    );
    // jmp *%rax; ret; ret
    let switch = x86(&[&[0xff, 0xe0, 0xc3, 0xc3]]).unwrap();
    assert_eq!((switch.returns, switch.may_escape), (Ok(vec![2, 3]), true));
}

#[test]
fn stops_at_a_call_that_ends_the_function() {
    let plan = x86(&[&[0xff, 0xd0], &[0xc3]]).unwrap();
    assert_eq!(plan.returns, Err("it never returns"));
}

#[test]
fn the_entry_moves_past_what_the_kernel_refuses() {
    // lock incl (%rdi); vzeroupper; ret
    assert_eq!(
        x86(&[&[0xf0, 0xff, 0x07, 0xc5, 0xf8, 0x77, 0xc3]])
            .unwrap()
            .entry,
        6
    );
    // ud2
    assert!(x86(&[&[0x0f, 0x0b]]).is_err());
    // bti c; paciasp; ret
    assert_eq!(
        arm(&[0xd503_245f, 0xd503_233f, RET], false).unwrap().entry,
        8
    );
    // ldxr x1,[x0]; ret
    assert!(arm(&[0xc85f_7c01, RET], false).is_err());
}

#[test]
fn knows_a_loop_that_begins_at_the_entry() {
    // dec %edi; jne back; ret
    assert!(x86(&[&[0xff, 0xcf, 0x75, 0xfc, 0xc3]]).unwrap().loops);
    // subs x0,x0,#1; b.ne back; ret
    assert!(arm(&[0xf100_0400, 0x54ff_ffe1, RET], false).unwrap().loops);
    // jmp to itself
    assert!(x86(&[&[0xeb, 0xfe]]).is_err());
}

#[test]
fn a_go_function_is_entered_after_its_stack_check() {
    // cmp 16(%r14),%rsp; jbe; nop; ret; call morestack; jmp back
    let bytes = [
        0x49, 0x3b, 0x66, 0x10, 0x76, 2, 0x90, 0xc3, 0xe8, 0, 1, 0, 0, 0xeb, 0xf1,
    ];
    let found = plan(&Functions::new(EM_X86_64, &[&bytes]), 0, true).unwrap();
    assert_eq!(
        (found.entry, found.loops, found.returns),
        (6, false, Ok(vec![7]))
    );
    // ldr x16,[x28,#16]; cmp sp,x16; b.ls; ret; bl morestack; b back
    let words = [
        0xf940_0b90,
        0xeb30_63ff,
        0x5400_0049,
        RET,
        0x9400_0100,
        0x17ff_fffb,
    ];
    let found = arm(&words, true).unwrap();
    assert_eq!(
        (found.entry, found.loops, found.returns),
        (12, false, Ok(vec![12]))
    );
}

#[test]
fn an_authenticating_return_is_left_alone() {
    // cbz x0 past; retaa; ret
    let found = arm(&[0xb400_0040, 0xd65f_0bff, RET], false).unwrap();
    assert_eq!((found.returns, found.may_escape), (Ok(vec![8]), true));
}

proptest! {
    #![proptest_config(crate::testing::seeded(2048))]
    #[test]
    fn any_bytes_give_probes_only_on_returns(
        bytes in prop::collection::vec(prop_oneof![Just(0xc3), Just(0x74), 0..8u8, any::<u8>()], 0..48),
        is_arm: bool,
        is_go: bool,
    ) {
        let code = Functions::new(if is_arm { EM_AARCH64 } else { EM_X86_64 }, &[&bytes]);
        for address in plan(&code, 0, is_go).and_then(|plan| plan.returns).unwrap_or_default() {
            prop_assert_eq!(decode(&code, address).map(|instruction| instruction.flow), Some(Flow::Return));
        }
    }
}

/// Each line has `width` bytes.
fn blocks_of(code: &Functions, width: u64) -> Result<Blocks, &'static str> {
    use crate::stacks::symbols::{LineRow, SourceLine};
    let parts = parts_of(code, 0, false, &|_| false)?;
    let row = |start: u64| LineRow {
        addresses: start..start + width,
        is_statement: true,
        line: SourceLine {
            file: "a.c".into(),
            number: (start / width) as u32,
        },
    };
    let rows: Vec<LineRow> = parts[0].clone().step_by(width as usize).map(row).collect();
    Blocks::new(code, &parts, &rows)
}

#[test]
fn no_line_is_probed_between_an_exclusive_load_and_its_store() {
    // mov, ldxr, add, stxr, cbnz, ret
    let words = [
        0xd280_0001_u32,
        0xc85f_7c01,
        0x9100_0421,
        0xc802_7c01,
        0x35ff_ffa2,
        0xd65f_03c0,
    ];
    let code = Functions::new(EM_AARCH64, &[bytemuck::cast_slice(&words)]);
    let blocks = blocks_of(&code, 4).unwrap();
    assert_eq!(blocks.probes().collect::<Vec<_>>(), [0, 16, 20]);
    let counts = blocks
        .counts(&[5, 7, 5])
        .into_iter()
        .map(|(_, count)| count.unwrap());
    assert_eq!(counts.collect::<Vec<_>>(), [5, 7, 7, 7, 7, 5]);
}

#[test]
fn finds_the_callee_of_a_direct_call() {
    let back_one = Functions::new(EM_AARCH64, &[&[0; 4], &0x97ff_ffff_u32.to_le_bytes()]);
    assert_eq!(direct_callee(&back_one, 8), Some(0));
    let forward = Functions::new(EM_X86_64, &[&[0xe8, 2, 0, 0, 0, 0xff, 0xd0]]);
    assert_eq!(
        [5, 7].map(|end| direct_callee(&forward, end)),
        [Some(7), None]
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]
    #[test]
    fn lines_of_any_code_are_probed_on_its_instructions(
        pieces in proptest::collection::vec((0..5_usize, -8..8_i8), 1..24),
        width in 1..9_u64,
        hits in proptest::collection::vec(0..100_u64, 64),
    ) {
        // jne, jmp, xor, call through a register, and rep ret
        let piece = |&(kind, distance): &(usize, i8)| {
            [[0x75, distance as u8 & !1], [0xeb, distance as u8], [0x31, 0xc0], [0xff, 0xd0], [0xf3, 0xc3]][kind]
        };
        let bytes: Vec<u8> = pieces.iter().flat_map(piece).collect();
        if let Ok(blocks) = blocks_of(&Functions::new(EM_X86_64, &[&bytes]), width) {
            prop_assert!(blocks.probes().all(|address| address % 2 == 0 && address < bytes.len() as u64));
            let all: u64 = hits.iter().take(blocks.probes().count()).sum();
            prop_assert!(blocks.counts(&hits).iter().all(|(_, count)| count.is_some_and(|count| count <= all)));
        }
    }
}
