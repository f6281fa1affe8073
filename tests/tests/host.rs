//! Restricted hosts: the profiler works there, or gives the real cause and one remedy. Those that
//! need a machine-wide setting are in `guest/`.

use std::{
    fs,
    process::{Command, Stdio},
};

use profiler_tests::{
    Build, Recorder, Running, Stack, build, known, profiler, profiler_path, require_root, scratch,
};
use tempfile::TempDir;

use crate::outcome::{folded_outcome, outcome};

#[path = "../guest/outcome.rs"]
mod outcome;

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
const TWO_CAPABILITIES: &str = "--inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon";

fn shapes() -> Build {
    build("shapes.c", &[])
}

/// A command from words with spaces between them.
fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words);
    command
}

/// The profiler behind a program that restricts it.
struct Restricted {
    command: Command,
    /// Holds a copy of the profiler, which any user can reach.
    _folder: TempDir,
}

fn restricted(by: &str) -> Restricted {
    require_root();
    let folder = scratch();
    let copy = folder.path().join("profiler");
    // Not `fs::copy`: a child of another test could inherit the descriptor, and keep the file busy.
    let copied = Command::new("install")
        .arg(profiler_path())
        .arg(&copy)
        .status();
    assert!(copied.expect("install").success());
    let mut command = command(by);
    command.arg(copy);
    Restricted {
        command,
        _folder: folder,
    }
}

/// Both recording and `doctor` must fail, and say each of `words`.
#[track_caller]
fn assert_explained(by: &str, words: &[&str]) {
    for args in [&["doctor"][..], &["--name", "no-such-name", "-d", "1s"]] {
        let (status, text) = outcome(restricted(by).command.args(args));
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(status, Some(1), "{text}");
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn not_root() {
    assert_explained(NOBODY, &["needs root", "sudo"]);
}

#[test]
fn root_of_a_user_namespace() {
    assert_explained(
        "unshare --map-root-user",
        &["user namespace", "on the host"],
    );
}

#[test]
fn root_without_capabilities_as_in_a_container() {
    let by = "setpriv --bounding-set=-sys_admin,-bpf,-perfmon";
    assert_explained(by, &["CAP_BPF", "--cap-add"]);
}

#[test]
fn proc_of_another_pid_namespace() {
    assert_explained(
        "unshare --pid --fork",
        &["another PID namespace", "--mount-proc"],
    );
}

#[test]
fn a_seccomp_filter_on_bpf() {
    let sandbox = build("deny_bpf.c", &[]);
    assert_explained(&sandbox.path.to_string_lossy(), &["seccomp", "allow bpf"]);
}

#[test]
fn doctor_passes_as_root_and_notes_a_pid_namespace() {
    let (status, text) = outcome(
        restricted("unshare --pid --fork --mount-proc")
            .command
            .arg("doctor"),
    );
    assert_eq!(status, Some(0), "{text}");
    for line in [
        "ok    privileges",
        "note  namespace",
        "ok    recording",
        "Recording works.",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn two_capabilities_and_no_locked_memory_are_enough_for_ones_own_process() {
    let program = shapes();
    let target = Running::start(command(NOBODY).arg(&program.path).args(["thread", "60000"]));
    let Restricted {
        command: mut profiler,
        _folder,
    } = restricted(&format!("prlimit --memlock=0 {NOBODY} {TWO_CAPABILITIES}"));
    profiler.args([
        "-q",
        "-f",
        "folded",
        "-d",
        "1s",
        "-p",
        &target.pid().to_string(),
    ]);
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").expect("/proc");
    match folded_outcome(&mut profiler) {
        Ok(folded) => folded.assert_true_stacks(&known::shapes_thread()),
        // Debian's default. The guests try both levels.
        Err((_, text)) if paranoia.trim().parse::<i32>().expect("a level") > 2 => {
            assert!(text.contains("kernel.perf_event_paranoid=2"), "{text}");
        }
        Err(failure) => panic!("{failure:?}"),
    }
}

#[test]
fn thousands_of_binaries_with_few_descriptors() {
    let program = shapes();
    let script = r#"for i in $(seq 2000); do cat "$1"; done | split -a4 -b"$(stat -c%s "$1")" - "$1-"
        chmod +x "$1"-*"#;
    let copied = Command::new("sh")
        .args(["-c", script, "sh"])
        .arg(&program.path)
        .status();
    assert!(copied.expect("sh").success());

    // The profiler needs a few for each CPU.
    let cpus = std::thread::available_parallelism().expect("a count").get();
    let Restricted {
        command: profiler,
        _folder,
    } = restricted(&format!("prlimit --nofile={} --memlock=0", 96 + 4 * cpus));
    let each = r#"for copy in "$1"-*; do "$copy" chain 1; done"#;
    let path = program.path.to_string_lossy();
    let recording = Recorder::through(profiler).launch("sh", &["-c", each, "sh", &path]);
    let copies = recording
        .folded
        .only(|stack| stack.process().starts_with("shapes-"));
    // Each works for 1 ms, so starting and exiting are a large share.
    let truth = known::shapes("chain")
        .work_at_least(30.0)
        .truncated_at_most(3.0)
        .kernel_only_at_most(35.0);
    copies.assert_true_stacks(&truth);
    copies.assert_none(|stack| stack.has_like("shapes-*") && stack.has("main"));
    let working = copies.only(|stack| truth.is_work(stack));
    let mut named: Vec<&str> = working.0.iter().map(Stack::process).collect();
    named.dedup();
    assert!(
        named.len() > 1500,
        "only {} of them have a named sample",
        named.len()
    );
}

#[test]
fn a_rate_above_the_kernels_limit() {
    require_root();
    let (status, text) =
        outcome(profiler().args(["-F", "2000000000", "-f", "folded", "--", "true"]));
    assert_eq!(status, Some(125), "{text}");
    assert!(
        text.contains("kernel.perf_event_max_sample_rate = "),
        "{text}"
    );
}

#[test]
fn a_paused_profiler_counts_what_it_lost() {
    let program = shapes();
    // Stacks fill most of the ring at once. The rest holds about 20,000 samples that have none.
    let script = r#"kill -STOP $PPID; "$1" recursion 3000; kill -CONT $PPID; "$1" recursion 300"#;
    let path = program.path.to_string_lossy();
    let recording = Recorder::new()
        .args(["-F", "9999"])
        .launch("sh", &["-c", script, "sh", &path]);
    let (kept, lost) = (recording.figure("/samples"), recording.figure("/lost"));
    assert!(
        lost > 0 && recording.stderr.contains("were lost"),
        "{}",
        recording.stderr
    );
    let expected = 3.3 * 9999.0;
    assert!(
        ((kept + lost) as f64 / expected - 1.0).abs() < 0.2,
        "{kept} kept, {lost} lost"
    );
    // Most of the samples that were kept had no room for a stack.
    let truth = known::shapes(&format!("recursion?{}", ";descend".repeat(1000)));
    let shapes = recording.folded.of_process("shapes");
    shapes.assert_true_stacks(&truth.work_at_least(5.0).truncated_at_most(95.0));
}

#[test]
fn a_full_disk_does_not_lose_the_recording() {
    require_root();
    let (program, folder) = (shapes(), scratch());
    // The disk fills after the output's path has been checked.
    let script = r#"mkdir disk && mount -t tmpfs -o size=64k none disk && TMPDIR=$PWD exec "$1" \
        -o disk/out.folded -- sh -c 'cat /dev/zero > disk/filler 2> /dev/null; "$0" chain 200' "$2""#;
    let mut command = command("unshare --mount sh -c");
    command
        .args([script, "sh"])
        .arg(profiler_path())
        .arg(&program.path);
    let (status, text) = outcome(command.current_dir(folder.path()));
    assert!(
        status == Some(125) && text.contains("No space left"),
        "{text}"
    );

    let prefix = folder.path().to_string_lossy();
    let saved = text
        .split_whitespace()
        .find(|word| word.starts_with(&*prefix));
    let saved = saved.unwrap_or_else(|| panic!("no file is named:\n{text}"));
    let folded = folded_outcome(profiler().args([
        "report",
        "-f",
        "folded",
        saved.trim_end_matches(['.', ',', ';', ':']),
    ]));
    folded
        .unwrap()
        .of_process("shapes")
        .assert_true_stacks(&known::shapes("chain"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    require_root();
    let program = shapes();
    let target = program.start(&["thread", "60000"]);
    let mut command = profiler();
    command.args(["-q", "-d", "300ms", "-p", &target.pid().to_string()]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("it starts");
    drop(child.stdout.take());
    let output = child.wait_with_output().expect("it ends");
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(0), &b""[..])
    );
}
