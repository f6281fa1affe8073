//! These need no root. They walk this process's own stack, and check rules against real files.

use std::{
    fs,
    hint::black_box,
    ops::Range,
    process::Command,
    sync::{Arc, LazyLock},
};

use bytemuck::Zeroable;
use profiler_common::{
    records::{Handover, PAGE},
    rule::Kind,
    walk::{MAX_USER_FRAMES, WalkEnd},
};
use proptest::prelude::*;

use super::{HandedOver, *};
use crate::{
    stacks::process::{AddressSpace, Backing, Mapping, Processes, Scope},
    testing,
};

/// The hard stacks of the end-to-end tests, as a static program: all of its libc is in it.
static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/workloads/stacks.c");
    let path = folder.path().join("stacks");
    let status = Command::new("gcc")
        .args(["-O2", "-static", source, "-o"])
        .arg(&path)
        .status();
    assert!(status.expect("CANNOT RUN: no gcc").success());
    fs::read(path).unwrap()
});

fn program() -> Arc<Binary> {
    Binary::from_bytes("stacks", PROGRAM.clone()).into()
}

fn addresses(binary: &Binary, section: &str) -> Range<u64> {
    let section = binary.section(section).unwrap();
    section.address.0..section.address.0 + section.data.len() as u64
}

fn handed_over(pc: u64, sp: u64, fp: u64, stack: &[u8]) -> HandedOver {
    let mut handover = Handover::zeroed();
    (handover.cursor.pc, handover.cursor.sp, handover.cursor.fp) = (pc, sp, fp);
    let first = sp & !(PAGE as u64 - 1);
    let mut bytes = [&vec![0; (sp - first) as usize], stack].concat();
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    let pages = (first..).step_by(PAGE).take(bytes.len() / PAGE).collect();
    HandedOver {
        handover,
        pages,
        bytes,
    }
}

fn space_of(binary: Arc<Binary>) -> AddressSpace<()> {
    let mut space = AddressSpace::new(0);
    space.map(
        Mapping::new(0..1 << 32, Backing::File { binary, bias: 0 }),
        0,
    );
    space
}

/// Walks its own stack, and has libgcc's unwinder do the same. Both leave out this frame.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "reads its own registers, and calls the oracle")]
#[inline(never)]
fn walk_own_stack() -> (Vec<u64>, WalkEnd, Vec<u64>) {
    use std::os::unix::fs::FileExt;

    let (pc, sp, fp): (u64, u64, u64);
    let mut oracle = vec![0u64; 4096];
    // SAFETY: it only reads registers, and the buffer has the length that is given.
    let found = unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") fp);
        libc::backtrace(oracle.as_mut_ptr().cast(), 4096)
    };
    let mut stack = vec![0; 1 << 18];
    let read = fs::File::open("/proc/self/mem")
        .unwrap()
        .read_at(&mut stack, sp)
        .unwrap();

    let own = std::process::id();
    let mut processes = Processes::<()>::new(&Scope::default(), &[]);
    processes.adopt(own, 0);
    let (from, mut frames) = (handed_over(pc, sp, fp, &stack[..read]), Vec::new());
    let end = Unwinder::default().finish(processes.current(own).unwrap(), &from, None, &mut frames);
    (
        frames.split_off(1),
        end,
        oracle[1..found as usize]
            .iter()
            .map(|address| address - 1)
            .collect(),
    )
}

#[cfg(target_arch = "x86_64")]
#[test]
fn agrees_with_libgcc_on_its_own_stack() {
    #[inline(never)]
    fn recurse(depth: u32) -> (Vec<u64>, WalkEnd, Vec<u64>) {
        black_box(if depth == 0 {
            walk_own_stack()
        } else {
            recurse(black_box(depth - 1))
        })
    }
    let (ours, end, oracle) = recurse(300);
    assert!(ours.len() > 300);
    assert_eq!((ours, end), (oracle, WalkEnd::ROOT));
}

#[test]
fn a_function_starts_where_its_symbol_does() {
    let (binary, mut unwinder) = (program(), Unwinder::default());
    let symbols = binary.symbol_table(false).unwrap();
    let (_, main) = symbols
        .iter()
        .find(|(_, symbol)| symbols.name(symbol) == Some(b"main"))
        .unwrap();
    let last_byte = ElfAddress(main.address + main.size - 1);
    assert_eq!(
        unwinder.function_start(&binary, last_byte),
        Some(ElfAddress(main.address))
    );
    assert_eq!(unwinder.function_start(&binary, ElfAddress(8)), None);
}

#[test]
fn the_entry_points_first_instruction_is_a_root_too() {
    let folder = tempfile::tempdir().unwrap();
    let link = if cfg!(target_arch = "x86_64") { 16 } else { 30 };
    let source = format!(
        ".globl _start\n_start: .cfi_startproc\n.long 0\n.cfi_undefined {link}\n.long 0\n.cfi_endproc\n"
    );
    fs::write(folder.path().join("a.s"), source).unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args(["-nostdlib", "-static", "a.s"])
        .current_dir(&folder);
    assert!(gcc.status().unwrap().success());
    let binary = Arc::new(Binary::from_path(folder.path().join("a.out")));
    let rule = Unwinder::default().rule(&binary, binary.entry().unwrap());
    assert_eq!(rule, Rule::ROOT);
}

#[test]
fn a_closed_file_is_forgotten() {
    let (binary, mut unwinder) = (program(), Unwinder::default());
    let id = binary.id();
    unwinder.chunk(&binary, 64);
    assert_eq!(unwinder.forget_closed(), []);
    drop(binary);
    assert_eq!(unwinder.forget_closed(), [(id, 64)]);
}

#[test]
fn addresses_outside_the_code_have_no_rule() {
    let (binary, mut unwinder) = (program(), Unwinder::default());
    for address in [
        0,
        addresses(&binary, ".rodata").start,
        u64::MAX - 1,
        u64::MAX,
    ] {
        assert_eq!(unwinder.rule(&binary, ElfAddress(address)), Rule::MISSING);
    }
}

/// Rules worked out from the instructions alone, against those that the compiler wrote down.
#[cfg(target_arch = "x86_64")]
#[test]
fn inferred_rules_agree_with_the_unwind_data() {
    let (binary, mut unwinder) = (program(), Unwinder::default());
    let text = binary.section(".text").unwrap();
    let (mut compared, mut wrong, mut unknown) = (0, 0, 0);
    arch::infer(&text.data, text.address.0, None, &mut |span, inferred| {
        let (address, code) = (
            ElfAddress(span.start),
            span.start - text.address.0..span.end - text.address.0,
        );
        let written = unwinder.rule(&binary, address);
        let is_filler = arch::is_padding(
            text.data
                .get(code.start as usize..code.end as usize)
                .unwrap_or_default(),
        );
        if written.kind == Kind::SP
            && !is_filler
            && unwinder.function_start(&binary, address).is_some()
        {
            compared += 1;
            match inferred.kind {
                Kind::SP => wrong += u32::from(inferred.cfa != written.cfa),
                Kind::FP => {}
                _ => unknown += 1,
            }
        }
    });
    assert!(compared > 50_000);
    // Most that differ are landing pads for exceptions, which never come without unwind data, and
    // assembly in glibc whose own unwind data leaves out its pushes.
    assert!(
        wrong * 200 < compared && unknown * 200 < compared,
        "{wrong} wrong and {unknown} unknown of {compared}"
    );
}

proptest! {
    #![proptest_config(testing::seeded(128))]

    /// Stacks of return addresses, pointers into the stack itself, and noise.
    #[test]
    fn any_stack_ends_and_gives_only_code(words in prop::collection::vec((0..4u8, any::<u64>()), 1..600)) {
        const SP: u64 = 0x7000_0000_0ff0;
        thread_local! {
            static STATE: std::cell::RefCell<(AddressSpace<()>, Unwinder, Range<u64>)> =
                (space_of(program()), Unwinder::default(), addresses(&program(), ".text")).into();
        }
        STATE.with_borrow_mut(|(space, unwinder, text)| {
            let word = |&(kind, noise): &(u8, u64)| match kind {
                0 => noise,
                1 => SP + noise % 600 * 8,
                _ => text.start + noise % (text.end - text.start),
            };
            let stack: Vec<u64> = words.iter().map(word).collect();
            let from = handed_over(word(&(2, words[0].1)), SP, word(&(1, words[0].1)), bytemuck::cast_slice(&stack));
            let mut frames = Vec::new();
            unwinder.finish(space, &from, None, &mut frames);
            assert!((1..=MAX_USER_FRAMES).contains(&frames.len()));
            assert!(frames.iter().all(|&frame| space.find(frame, 0).is_some()));
        });
    }

    #[test]
    fn damaged_unwind_data_gives_well_formed_rows(damage in testing::damage(), at in any::<u64>(), part in 0..3) {
        let (intact, mut bytes) = (program(), PROGRAM.clone());
        let text = addresses(&intact, ".text");
        let offset_of = |section: &str| {
            let data = intact.section(section).unwrap().data;
            data.as_ptr().addr() - intact.data().unwrap().as_ptr().addr()
        };
        // The start of a section is where damage does most. The first chunk's data is there too.
        let start = [0, offset_of(".eh_frame"), offset_of(".text")][part as usize];
        testing::overwrite(&mut bytes[start..start + 1024], &damage);
        let (binary, mut unwinder) = (Arc::new(Binary::from_bytes("damaged", bytes)), Unwinder::default());
        let (rows, rules) = unwinder.chunk(&binary, text.start >> CHUNK_BITS);
        prop_assert!(rows[0].offset == 0 && rows.is_sorted_by(|a, b| a.offset < b.offset));
        prop_assert!(rows.iter().all(|row| usize::from(row.rule) < rules.len()));
        let from = handed_over(text.start + at % 4096, 0x7000_0000, 0x7000_0040, &[0x40; 512]);
        unwinder.finish(&space_of(binary), &from, None, &mut Vec::new());
    }

    #[test]
    fn any_bytes_can_be_read_as_code(code in prop::collection::vec(any::<u8>(), 0..2000), near_the_end: bool) {
        let start = if near_the_end { u64::MAX - code.len() as u64 } else { 0 };
        let mut covered = 0;
        arch::infer(&code, start, Some(start), &mut |span, _| covered += span.end - span.start);
        prop_assert!(covered >= code.len() as u64 / 4 * 4);
    }
}
