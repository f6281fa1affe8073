//! Programs that are copied to a small disk, run, and deleted.

use std::process::Command;

use profiler_tests::{Build, Recorder, build, known, profiler_path, require_root};

/// Has a shell, in namespaces of its own, mount 8 MB at `disk` beside the program, and run `script`.
fn with_small_disk(program: &Build, script: &str) -> Command {
    require_root();
    let prepare = "truncate -s 3M shares; mkdir disk; mount -t tmpfs -o size=8M tmpfs disk";
    let mut command = Command::new("unshare");
    command.args(["-pf", "--mount-proc", "--kill-child", "sh", "-ec"]);
    command
        .arg(format!("{prepare}; {script}"))
        .arg(profiler_path());
    command.current_dir(program.folder.path());
    command
}

#[test]
fn an_ended_targets_files_are_let_go_with_its_frames_named() {
    let program = build("shares.c", &["-g"]);
    let script = r#"
        soon() { for try in $(seq 600); do "$@" && return; sleep 0.1; done; exit 1; }
        is_empty() { [ $(df --output=used disk | tail -1) = 0 ]; }
        cp shares disk; disk/shares 200; rm disk/shares; soon is_empty
        cp shares disk; disk/shares 200; soon umount disk"#;
    let recorder = Recorder::through(with_small_disk(&program, r#"exec "$0" "$@""#));
    let folded = recorder.launch("sh", &["-c", script]).folded;
    folded
        .of_process("shares")
        .assert_true_stacks(&known::shares());
}

const ROUNDS: &str =
    "for round in $(seq 12); do cp shares disk; disk/shares 10; rm disk/shares; done; umount disk";

#[test]
fn the_files_of_a_process_with_another_name_are_never_held() {
    let program = build("shares.c", &[]);
    let recorder = Recorder::through(with_small_disk(&program, r#"exec "$0" "$@""#));
    let recording = recorder
        .args(["--name", "another"])
        .launch("sh", &["-ec", ROUNDS]);
    assert_eq!(recording.folded.total(), 0);
}

#[test]
fn an_idle_server_holds_no_new_files() {
    let program = build("shares.c", &[]);
    let script = format!(
        r#""$0" serve --listen 127.0.0.1:0 2> said &
        until grep -q http said; do kill -0 $!; sleep 0.05; done; {ROUNDS}; kill -0 $!"#
    );
    let output = with_small_disk(&program, &script).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
