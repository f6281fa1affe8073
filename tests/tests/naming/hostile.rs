//! Odd names, and files that are not what they should be.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, process::Command, time::Duration};

use profiler_tests::{
    Recorder, Running, Truth, build, known, profiler, wait_for_cpu_time, wait_until_sampling,
};

use crate::{
    MS, TO_ITS_END, assert_unnamed, jit::record_toy, named, named_with_inlining, sh, split,
};

const ODD: &[u8] = b"a;b\xff\x1b[1m<&\n\" 7";

#[test]
fn odd_names_give_valid_output_in_every_format() {
    let program = build("named.c", &["-DLEAF=leaf_to_rename"]);
    let folder = program.folder.path();
    // The process, its thread, its file and its leaf all get the odd name.
    let mut bytes = fs::read(&program.path).unwrap();
    let at = bytes
        .windows(14)
        .position(|window| window == b"leaf_to_rename")
        .unwrap();
    bytes[at..at + 14].copy_from_slice(ODD);
    fs::write(&program.path, bytes).unwrap();
    let odd = folder.join(OsStr::from_bytes(ODD));
    fs::rename(&program.path, &odd).unwrap();
    // With a frame unnamed, the path shows in the stacks and in the summary.
    assert!(
        Command::new("strip")
            .args(["-N", "outer"])
            .arg(&odd)
            .status()
            .unwrap()
            .success()
    );

    let names = [
        "o.svg",
        "o.txt",
        "o.speedscope.json",
        "o.firefox.json",
        "o.callgrind",
        "o.pb.gz",
    ];
    let mut recorder = Recorder::new().args(["--split", "pid,thread"]);
    recorder.command.current_dir(folder);
    let recording = recorder
        .args(names.iter().flat_map(|file| ["-o", file]))
        .launch(&odd, &[MS]);
    let truth = Truth::c().work("main;*<&*+0x*;*<&*").timed_in("*<&*+0x*");
    let without_thread = recording.folded.edited(|frames| drop(frames.remove(1)));
    without_thread.assert_true_stacks(&truth);

    let report = profiler()
        .args(["report", "o.pb.gz"])
        .current_dir(folder)
        .output()
        .unwrap();
    let mut texts = vec![recording.stderr, String::from_utf8(report.stdout).unwrap()];
    texts.extend(
        names[..5]
            .iter()
            .map(|file| fs::read_to_string(folder.join(file)).unwrap()),
    );
    for text in &texts {
        assert!(
            !text.contains(
                |character: char| character.is_control() && !character.is_ascii_whitespace()
            ),
            "{text}"
        );
    }
    assert!(texts[1].contains("<&"));
    for json in &texts[4..6] {
        serde_json::from_str::<serde_json::Value>(json).unwrap();
    }
    sh(
        folder,
        "python3 -c 'import xml.dom.minidom as dom; dom.parse(\"o.svg\")'",
    );
}

#[test]
fn a_program_with_malformed_section_headers() {
    let program = build("named.c", &["-g"]);
    let mut bytes = fs::read(&program.path).unwrap();
    let headers = bytes.len() - 64 * 30;
    bytes[headers..].fill(0xee);
    fs::write(&program.path, bytes).unwrap();
    let recording = Recorder::new().launch(&program.path, &[MS]);
    assert_unnamed(&recording.folded, &[]);
}

#[test]
fn malformed_dwarf_leaves_the_symbol_table() {
    let program = build("named.c", &["-g"]);
    sh(
        &program.folder,
        "head -c 3000 /bin/ls > noise; objcopy --update-section .debug_abbrev=noise named",
    );
    Recorder::new()
        .launch(&program.path, &[MS])
        .folded
        .assert_true_stacks(&named());
}

#[test]
fn a_library_truncated_or_overwritten_while_we_read_it() {
    for change in ["truncate -s 0 libnamed.so", "cp wrong.so libnamed.so"] {
        let program = build("named.c", &[]);
        let library = "gcc -O2 -g -shared -fPIC $SOURCES/named.c";
        let script = format!(
            "{library} -o libnamed.so; {library} -DLEAF=hidden_fake -o wrong.so; gcc -o user $PWD/libnamed.so"
        );
        sh(&program.folder, &script);
        let victim = Running::start(Command::new(program.folder.path().join("user")).arg("1500"));
        let bystander = program.start(&["1500"]);
        let pids = format!("{},{}", victim.pid(), bystander.pid());
        let mut recorder = Recorder::new().args(["-p", &pids, "-d", TO_ITS_END]);
        wait_until_sampling(recorder.start());
        wait_for_cpu_time(victim.pid(), Duration::from_millis(200));
        sh(&program.folder, change);
        let folded = recorder.finish().folded;
        folded.of_process("named").assert_true_stacks(&named());
        folded.assert_none(|stack| stack.has("hidden_fake"));
    }
}

#[test]
fn a_debug_link_that_leads_to_no_debug_file() {
    let traps = [
        "mkfifo split.dbg",
        "ln -s /dev/zero split.dbg",
        "ln -s split.dbg split.dbg",
        "mv real split.dbg; truncate -s 1T split.dbg",
    ];
    for trap in traps {
        let program = split(&["-Wl,--build-id=none"]);
        sh(
            &program.folder,
            &format!("objcopy --add-gnu-debuglink=split.dbg named; mv split.dbg real; {trap}"),
        );
        let recording = Recorder::new().launch(&program.path, &[MS]);
        assert_unnamed(&recording.folded, &["-Wl,--build-id=none"]);
    }
}

#[test]
fn links_from_a_file_that_has_dwarf_are_not_followed_blindly() {
    let program = build("named.c", &["-g"]);
    let script = "touch fifo; printf '%s\\0abcdefgh' $PWD/fifo > link; \
        objcopy --add-gnu-debuglink=fifo --add-section .gnu_debugaltlink=link named; rm fifo; mkfifo fifo";
    sh(&program.folder, script);
    let recording = Recorder::new().launch(&program.path, &[MS]);
    recording.folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn a_perf_map_that_is_no_perf_map() {
    let traps = [
        "sh:mkfifo $MAP",
        "sh:echo $RANGE linked > $MAP.real; ln -s $MAP.real $MAP",
        "sh:truncate -s 1T $MAP",
    ];
    for trap in traps {
        let recording = record_toy(&[trap, "run:300", "sh:rm -f $MAP.real"]);
        recording
            .folded
            .assert_true_stacks(&known::toy_jit("[unknown]"));
        recording.assert_says("perf map");
    }
}
