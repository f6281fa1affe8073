//! Completions and man pages follow the flags.

use std::{fs, process::Command};

use profiler_tests::{profiler, scratch};

#[test]
fn bash_completes_flags_and_subcommands() {
    let script = profiler()
        .args(["completions", "bash"])
        .output()
        .expect("it runs");
    let complete = |word: &str| {
        let asking = format!(
            "{}\nCOMP_WORDS=(profiler {word}) COMP_CWORD=1\n_profiler profiler {word} profiler\necho ${{COMPREPLY[*]}}",
            String::from_utf8_lossy(&script.stdout)
        );
        let folder = scratch();
        let path = folder.path().join("ask.sh");
        fs::write(&path, asking).expect("a file");
        Command::new("bash")
            .arg(path)
            .output()
            .expect("bash")
            .stdout
    };
    assert_eq!(complete("--dur"), b"--duration\n");
    assert_eq!(complete("doc"), b"doctor\n");
}

#[test]
fn each_subcommand_has_a_man_page_with_its_flags() {
    let folder = scratch();
    let status = profiler()
        .args(["completions", "--man"])
        .arg(folder.path())
        .status();
    assert!(status.expect("it runs").success());
    for (page, flag) in [
        ("profiler.1", r"\-\-duration"),
        ("profiler-report.1", r"\-\-focus"),
    ] {
        let text = fs::read_to_string(folder.path().join(page)).expect("a page");
        assert!(text.contains(flag), "{text}");
    }
}
