//! `annotate`.

use profiler_tests::source;

use super::*;

/// The self and total shares on the lines that have this text, added up.
fn heat(listing: &str, text: &str) -> [f64; 2] {
    let share = |word: &str| word.strip_suffix('%')?.parse::<f64>().ok();
    let lines = listing.lines().filter(|line| line.contains(text));
    lines.fold([0.0; 2], |[own, total], line| {
        match line
            .split_whitespace()
            .take(3)
            .filter_map(share)
            .collect::<Vec<_>>()[..]
        {
            [a, b] => [own + a, total + b],
            [b] => [own, total + b],
            _ => [own, total],
        }
    })
}

#[test]
fn the_hot_line_and_its_instructions_are_found() {
    let desk = Desk::new();
    let _workload = desk.record(&["a.pb.gz"]);
    let lines = desk.profiler("annotate a.pb.gz work").ok();
    assert!(
        (65.0..85.0).contains(&heat(&lines, "/* hot */")[0]),
        "{lines}"
    );
    assert!(
        (15.0..35.0).contains(&heat(&lines, "/* warm */")[0]),
        "{lines}"
    );
    let recursive = desk.profiler("annotate a.pb.gz ^desc").ok();
    assert_eq!(heat(&recursive, "/* again */"), [0.0, 100.0], "{recursive}");

    let instructions = desk.profiler("annotate a.pb.gz work --asm").ok();
    assert!(
        (65.0..85.0).contains(&heat(&instructions, "# hot_line.c:8")[0]),
        "{instructions}"
    );
    let caller = desk.profiler("annotate a.pb.gz main --asm").ok();
    let call = caller.lines().find(|line| line.contains("<work>")).unwrap();
    assert!(
        heat(
            call,
            if cfg!(target_arch = "x86_64") {
                "call"
            } else {
                "bl"
            }
        )[1] > 70.0,
        "{caller}"
    );
    let inlined = desk.profiler("annotate a.pb.gz folded_in --asm").ok();
    assert!(inlined.contains(", in descend"), "{inlined}");

    let by_line = desk.profiler("report a.pb.gz --by line -n 1").ok();
    assert!(by_line.contains("work (hot_line.c:8)"), "{by_line}");
    desk.profiler("annotate a.pb.gz absent")
        .assert_fails(1, "no function with samples matches");
}

#[test]
fn another_build_is_refused_and_moved_files_can_be_named() {
    let desk = Desk::new();
    let workloads = source("");
    let compile = |flags: &str| {
        desk.shell(&format!(
            "gcc -g -pthread {flags} src/hot_line.c -o app -I {}",
            workloads.display()
        ))
        .ok()
    };
    desk.shell(&format!(
        "mkdir src; cp {} src",
        source("hot_line.c").display()
    ))
    .ok();
    compile("-O2");
    desk.record_program("./app", &["a.pb.gz"]);
    desk.shell("mv app old").ok();
    desk.profiler("annotate a.pb.gz work --asm")
        .assert_fails(1, "is missing");
    compile("-O1");
    let refused = desk.profiler("annotate a.pb.gz work --asm");
    refused.assert_fails(1, "the build id of");
    assert_eq!(refused.stdout, "");
    desk.profiler("annotate a.pb.gz work")
        .assert_fails(0, "has changed since the recording");
    assert!(
        desk.profiler("annotate a.pb.gz work --asm --binary old")
            .ok()
            .contains("ret")
    );

    desk.shell("mv src moved").ok();
    let bare = desk.profiler("annotate a.pb.gz work");
    bare.assert_fails(0, "hot_line.c is missing");
    assert!(
        bare.stdout
            .lines()
            .any(|line| line.ends_with(" 8") && heat(line, "")[0] > 60.0),
        "{bare:?}"
    );
    assert!(
        desk.profiler("annotate a.pb.gz work --source-dir moved")
            .ok()
            .contains("/* hot */")
    );
}

#[test]
fn a_stripped_function_has_instructions_but_no_lines() {
    let (desk, workload) = (Desk::new(), build("hot_line.c", &["-s"]));
    desk.record_program(&workload.path, &["a.pb.gz"]);
    let table = shares(&desk.profiler("report a.pb.gz -n 1").ok());
    let name = table.keys().next().unwrap();
    desk.profiler(&format!("annotate a.pb.gz {name}"))
        .assert_fails(1, "Build with -g");
    let listing = desk
        .profiler(&format!("annotate a.pb.gz {name} --asm"))
        .ok();
    let start = name.strip_prefix("hot_line+0x").unwrap();
    assert!(
        listing.contains(&format!(" {start}  mov")) && listing.contains("ret"),
        "{listing}"
    );
}

/// Protobuf, for a profile of code that this machine cannot run.
fn message(fields: &[(u64, Result<u64, Vec<u8>>)]) -> Vec<u8> {
    fn varint(number: u64) -> Vec<u8> {
        match number {
            0..128 => vec![number as u8],
            _ => [vec![number as u8 | 128], varint(number >> 7)].concat(),
        }
    }
    let field = |(tag, value): &(u64, Result<u64, Vec<u8>>)| match value {
        Ok(number) => [varint(tag << 3), varint(*number)].concat(),
        Err(bytes) => [
            varint(tag << 3 | 2),
            varint(bytes.len() as u64),
            bytes.clone(),
        ]
        .concat(),
    };
    fields.iter().flat_map(field).collect()
}

#[test]
fn arm64_is_disassembled_as_objdump_does_it() {
    let (desk, workload) = (
        Desk::new(),
        Build::with("aarch64-linux-gnu-gcc", "hot_line.c", &["-g"]),
    );
    let path = workload.path.to_str().unwrap();
    let dump = desk
        .shell(&format!(
            "aarch64-linux-gnu-objdump --disassemble=main --no-show-raw-insn {path}"
        ))
        .ok();
    let theirs: Vec<(&str, &str)> = dump
        .lines()
        .filter_map(|line| line.trim().split_once(":\t"))
        .collect();
    let (call_address, call) = theirs
        .iter()
        .find(|(_, text)| text.ends_with("<work>"))
        .unwrap();
    let address = u64::from_str_radix(call_address, 16).unwrap() + 3;

    let numbers = |fields: &[(u64, u64)]| {
        Err(message(
            &fields
                .iter()
                .map(|&(tag, value)| (tag, Ok(value)))
                .collect::<Vec<_>>(),
        ))
    };
    let mut fields = vec![
        (1, numbers(&[(1, 1), (2, 2)])),
        (2, numbers(&[(1, 1), (2, 9)])),
        (3, numbers(&[(1, 1), (5, 3)])),
        (
            4,
            Err(message(&[
                (1, Ok(1)),
                (2, Ok(1)),
                (3, Ok(address)),
                (4, numbers(&[(1, 1)])),
            ])),
        ),
        (5, numbers(&[(1, 1), (2, 4)])),
    ];
    fields.extend(["", "samples", "count", path, "main"].map(|text| (6, Err(text.into()))));
    fs::write(desk.path("a.pb"), message(&fields)).unwrap();

    let ours = squeezed(&desk.profiler("annotate a.pb main --asm").ok());
    let target = |text: &str| text.split([' ', '\t']).rev().nth(1).unwrap().to_owned();
    assert!(
        ours.contains(&format!(
            "100.00% 9 {call_address} bl 0x{} <work>",
            target(call)
        )),
        "{ours}"
    );
    for (address, text) in theirs
        .iter()
        .filter(|(_, text)| text.starts_with("bl\t") || text.starts_with("adrp"))
    {
        let line = ours
            .lines()
            .find(|row| row.contains(&format!("{address} {}", &text[..2])))
            .unwrap();
        assert!(
            line.contains(&format!("0x{}", target(text))),
            "{line}, {text}"
        );
    }
}

#[test]
fn a_javascript_functions_first_line_is_not_shown_as_measured() {
    let script = "node 7 1.000000: 1 cycles: \n\t7f0000001000 run app.js:3 (/tmp/perf-7.map)\n  app.js:3\n\n";
    Desk::with(&[("old", script)])
        .profiler("annotate old run")
        .assert_fails(1, "does not say which line");
}
