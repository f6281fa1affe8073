//! Code that comes and goes at the same addresses: each sample is walked and named for its own time.

use profiler_tests::{Build, Folded, Recorder, Stack, Truth, build, known};

fn twins(flags: &[&str]) -> [Build; 2] {
    [["-DNAME=alpha", "-DPAD=8"], ["-DNAME=omega", "-DPAD=88"]]
        .map(|own| build("twin.c", &[&own, flags].concat()))
}

/// Either twin, run as a program.
fn either_twin() -> Truth {
    known::twin(known::twin(Truth::c(), "main", "alpha"), "main", "omega")
}

fn runs(stack: &Stack, name: &str) -> bool {
    stack.has(&format!("{name}_inner"))
}

#[track_caller]
fn assert_half_each(folded: &Folded, truth: &Truth) {
    folded.assert_true_stacks(truth);
    for name in ["alpha", "omega"] {
        folded.assert_percent(42.0, |stack| truth.is_work(stack) && runs(stack, name));
    }
}

#[test]
fn exec_of_another_program_at_the_same_addresses() {
    let [alpha, omega] = twins(&["-no-pie"]);
    let [a, o] = [&alpha, &omega].map(|twin| twin.path.to_str().unwrap());
    let args = ["200", o, "200", a, "200", o, "200"];
    assert_half_each(&Recorder::new().launch(a, &args).folded, &either_twin());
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
            .filter(move |stack| runs(stack, name))
            .map(Stack::process)
    };
    assert!(pids("alpha").any(|pid| pids("omega").any(|other| other == pid)));
    let twins = folded.only(|stack| !stack.process().starts_with("reuse_pid"));
    assert_half_each(&twins, &either_twin());
}

#[test]
fn another_library_at_the_same_address() {
    let ([alpha, omega], program) = (twins(&["-shared", "-fPIC"]), build("reload.c", &[]));
    let [a, o] = [&alpha, &omega].map(|twin| twin.path.to_str().unwrap());
    let truth = known::twin(Truth::c(), "main;with_first", "alpha");
    let truth = known::twin(truth, "main;with_second", "omega")
        .aside("with_first;...")
        .aside("with_second;...")
        .truncated_at_most(3.0);
    // Quickly, and then slowly enough for each to be given to the kernel.
    for (rounds, milliseconds) in [("25", "20"), ("1", "1300")] {
        let recording = Recorder::new().launch(&program.path, &[a, o, rounds, milliseconds]);
        let folded = &recording.folded;
        assert_half_each(folded, &truth);
        // Not even in a stack that is marked.
        folded.assert_none(|stack| stack.has("with_first") && stack.has_like("omega*"));
        folded.assert_none(|stack| stack.has("with_second") && stack.has_like("alpha*"));
        folded.assert_none(|stack| stack.has_like("alpha*") && stack.has_like("omega*"));
    }
}

#[test]
fn a_time_namespace_shifts_our_clock_and_not_the_kernels() {
    let [alpha, _] = twins(&[]);
    for offset in ["--monotonic=1000", "--monotonic=-10"] {
        let mut unshare = std::process::Command::new("unshare");
        unshare
            .args(["-Tf", offset])
            .arg(profiler_tests::profiler_path());
        let folded = Recorder::through(unshare)
            .launch(&alpha.path, &["300"])
            .folded;
        folded.assert_true_stacks(&known::twin(Truth::c(), "main", "alpha"));
    }
}
