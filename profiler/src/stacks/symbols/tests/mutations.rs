//! Malformed files: nothing may panic in our code, hang, or grow out of proportion.

use std::{fs, ops::Range, sync::Arc};

use profiler_common::address::{ElfAddress, FileOffset};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::TestRunner,
};

use super::{Workshop, frame, go, name_all, perf_maps};
use crate::{
    stacks::{
        binary::Binary,
        symbols::{
            Options, UnresolvedReason, demangle::demangle, dwarf::dwarf_size, plt, table::Table,
        },
    },
    testing::seeded,
};

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let outcome = TestRunner::new(seeded(cases)).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// Which region, where in it, and what to write there.
type Edits = Vec<(Index, Index, Vec<u8>)>;

fn edits() -> impl Strategy<Value = Edits> {
    let extreme = (select(vec![0, 0x7f, 0x80, 0xff]), 1..=8_usize);
    let extreme = extreme.prop_map(|(byte, count)| vec![byte; count]);
    let bytes = prop_oneof![vec(any::<u8>(), 1..3), extreme];
    vec((any::<Index>(), any::<Index>(), bytes), 1..12)
}

fn mutated(original: &[u8], regions: &[Range<usize>], edits: Edits) -> Arc<Binary> {
    let mut bytes = original.to_vec();
    for (region, at, new) in edits {
        let region = region.get(regions);
        let at = region.start + at.index(region.len());
        bytes[at..]
            .iter_mut()
            .zip(new)
            .for_each(|(old, new)| *old = new);
    }
    Arc::new(Binary::from_bytes("mutated", bytes))
}

/// The headers, and each section.
fn regions(bytes: &[u8]) -> Vec<Range<usize>> {
    use object::{Object, ObjectSection};
    let file = object::File::parse(bytes).unwrap();
    let sections = file
        .sections()
        .filter_map(|section| section.file_range())
        .filter(|&(_, size)| size > 0);
    let mut regions: Vec<_> = sections
        .map(|(at, size)| at as usize..(at + size) as usize)
        .collect();
    let section_headers = bytes.len() - 64 * file.sections().count()..bytes.len();
    for _ in 0..6 {
        regions.extend([0..0x40, 0x40..0x320, section_headers.clone()]);
    }
    regions
}

#[test]
fn mutated_elf_files() {
    for flags in ["-g -rdynamic", "-g -gz -fno-asynchronous-unwind-tables"] {
        let workshop = Workshop::with_program(flags);
        workshop.sh("objcopy --add-gnu-debuglink=program program");
        let original = fs::read(workshop.path("program")).unwrap();
        let regions = regions(&original);
        let code = workshop
            .binary("program")
            .raw_section(".init")
            .unwrap()
            .address
            .0;
        let addresses = || (code..code + 0x400).step_by(13);
        check(600, edits(), |edits| {
            // Called directly, since the workers would hide a panic.
            let binary = mutated(&original, &regions, edits);
            let mut table = Table::new(&binary, None);
            for address in addresses().map(ElfAddress) {
                table.name_at(&binary, address);
                plt::name_at(&binary, address, &mut table);
                binary.address_of(FileOffset(address.0));
            }
            let _ = (binary.go(), binary.eh_frame_hdr(), binary.supplement_link());
            assert!(
                binary
                    .debug_frame()
                    .is_none_or(|bytes| bytes.len() < 4 << 20)
            );
            assert!(dwarf_size(&binary) < 64 << 20);

            let names = name_all(
                Options::default(),
                addresses().map(|address| frame(&binary, address)),
            );
            for symbolized in names {
                assert_ne!(symbolized.missing, Some(UnresolvedReason::Slow));
                assert_eq!(symbolized.lines.is_empty(), symbolized.missing.is_some());
            }
        });
    }
}

#[test]
fn mutated_go_tables() {
    let workshop = go::build("-ldflags='-s -w' named.go");
    let original = fs::read(workshop.path("program")).unwrap();
    let binary = Binary::from_bytes("program", original.clone());
    let functions = binary.go().unwrap().functions();
    let addresses: Vec<_> = functions
        .step_by(5)
        .map(|function| function.start.0.midpoint(function.end.0))
        .collect();
    let table = binary.section(".gopclntab").unwrap().data;
    let start = table.as_ptr().addr() - binary.data().unwrap().as_ptr().addr();
    let whole = start..start + table.len();
    let mut regions = vec![whole; 60];
    regions.push(start..start + 72);
    check(150, vec(edits(), 1..20), |edits| {
        let binary = mutated(&original, &regions, edits.concat());
        let Some(table) = binary.go() else {
            return;
        };
        let mut reached = 0;
        for function in table.functions() {
            for (range, _) in table.frame_sizes(&function) {
                assert!(reached <= range.start && range.end <= function.end.0);
                reached = range.end;
            }
        }
        for &address in &addresses {
            assert!(
                table
                    .lines_at(ElfAddress(address))
                    .is_none_or(|lines| lines.len() < 200)
            );
        }
    });
}

#[test]
fn mutated_perf_maps() {
    let runtime = perf_maps::Runtime::start();
    let words = [
        "10",
        "ff",
        "0x20",
        "ffffffffffffffff",
        "0",
        " ",
        " ",
        " ",
        "\n",
        "\n",
        "\r",
        "JS:",
        "*",
        ":1",
        "/é",
        "a.b(",
        ")",
    ];
    let word =
        prop_oneof![8 => select(words.to_vec()).prop_map(Vec::from), 1 => vec(any::<u8>(), 0..4)];
    check(300, vec(word, 0..200), |words| {
        let text = [words.concat().as_slice(), b"\n18 4 last\n"].concat();
        fs::write(&runtime.path, text).unwrap();
        let map = runtime.map();
        let frames = [0x18, 0, 0x10, 0x20, 0xff, 0x110, u64::MAX]
            .map(|address| perf_maps::frame(&map, address));
        let names = name_all(Options::default(), frames);
        assert_eq!(super::functions(&names[0]), ["last"]);
        assert!(
            names
                .iter()
                .all(|symbolized| symbolized.missing != Some(UnresolvedReason::Slow))
        );
    });
}

#[test]
fn mutated_symbols() {
    let starts = select(vec!["_Z", "_ZN", "_R", "_RINv", ""]);
    let words = [
        "3foo",
        "I",
        "E",
        "S_",
        "T_",
        "N",
        "v",
        "B2_",
        "C",
        "17h0123456789abcdefE",
        ".",
        "cold",
        "@",
        "é",
    ];
    check(
        3000,
        (starts, vec(select(words.to_vec()), 0..30)),
        |(start, words)| {
            assert!(demangle(format!("{start}{}", words.concat()).as_bytes()).len() < 5000);
        },
    );
}
