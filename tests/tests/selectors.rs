//! Choosing targets by PID, name and cgroup.

use std::{fs, io::Write, path::PathBuf, process::Command};

use profiler_tests::{Recorder, Running, build, known};

#[test]
fn pids_bring_their_later_children_and_no_one_else() {
    let (threads, shares) = (build("threads.c", &[]), build("shares.c", &[]));
    let bystander = build("stacks.c", &[]);
    let script = format!("echo ready; exec {} plain 60000", bystander.path.display());
    let _bystander = Running::start(Command::new("sh").args(["-c", &script]));
    let first = threads.start(&[]);
    let script = format!(
        "echo ready; read go; {} 300; echo done; read end",
        shares.path.display()
    );
    let mut second = Running::start(Command::new("sh").args(["-c", &script]));

    // The command only sets the duration. It says when sampling is under way.
    let mut recorder = Recorder::new().args(["-p", &format!("{},{}", first.pid(), second.pid())]);
    let release = format!("echo > /proc/{}/fd/0; exec sleep 60", second.pid());
    recorder = recorder.args(["--", "sh", "-c", &release]);
    let pid = recorder.start();
    while second.read_line() != "done\n" {}
    Command::new("kill").arg(pid.to_string()).status().unwrap();
    let folded = recorder.finish_anyhow().folded;
    writeln!(second.child.stdin.as_mut().unwrap()).unwrap();

    folded.assert_none(|stack| ["stacks", "sleep"].contains(&stack.process()));
    folded
        .of_process("threads")
        .assert_true_stacks(&known::threads());
    folded
        .of_process("shares")
        .assert_true_stacks(&known::shares());
    let child = folded.count(|stack| stack.is_rooted_at("_start") && stack.process() == "shares");
    assert!(child > 240, "{child}\n{}", folded.heaviest());
}

#[test]
fn a_name_matches_its_first_15_bytes_now_or_later() {
    let program = build("shares.c", &[]);
    let [wanted, other] = ["a-very-long-process-name", "a-very-long"].map(|name| {
        let path = program.folder.path().join(name);
        std::os::unix::fs::symlink(&program.path, &path).unwrap();
        path.display().to_string()
    });
    let script = format!("{wanted} 200; {other} 200; {wanted} 200");
    let recorder = Recorder::in_pid_namespace().args(["--name", "a-very-long-process-name"]);
    let folded = recorder.launch("sh", &["-c", &script]).folded;
    folded.assert_none(|stack| stack.process() != "a-very-long-pro");
    folded.assert_true_stacks(&known::shares());
    assert!((320..500).contains(&folded.total()), "{}", folded.total());
}

/// A cgroup of the test's own, and one below it.
struct Cgroups(PathBuf);

impl Drop for Cgroups {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("below"));
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_brings_those_below_it() {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount = mounts
        .lines()
        .find(|line| line.contains(" cgroup2 "))
        .expect("CANNOT RUN: no cgroup2");
    let shown = format!("/profiler-test-{}", std::process::id());
    let absolute = format!("{}{shown}", mount.split(' ').nth(1).unwrap());
    let cgroups = Cgroups(absolute.clone().into());
    fs::create_dir_all(cgroups.0.join("below")).unwrap();

    let (inside, outside) = (build("shares.c", &[]), build("stacks.c", &[]));
    let (inside, outside) = (inside.path.display(), outside.path.display());
    let script =
        format!("{outside} plain 200; echo $$ > {absolute}/below/cgroup.procs; exec {inside} 300");
    for path in [&absolute, &shown] {
        let folded = Recorder::new()
            .args(["--cgroup", path])
            .launch("sh", &["-c", &script])
            .folded;
        folded.assert_none(|stack| stack.process() == "stacks");
        folded.assert_percent(90.0, |stack| stack.process() == "shares");
        folded
            .of_process("shares")
            .assert_true_stacks(&known::shares());
    }

    // A thread that sleeps throughout never runs in its cgroup, so it is chosen another way.
    let script = format!("echo $$ > {absolute}/below/cgroup.procs; echo ready; exec sleep 60");
    let _sleeper = Running::start(Command::new("sh").args(["-c", &script]));
    let folded = Recorder::new()
        .args(["--off-cpu", "--cgroup", &shown, "-d", "500ms"])
        .finish()
        .folded;
    folded.assert_none(|stack| !["sleep", "sh"].contains(&stack.process()));
    folded.assert_percent(90.0, |stack| stack.has("clock_nanosleep"));
}
