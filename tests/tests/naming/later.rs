//! A stripped program's saved profile gains its names later, and debuginfod's settings are heeded.

use std::{io::Write, process::Command};

use profiler_tests::{Build, Folded, Recorder, Running, build, profiler_path, source};

use crate::{
    MS, assert_unnamed,
    debug_files::{debuginfod, mock},
    named_with_inlining, sh, shell, split,
};

const BUILD_ID: &str = "-Wl,--build-id=0x1234abcd";
/// Lays `split.dbg` out as a server's addresses are.
const PUBLISH: &str = "mkdir -p buildid/1234abcd; mv split.dbg buildid/1234abcd/debuginfo";

struct Report {
    folded: Folded,
    stderr: String,
}

fn record(program: &Build) {
    let saved = program.folder.path().join("saved.pb.gz");
    let recorder = Recorder::new().args(["-o"]).args([saved]);
    recorder.launch(&program.path, &[MS]);
}

/// Runs a script in which `$P` is the profiler, with an empty cache and no servers of the user's.
#[track_caller]
fn run(program: &Build, script: &str) -> Report {
    let script = format!("export XDG_CACHE_HOME=$(mktemp -d -p $PWD); {script}");
    let mut shell = shell(&program.folder, &script);
    shell.env("P", profiler_path()).env("DEBUGINFOD_URLS", "");
    let output = shell.env("NO_PROXY", "*").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{script}\n{stderr}");
    let folded = Folded::parse(&String::from_utf8_lossy(&output.stdout));
    Report { folded, stderr }
}

#[track_caller]
fn assert_says(report: &Report, words: &str) {
    assert!(report.stderr.contains(words), "{}", report.stderr);
}

#[test]
fn with_neither_root_nor_the_program_and_saved_again() {
    for strip in [
        "objcopy --only-keep-debug named d/any; strip named",
        "eu-strip -f d/any named",
        "cp named d/any; strip named",
    ] {
        let program = build("named.c", &["-g"]);
        sh(
            &program.folder,
            &format!("mkdir d; {strip}; mv d/any hidden"),
        );
        record(&program);
        let named = run(
            &program,
            "rm named; mv hidden d; cp $P profiler; chmod -R a+rX .
             setpriv --reuid 65534 --regid 65534 --clear-groups \
                 ./profiler report saved.pb.gz --debug-dir d -f pprof > named.pb.gz
             $P report named.pb.gz --by line | grep -q 'middle (named.c:14)'
             $P diff saved.pb.gz named.pb.gz --debug-dir d --fail-above 0 | grep -q hidden_leaf
             $P report named.pb.gz -f folded",
        );
        named.folded.assert_true_stacks(&named_with_inlining());
        assert!(!named.stderr.contains("unnamed"), "{}", named.stderr);
    }
}

#[test]
fn another_builds_file_names_nothing() {
    let (program, other) = (split(&[]), build("named.c", &["-g", "-DLEAF=wrong"]));
    record(&program);
    let folder = other.folder.path().display();
    let report = run(
        &program,
        &format!("$P report saved.pb.gz --debug-dir {folder} -f folded"),
    );
    assert_unnamed(&report.folded, &[]);
    assert_says(
        &report,
        "no debug file with the same build id was found for named",
    );
}

#[test]
fn from_elfutils_server() {
    let program = split(&[]);
    record(&program);
    sh(&program.folder, "mkdir served; mv split.dbg served");
    let server = debuginfod(&program.folder.path().join("served"));
    let script = format!(
        "nsenter --net=/proc/{}/ns/net $P report saved.pb.gz -f folded --debuginfod http://127.0.0.1:8002",
        server.pid()
    );
    let report = run(&program, &script);
    report.folded.assert_true_stacks(&named_with_inlining());
    assert!(!report.stderr.contains("failed"), "{}", report.stderr);
}

#[test]
fn from_a_folder_unless_signatures_are_required() {
    let program = split(&[BUILD_ID]);
    record(&program);
    sh(
        &program.folder,
        &format!("{PUBLISH}; mkdir empty 'a b'; mv buildid 'a b'"),
    );
    let with = |policy: &str| {
        let urls = format!("DEBUGINFOD_URLS=\"{policy} file://$PWD/a%20b\"");
        run(
            &program,
            &format!("{urls} $P report saved.pb.gz -f folded --debug-dir empty"),
        )
    };
    with("ima:ignore")
        .folded
        .assert_true_stacks(&named_with_inlining());
    let refused = with("ima:enforcing");
    assert_unnamed(&refused.folded, &[BUILD_ID]);
    assert_says(&refused, "ima:enforcing requires signatures");
}

#[test]
fn over_tls_with_a_private_certificate_and_a_header() {
    let program = split(&[BUILD_ID]);
    record(&program);
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
        -keyout key.pem -out certificate.pem";
    sh(
        &program.folder,
        &format!("{PUBLISH}; {certify}; echo 'X-Key: open' > headers"),
    );
    let mut python = Command::new("/usr/bin/python3");
    let mut server = Running::start(
        python
            .arg(source("tls_server.py"))
            .current_dir(&program.folder),
    );
    let url = format!("https://127.0.0.1:{}", server.read_line().trim());
    let with = |settings: &str| {
        run(
            &program,
            &format!("{settings} $P report saved.pb.gz -f folded --debuginfod {url}"),
        )
    };
    assert_says(&with(""), "invalid peer certificate");
    assert_says(&with("SSL_CERT_FILE=certificate.pem"), "403");
    let both = with("SSL_CERT_FILE=certificate.pem DEBUGINFOD_HEADERS_FILE=headers");
    both.folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn a_recordings_summary_gives_a_servers_failure_and_not_its_password() {
    let program = split(&[]);
    let url = mock(|stream| {
        let _ =
            stream.write_all(b"HTTP/1.1 503 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    });
    let mut recorder = Recorder::new().args(["--debuginfod", &url.replace("//", "//me:secret@")]);
    recorder
        .command
        .env("XDG_CACHE_HOME", program.folder.path());
    let recording = recorder.launch(&program.path, &[MS]);
    recording.assert_says(&format!("debuginfod failed at {url}: "));
    assert!(!recording.stderr.contains("secret"), "{}", recording.stderr);
}

#[test]
fn calls_finds_a_stripped_programs_functions() {
    let program = split(&[BUILD_ID]);
    let count = |flags: &str| {
        format!(
            "$P calls --function outer {flags} -o out.json -- ./named 1 >&2; grep -q '\"calls\": 1,' out.json; rm out.json"
        )
    };
    let scripts = [
        "mkdir d; cp split.dbg d",
        &count("--debug-dir d"),
        PUBLISH,
        &count("--debuginfod file://$PWD"),
    ];
    run(&program, &scripts.join("; "));
}
