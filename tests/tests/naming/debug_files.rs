//! Debug files are used when they match, and do no harm when they do not.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use profiler_tests::{Build, Recorder, Recording, Running, build, scratch};

use crate::{MS, assert_unnamed, named, named_with_inlining, sh, shell, split};

const LINK: &str = "objcopy --add-gnu-debuglink=split.dbg named";

fn record(program: &Build, flags: &[&str]) -> Recording {
    let mut recorder = Recorder::new().args(flags);
    recorder.command.current_dir(&program.folder);
    recorder
        .command
        .env("XDG_CACHE_HOME", program.folder.path());
    recorder.launch(&program.path, &[MS])
}

#[test]
fn by_build_id() {
    let program = split(&["-Wl,--build-id=0x1234abcd"]);
    sh(
        &program.folder,
        "mkdir -p d/.build-id/12; mv split.dbg d/.build-id/12/34abcd.debug",
    );
    let recording = record(&program, &["--debug-dir", "d"]);
    recording.folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn by_debug_link_and_compressed() {
    for kind in ["zlib", "zstd"] {
        let program = split(&["-Wl,--build-id=none"]);
        sh(
            &program.folder,
            &format!("objcopy --compress-debug-sections={kind} split.dbg; {LINK}"),
        );
        record(&program, &[])
            .folded
            .assert_true_stacks(&named_with_inlining());
    }
}

#[test]
fn mini_debug_info() {
    let program = split(&[]);
    sh(
        &program.folder,
        "strip -g split.dbg; xz split.dbg; objcopy --add-section .gnu_debugdata=split.dbg.xz named",
    );
    record(&program, &[]).folded.assert_true_stacks(&named());
}

#[test]
fn the_distributions_own() {
    let recording = record(&build("named.c", &[]), &[]);
    let folded = &recording.folded;
    folded.assert_true_stacks(&named());
    folded.assert_none(|stack| stack.has_like("libc.so.6+0x*"));
}

#[test]
fn a_missing_wrong_or_broken_one_does_not_hide_the_symbol_table() {
    let spoil = [
        "rm split.dbg",
        "gcc -O2 -g -DLEAF=wrong $SOURCES/named.c -o split.dbg",
        "truncate -s 2000 split.dbg",
    ];
    for spoil in spoil {
        let program = build("named.c", &["-g"]);
        sh(
            &program.folder,
            &format!("objcopy --only-keep-debug named split.dbg; strip -g named; {LINK}; {spoil}"),
        );
        record(&program, &[]).folded.assert_true_stacks(&named());
    }
}

/// A real `debuginfod` for this folder. It cannot be told to listen on loopback alone, so it runs
/// in a network namespace that has nothing else.
pub fn debuginfod(folder: &Path) -> Running {
    // The PID namespace ends the server with the value. The first line comes once it has the file.
    let script = "exec unshare -npf --kill-child sh -ec 'ip link set lo up; \
        debuginfod -F -d :memory: -p 8002 . >&2 & \
        for i in $(seq 300); do \
            DEBUGINFOD_URLS=http://127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$(mktemp -d -p ..) \
            debuginfod-find debuginfo ../named && wait; sleep 0.1; \
        done' 2>/dev/null";
    Running::start(shell(folder, script).env("DEBUGINFOD_URLS", ""))
}

#[test]
fn from_debuginfod_and_then_from_its_cache() {
    let program = split(&[]);
    sh(&program.folder, "mkdir served; mv split.dbg served");
    let server = debuginfod(&program.folder.path().join("served"));
    let cache = scratch();
    let network = format!("--net=/proc/{}/ns/net", server.pid());
    let recorder = || {
        let mut command = std::process::Command::new("nsenter");
        command.arg(&network).arg(profiler_tests::profiler_path());
        command.env("XDG_CACHE_HOME", cache.path());
        Recorder::through(command)
    };
    let unasked = recorder().launch(&program.path, &[MS]);
    assert_unnamed(&unasked.folded, &[]);

    let mut asked = recorder();
    asked.command.env(
        "DEBUGINFOD_URLS",
        "http://127.0.0.1:1 http://127.0.0.1:8002/",
    );
    let recording = asked.launch(&program.path, &[MS]);
    recording.folded.assert_true_stacks(&named_with_inlining());

    let cached = recorder().args(["--debuginfod", "http://127.0.0.1:1"]);
    cached
        .launch(&program.path, &[MS])
        .folded
        .assert_true_stacks(&named_with_inlining());
}

/// A server on loopback that does this with each connection, once it has the request.
pub fn mock(answer: impl Fn(&mut TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let mut held = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            answer(&mut stream);
            held.push(stream);
        }
    });
    url
}

fn serving(file: &Path, delay: Duration) -> String {
    let body = std::fs::read(file).unwrap();
    mock(move |stream| {
        thread::sleep(delay);
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let _ = stream.write_all(&[head.as_bytes(), &body].concat());
    })
}

#[test]
fn a_download_that_ends_after_the_program_is_still_used() {
    let program = split(&[]);
    let url = serving(
        &program.folder.path().join("split.dbg"),
        Duration::from_secs(1),
    );
    let recording = record(&program, &["--debuginfod", &url]);
    recording.folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn a_server_that_sends_another_build_is_ignored() {
    let (program, other) = (split(&[]), build("named.c", &["-g", "-DLEAF=wrong"]));
    let recording = record(
        &program,
        &["--debuginfod", &serving(&other.path, Duration::ZERO)],
    );
    assert_unnamed(&recording.folded, &[]);
    recording.assert_says("in named. It is stripped");
}

#[test]
fn a_silent_server_neither_hides_names_nor_holds_up_the_profile() {
    let program = build("named.c", &[]);
    let start = Instant::now();
    let recording = record(&program, &["--debuginfod", &mock(|_| ())]);
    recording.folded.assert_true_stacks(&named());
    // The request itself lasts a minute.
    assert!(start.elapsed() < Duration::from_secs(20));
}
