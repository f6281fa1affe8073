//! C programs, with binutils as the oracle.

use std::{fs, sync::Arc};

use super::{Workshop, described, frame, functions, name, name_all};
use crate::stacks::{
    binary::{Binaries, Binary},
    symbols::{Options, UnresolvedReason, remedy},
};

const SPLIT: &str = "objcopy --only-keep-debug program program.debug; strip program";

/// Checks each byte of `outer` in `program`, after `change`, against `addr2line` before it.
#[track_caller]
fn assert_lines_survive(flags: &str, change: &str, debug_dir: Option<&str>) {
    assert_lines_survive_in(&Workshop::with_program(flags), change, debug_dir);
}

#[track_caller]
pub fn assert_lines_survive_in(workshop: &Workshop, change: &str, debug_dir: Option<&str>) {
    let outer = workshop.symbol("program", "outer");
    let expected = workshop.sh(&format!(
        "printf '%x\\n' $(seq {} {}) | addr2line -fie program | paste -d ' ' - - \
         | sed 's/ (discriminator.*//; s/:/ /'",
        outer.start,
        outer.end - 1
    ));
    assert!(expected.contains("middle "), "{expected}");
    workshop.sh(change);
    let options = Options {
        debug_dirs: debug_dir
            .iter()
            .map(|folder| workshop.path(folder))
            .collect(),
        ..Options::default()
    };
    let binary = workshop.binary("program");
    let names = name_all(options, outer.map(|address| frame(&binary, address)));
    assert_eq!(names.iter().map(described).collect::<String>(), expected);
}

#[test]
fn lines_and_inlined_calls_agree_with_addr2line() {
    for flags in ["-g", "-gdwarf-4 -no-pie", "-g -gz=zlib"] {
        assert_lines_survive(flags, "", None);
    }
    for kind in ["zstd", "zlib-gnu"] {
        assert_lines_survive(
            "-g",
            &format!("objcopy --compress-debug-sections={kind} program"),
            None,
        );
    }
}

#[test]
fn large_dwarf_is_read_in_place() {
    let pad = "objcopy --dump-section .debug_str=strings program; truncate -s 3M strings; \
               objcopy --update-section .debug_str=strings program";
    assert_lines_survive("-g", pad, None);
    assert_lines_survive("-g -Wl,--emit-relocs", pad, None);
}

#[test]
fn debug_files_are_found_by_link_build_id_and_name() {
    let link = "objcopy --add-gnu-debuglink=program.debug program";
    let beside = format!("{SPLIT}; {link}; mkdir .debug; mv program.debug .debug");
    assert_lines_survive("-g", &beside, None);
    assert_lines_survive("-g -Wl,--build-id=none", &beside, None);
    let by_id =
        format!("{SPLIT}; mkdir -p d/.build-id/ab; mv program.debug d/.build-id/ab/cdef01.debug");
    assert_lines_survive("-g -Wl,--build-id=0xabcdef01", &by_id, Some("d"));
    for copy in ["d", "d/renamed"] {
        let change = format!("mkdir d; cp /bin/sh d; cp program {copy}; strip program");
        assert_lines_survive("-g", &change, Some("d"));
    }
}

#[test]
fn what_dwz_shares_is_found() {
    let change = format!(
        "gcc -O2 -g $SOURCES/named.c -DLEAF=other -o twin; dwz -m shared -M shared program twin; \
         readelf -S program | grep -q debugalt; {SPLIT}"
    );
    assert_lines_survive("-g", &change, None);
}

#[test]
fn a_debug_file_of_another_build_is_ignored() {
    for flags in ["-g", "-g -Wl,--build-id=none"] {
        let workshop = Workshop::with_program(flags);
        let leaf = workshop.symbol("program", "hidden_leaf").start;
        workshop.sh(&format!(
            "{SPLIT}; objcopy --add-gnu-debuglink=program.debug program; \
             gcc -O2 {flags} $SOURCES/named.c -DLEAF=wrong -o program.debug"
        ));
        assert_eq!(
            name(&workshop.binary("program"), leaf),
            UnresolvedReason::Stripped.into()
        );
    }
}

#[test]
fn mini_debug_info_names_local_functions() {
    let workshop = Workshop::with_program("");
    let leaf = workshop.symbol("program", "hidden_leaf").start;
    workshop.sh(&format!(
        "{SPLIT}; xz program.debug; objcopy --add-section .gnu_debugdata=program.debug.xz program"
    ));
    assert_eq!(
        functions(&name(&workshop.binary("program"), leaf)),
        ["hidden_leaf"]
    );
}

#[test]
fn a_function_with_no_symbol_never_takes_its_neighbours() {
    let workshop = Workshop::with_program("-rdynamic -fno-toplevel-reorder");
    let [leaf, neighbour] =
        ["hidden_leaf", "exported_neighbour"].map(|name| workshop.symbol("program", name).start);
    // What then comes before it is the start-up code's `frame_dummy`, which has no size.
    workshop.sh("strip program -o stripped; strip -N exported_neighbour program -o partly");
    let stripped = workshop.binary("stripped");
    assert_eq!(
        functions(&name(&stripped, neighbour)),
        ["exported_neighbour"]
    );
    assert_eq!(name(&stripped, leaf), UnresolvedReason::Stripped.into());

    let workshop = Workshop::with_program("-fno-toplevel-reorder");
    let leaf = workshop.symbol("program", "hidden_leaf").start;
    workshop.sh("strip -N exported_neighbour -N hidden_leaf program");
    assert_eq!(
        name(&workshop.binary("program"), leaf),
        UnresolvedReason::NoSymbol.into()
    );
}

#[test]
fn exported_functions_are_named_with_no_section_headers() {
    let workshop = Workshop::with_program("-rdynamic");
    let mut bytes = fs::read(workshop.path("program")).unwrap();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    let binary = Arc::new(Binary::from_bytes("program", bytes));
    assert_eq!(
        functions(&name(&binary, workshop.symbol("program", "outer").start)),
        ["outer"]
    );
    assert!(binary.eh_frame_hdr().is_some() && !binary.build_id().is_empty());
}

#[test]
fn libc_functions_go_by_their_public_names() {
    let workshop = Workshop::new();
    let libc = workshop.sh("realpath $(gcc -print-file-name=libc.so.6)");
    let binary = Arc::new(Binary::from_path(libc.trim()));
    for function in [
        "malloc",
        "free",
        "calloc",
        "read",
        "write",
        "fork",
        "pthread_mutex_lock",
        "qsort_r",
    ] {
        let address = workshop.symbol(&format!("-D {}", libc.trim()), &format!("{function}@@.*"));
        assert_eq!(functions(&name(&binary, address.start))[0], function);
    }
    let advice = remedy(&frame(&binary, 0), UnresolvedReason::Stripped);
    assert!(advice.contains("install libc6-dbg"), "{advice}");
}

#[test]
fn plt_stubs_are_named_whatever_the_linker() {
    let mut variants = vec![
        "",
        "-no-pie",
        "-Wl,-z,now",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-fuse-ld=gold",
    ];
    if cfg!(target_arch = "x86_64") {
        variants.push("-fcf-protection -Wl,-z,ibtplt");
    }
    for flags in variants {
        let workshop = Workshop::with_program(flags);
        // `ready` calls `puts`, and then `fflush`.
        let calls = workshop.sh(
            "objdump --disassemble=main program | grep -Eo '(call|bl)\\s+[0-9a-f]+' | head -2; strip program",
        );
        let stubs = calls
            .lines()
            .map(|line| line.split_whitespace().nth(1).unwrap());
        let stubs: Vec<_> = stubs
            .map(|stub| u64::from_str_radix(stub, 16).unwrap())
            .collect();
        let binary = workshop.binary("program");
        for into in [0, 4] {
            let names = name_all(
                Options::default(),
                stubs.iter().map(|stub| frame(&binary, stub + into)),
            );
            let names: Vec<_> = names.iter().flat_map(functions).collect();
            assert_eq!(names, ["puts@plt", "fflush@plt"], "{flags}");
        }
    }
}

#[test]
fn the_vdso_has_names() {
    let vdso = Binaries::new().vdso();
    let text = vdso.raw_section(".text").unwrap();
    let addresses = (0..text.size).map(|offset| frame(&vdso, text.address.0 + offset));
    let names = name_all(Options::default(), addresses);
    let is_clock = |name: &&str| ["__vdso_clock_gettime", "__kernel_clock_gettime"].contains(name);
    assert!(names.iter().flat_map(functions).filter(is_clock).count() > 50);
}

#[test]
fn a_file_that_changes_loses_its_names() {
    for change in [
        "truncate -s 100 program",
        "cp twin program",
        "touch -r program twin; cp -p twin program",
    ] {
        let workshop = Workshop::with_program("-g");
        workshop.sh("gcc -O2 -g $SOURCES/named.c -DLEAF=hidden_fake -o twin");
        let leaf = workshop.symbol("program", "hidden_leaf").start;
        let binary = workshop.binary("program");
        workshop.sh(change);
        assert_eq!(
            name(&binary, leaf),
            UnresolvedReason::Changed.into(),
            "{change}"
        );
    }
}

#[test]
fn calls_inlined_millions_deep_leave_the_symbol_table() {
    for compress in ["none", "zlib"] {
        let workshop = Workshop::with_program("-g");
        let outer = workshop.symbol("program", "outer");
        // A unit and a function that each cover `outer`, then entries that only open a level.
        let abbreviations = b"\x01\x11\x01\x11\x01\x12\x07\x10\x17\0\0\x02\x2e\x01\x11\x01\x12\x07\0\0\x03\x1d\x01\0\0\x04\x1d\x01\0\0\0";
        let range = [outer.start, outer.end - outer.start]
            .map(u64::to_le_bytes)
            .concat();
        // Compressed much more, it would be refused for that.
        let levels =
            (0..8_000_000_u32).map(|index| 3 + (index.wrapping_mul(index).count_ones() & 1) as u8);
        let mut unit = [
            b"\x04\0\0\0\0\0\x08\x01",
            &range[..],
            b"\0\0\0\0\x02",
            &range,
        ]
        .concat();
        unit.extend(levels);
        unit.splice(..0, (unit.len() as u32).to_le_bytes());
        fs::write(workshop.path("abbrev"), abbreviations).unwrap();
        fs::write(workshop.path("info"), unit).unwrap();
        workshop.sh(&format!(
            "objcopy --update-section .debug_abbrev=abbrev --update-section .debug_info=info program
            objcopy --compress-debug-sections={compress} program"
        ));
        assert_eq!(
            described(&name(&workshop.binary("program"), outer.start)),
            "outer ?? 0\n"
        );
    }
}
