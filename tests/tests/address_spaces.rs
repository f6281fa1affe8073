//! Code that comes and goes at the same addresses: each sample is walked and named for its own time.

use profiler_tests::{Build, Folded, Recorder, Stack, build};

fn twins(flags: &[&str]) -> [Build; 2] {
    [["-DNAME=alpha", "-DPAD=8"], ["-DNAME=omega", "-DPAD=88"]]
        .map(|it| build("twin.c", &[&it, flags].concat()))
}

fn runs(stack: &Stack, name: &str) -> bool {
    stack.is_rooted_at("_start")
        && stack.has_run(&["run", &format!("{name}_outer"), &format!("{name}_inner")])
}

fn mentions(stack: &Stack, name: &str) -> bool {
    stack.frames.iter().any(|it| it.starts_with(name))
}

#[track_caller]
fn assert_half_each(folded: &Folded) {
    folded.assert_true_stacks(|it| runs(it, "alpha") || runs(it, "omega"));
    folded.assert_percent(42.0, |it| runs(it, "alpha"));
    folded.assert_percent(42.0, |it| runs(it, "omega"));
    folded.assert_none(|it| mentions(it, "alpha") && mentions(it, "omega"));
}

#[test]
fn a_forked_child_has_its_parents_code() {
    let [alpha, _] = twins(&[]);
    let folded = Recorder::new().launch(&alpha.path, &["300", "fork"]).folded;
    folded.assert_true_stacks(|it| runs(it, "alpha"));
    folded.assert_percent(42.0, |it| it.has_run(&["main", "in_child", "run"]));
}

#[test]
fn exec_of_another_program_at_the_same_addresses() {
    let [alpha, omega] = twins(&["-no-pie"]);
    let [a, o] = [&alpha, &omega].map(|it| it.path.to_str().unwrap());
    let args = ["200", o, "200", a, "200", o, "200"];
    assert_half_each(&Recorder::new().launch(a, &args).folded);
}

#[test]
fn a_reused_pid() {
    let ([alpha, omega], program) = (twins(&["-no-pie"]), build("reuse_pid.c", &[]));
    let args = [
        alpha.path.to_str().unwrap(),
        omega.path.to_str().unwrap(),
        "80",
    ];
    let recorder = Recorder::in_pid_namespace().args(["--split", "pid"]);
    let folded = recorder.launch(&program.path, &args).folded;
    // One of the profiler's own threads may take the PID that the workload asks for.
    let pids = |name| {
        folded
            .0
            .iter()
            .filter(move |it| runs(it, name))
            .map(Stack::process)
    };
    assert!(pids("alpha").any(|pid| pids("omega").any(|it| it == pid)));
    assert_half_each(&folded);
}

#[test]
fn another_library_at_the_same_address() {
    let ([alpha, omega], program) = (twins(&["-shared", "-fPIC"]), build("reload.c", &[]));
    let [a, o] = [&alpha, &omega].map(|it| it.path.to_str().unwrap());
    // Quickly, and then slowly enough for each to be given to the kernel.
    for (rounds, milliseconds) in [("25", "20"), ("1", "1300")] {
        let recording = Recorder::new().launch(&program.path, &[a, o, rounds, milliseconds]);
        assert_half_each(&recording.folded);
        recording
            .folded
            .assert_none(|it| it.has("with_first") && mentions(it, "omega"));
        recording
            .folded
            .assert_none(|it| it.has("with_second") && mentions(it, "alpha"));
        // Those in between are marked.
        recording
            .folded
            .assert_none(|it| it.has("omega_inner") && !runs(it, "omega") && !it.is_truncated());
    }
}

#[test]
fn a_time_namespace_shifts_our_clock_and_not_the_kernels() {
    let [alpha, _] = twins(&[]);
    for offset in ["--monotonic=1000", "--monotonic=-10"] {
        let mut unshare = std::process::Command::new("unshare");
        unshare
            .args(["-Tf", offset])
            .env_remove("SUDO_UID")
            .arg(profiler_tests::profiler_path());
        let folded = Recorder::through(unshare)
            .launch(&alpha.path, &["300"])
            .folded;
        folded.assert_true_stacks(|it| runs(it, "alpha"));
    }
}
