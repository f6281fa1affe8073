//! Files that are damaged, hostile, or not profiles at all.

use std::io::{Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use prop::sample::Index;

use super::*;
use crate::testing::{damage, damaged};

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn plain_pprof(profile: &Profile) -> Vec<u8> {
    let (packed, mut plain) = (
        written(profile, Format::Pprof, &ViewOptions::default()),
        Vec::new(),
    );
    GzDecoder::new(&*packed).read_to_end(&mut plain).unwrap();
    plain
}

#[test]
fn whatever_is_read_from_a_damaged_file_can_be_written() {
    // Text is more often misread for a stray separator than for a stray byte.
    let separators = vec(
        (any::<Index>(), prop::sample::select(b" ;:(\n\t9-".to_vec())),
        0..4,
    );
    check(
        1500,
        (profile(), 0..5, damage(), separators),
        |(profile, source, mut damage, separators)| {
            let mut bytes = match source {
                0 => plain_pprof(&profile),
                1 => text(&profile, Format::Folded).into(),
                2 => tracers::BPFTRACE.into(),
                3 => tracers::BCC.into(),
                _ => perf_script::SCRIPT.into(),
            };
            for (at, separator) in separators.into_iter().filter(|_| source > 0) {
                bytes.insert(at.index(bytes.len()), separator);
            }
            damage.0.truncate(3);
            let bytes = damaged(bytes, &damage);
            match read_from(
                &*bytes,
                "file",
                Reading {
                    event: None,
                    timeline: true,
                },
            ) {
                Err(error) => assert!(format!("{error:#}").len() > 20),
                Ok(loaded) => {
                    for format in FORMATS {
                        let result =
                            format.write(&loaded.profile, &ViewOptions::default(), &mut Vec::new());
                        assert!(
                            result.is_ok() || format == Format::Pprof,
                            "{format:?}: {result:?}"
                        );
                    }
                }
            }
        },
    );
}

#[test]
fn a_saved_profile_that_is_cut_short_is_refused() {
    check(200, (profile(), any::<Index>()), |(profile, at)| {
        let packed = gzipped(&plain_pprof(&profile));
        let message = refusal(&packed[..2 + at.index(packed.len() - 2)]);
        assert!(message.contains("cut short"), "{message}");
    });
}

#[test]
fn gzip_changes_nothing() {
    let text = "a;b 1\nc;d 2\n";
    assert_eq!(refolded(gzipped(text.as_bytes())), text);
    assert_eq!(
        refolded([gzipped(b"a;b 1\n"), gzipped(b"c;d 2\n")].concat()),
        text
    );
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let profile = load("a;b 1\n").unwrap().profile;
    let own = |format| text(&profile, format).into_bytes();
    let cases = [
        (Vec::new(), "empty"),
        (b"\n\n".into(), "no stacks"),
        (b"Dear reader,\nhello\n".into(), "line 1: Dear reader,"),
        (
            b"2ELIFREP\0\0\0\0".into(),
            "perf script -i file | profiler report -",
        ),
        (b"\x7fELF\x02\x01\x01\0".into(), "a program"),
        (b"\x28\xb5\x2f\xfd\0\0".into(), "zstd"),
        (vec![0; 4096], "no stacks"),
        (b"\x89PNG\r\n\x1a\n 1\n".into(), "binary"),
        (gzipped(&gzipped(b"a;b 1\n")), "gzipped twice"),
        (own(Format::Svg), "SVG"),
        (own(Format::Speedscope), "JSON"),
        (own(Format::Callgrind), "callgrind"),
        (own(Format::Text), "no stacks"),
    ];
    for (bytes, cause) in cases {
        assert!(refusal(&bytes).contains(cause), "{}", refusal(&bytes));
    }
}

#[test]
fn a_file_that_is_mostly_not_understood_is_refused_with_its_likely_format() {
    let convert = "go tool pprof -proto PROGRAM file";
    let words = |words: [u64; 5]| words.map(u64::to_le_bytes).concat();
    assert!(refusal(words([0, 3, 0, 10_000, 0])).contains(convert));
    assert!(refusal([0_u32, 3, 0, 10_000].map(u32::to_be_bytes).concat()).contains(convert));
    for (text, cause) in [
        (
            "heap profile: 1: 64 [2: 96] @ heap/1048576\n1: 64 [2: 96] @ 0x4010\n",
            convert,
        ),
        ("goroutine profile: total 3\n3 @ 0x4010 0x4020\n", convert),
        (
            "--- mutex:\ncycles/second=1000\nsampling period=1\n",
            convert,
        ),
        ("heap_v2/524288\n  t*: 1: 64 [0: 0]\n", "jeprof"),
        (
            "version: 1\ncmd: a\nevents: Ir\nfn=f\n3 20\n4 10\n5 1\n6 1\n7 1\n",
            "callgrind",
        ),
        (
            "# tracer: nop\n sh-7 [000] d..2 10.000001: sched_switch: x\n",
            "ftrace",
        ),
        (
            "goroutine 1 [running]:\nmain.f()\n\t/a/m.go:3 +0x1d\nexit status 2\n",
            "debug=2",
        ),
        (
            "Type: cpu\nShowing top 5\n flat flat% cum cum%\n 1s 50% 1s 50% f\n",
            "table from pprof",
        ),
        (
            "CPU ID\n  libc.so`read+0x15\n  app`main+0x9\n   12\n",
            "DTrace",
        ),
        (
            "CPU     ID                    FUNCTION:NAME\n  0  64091                        :tick-60s\n\n\
             \x20             libc.so.1`read+0x15\n              app`main+0x22\n               12\n",
            "DTrace",
        ),
        (
            " Performance counter stats for 'true':\n\n\
             \x20                1      context-switches                 #  849.079 /sec\n\
             \x20               50      page-faults                      #   42.454 K/sec\n",
            "`perf stat`",
        ),
        (
            "Dear reader,\n  a word\n  be there at 5\nbye\n",
            "3 of 4 lines",
        ),
        ("int a; x = 1\nif (a)\n{\n}\nreturn;\n", "4 of 5 lines"),
        ("0.512: [GC pause]\n0.734: [GC pause]\n", "no stacks"),
        ("a;b 10 20\na;c 0 3.5\n", "two counts"),
    ] {
        assert!(refusal(text).contains(cause), "{text}: {}", refusal(text));
    }
    assert!(load("a;b 10 20\n").unwrap().remarks[0].contains("two counts"));
    assert_eq!(
        refolded("a;step 1; 20\na;step 2; 5\n"),
        "a;step_1 20\na;step_2 5\n"
    );
}

#[test]
fn each_limit_is_named_when_it_is_passed() {
    let bomb = gzipped(format!("# {}\n", "a".repeat(1 << 20)).as_bytes()).repeat(10_000);
    assert!(refusal(bomb).contains("gzip bomb"));
    let endless = read_from(std::io::repeat(b'a'), "file", Reading::default());
    assert_eq!(
        format!("{:#}", endless.unwrap_err()),
        "line 1: the line is longer than the limit of 16 MiB"
    );
    assert!(refusal("f;".repeat(250_001) + " 1").contains("limit of 250,000 frames"));

    let mut pprof = plain_pprof(&load("a 1").unwrap().profile);
    let place = format!("byte {}: a record is longer", pprof.len());
    pprof.extend(b"\x32\xff\xff\xff\xff\x0f");
    assert!(refusal(&pprof).starts_with(&place), "{}", refusal(&pprof));
}

#[test]
fn the_deepest_stack_that_is_allowed_can_be_written() {
    let profile = load("f;".repeat(250_000) + " 1").unwrap().profile;
    for format in FORMATS {
        assert!(!written(&profile, format, &ViewOptions::default()).is_empty());
    }
}
