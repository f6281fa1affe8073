//! DWARF that is in other files than the code's, and C++ functions with no mangled names.

use std::fs;

use super::{Workshop, frame, functions, name_all, native::assert_lines_survive_in};
use crate::stacks::symbols::{Options, Symbolized};

fn all_of(workshop: &Workshop, symbol: &str) -> Vec<Symbolized> {
    let (binary, code) = (
        workshop.binary("program"),
        workshop.symbol("program", symbol),
    );
    name_all(
        Options::default(),
        code.map(|address| frame(&binary, address)),
    )
}

#[test]
fn split_units_are_read_from_their_files_or_a_package() {
    for (version, change, debug_dir) in [
        (5, "", None),
        (4, "", None),
        (4, "dwp -e program -o program.dwp; rm *.dwo", None),
        (5, "objcopy --compress-debug-sections *.dwo", None),
        // A file of another build comes first.
        (
            5,
            "mkdir d; mv *.dwo d; gcc -O1 -g -gsplit-dwarf -DLEAF=other -c $SOURCES/named.c",
            Some("d"),
        ),
    ] {
        let workshop = Workshop::with_program(&format!("-gdwarf-{version}"));
        let split = format!(
            "gcc -O2 -gdwarf-{version} -gsplit-dwarf -c $SOURCES/named.c; gcc named.o -o program; {change}"
        );
        assert_lines_survive_in(&workshop, &split, debug_dir);
    }
}

#[test]
fn a_dwarf_5_supplement_is_read() {
    let change = "gcc -O2 -g $SOURCES/named.c -DLEAF=other -o twin; \
                  dwz -5 -m shared -M shared program twin; readelf -S program | grep -q debug_sup";
    assert_lines_survive_in(&Workshop::with_program("-g"), change, None);
}

#[test]
fn a_part_that_is_missing_is_reported() {
    let share = "cp program twin; dwz -5 -m shared program twin; rm shared";
    for (flags, change, cause) in [
        ("-g -gsplit-dwarf", "rm *.dwo", ".dwo"),
        (
            "-g -gsplit-dwarf",
            "for f in *.dwo; do rm $f; mkfifo $f; done",
            ".dwo",
        ),
        ("-g", share, "dwz"),
    ] {
        let workshop = Workshop::with_program(flags);
        workshop.sh(change);
        for named in all_of(&workshop, "outer") {
            assert_eq!(functions(&named)[0], "outer");
            assert!(
                named
                    .debug_info_fault
                    .is_some_and(|fault| fault.contains(cause))
            );
        }
    }
}

#[test]
fn inlined_lambdas_and_local_methods_stay_apart() {
    const SOURCE: &str = r#"
        #define INLINED __attribute__((always_inline))
        volatile int sink;
        namespace {
            struct A { INLINED void step() { sink = 1; } };
            struct B { INLINED void step() { sink = 2; } };
        }
        extern "C" void work() {
            A().step(); B().step();
            [](int) INLINED { sink = 3; }(0); [](int) INLINED { sink = 4; }(0);
        }
        int main() { work(); }
    "#;
    let scoped = [
        "(anonymous namespace)::A::step",
        "(anonymous namespace)::B::step",
        "work::{lambda#1}::operator()",
        "work::{lambda#2}::operator()",
    ];
    let bare = [
        "step",
        "{type#1}[a.cpp]::operator()",
        "{type#2}[a.cpp]::operator()",
    ];
    for (flags, expected) in [
        ("-g", &scoped[..]),
        ("-g -flto", &scoped),
        ("-g -gsplit-dwarf", &scoped),
        ("-g1", &bare),
    ] {
        let workshop = Workshop::new();
        fs::write(workshop.path("a.cpp"), SOURCE).unwrap();
        workshop.sh(&format!(
            "g++ -O2 -fno-inline -rdynamic {flags} a.cpp -o program"
        ));
        let names = all_of(&workshop, "work");
        let mut inlined: Vec<&str> = names
            .iter()
            .flat_map(|named| functions(named).split_off(1))
            .collect();
        inlined.sort_unstable();
        inlined.dedup();
        assert_eq!(inlined, expected, "{flags}");
    }
}

#[test]
fn a_discarded_function_lends_no_inlined_calls_to_real_code() {
    let workshop = Workshop::new();
    let source = "volatile int sink;
        static inline __attribute__((always_inline)) void ghost(void) { __asm__(\".skip 16384\"); }
        void discarded(void) { ghost(); sink = 1; }
        int main(void) { return sink; }";
    fs::write(workshop.path("a.c"), source).unwrap();
    workshop.sh("gcc -O2 -gdwarf-4 -ffunction-sections -Wl,--gc-sections a.c -o program");
    for symbol in ["main", "_start"] {
        assert!(
            all_of(&workshop, symbol)
                .iter()
                .all(|named| functions(named) == [symbol])
        );
    }
}
