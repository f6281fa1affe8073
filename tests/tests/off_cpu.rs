//! Time off the CPU, checked against the program's own clock. Counts are microseconds.

use std::fs;

use profiler_tests::{
    Folded, Recorder, Recording, Stack, Truth, build, current_cpu, known, scratch,
    wait_until_asleep,
};

fn figures(recording: &Recording) -> Vec<f64> {
    recording
        .stdout()
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect()
}

#[track_caller]
fn assert_near(found: u64, expected: f64, percent: f64) {
    let error = 100.0 * (found as f64 / expected - 1.0);
    assert!(
        error.abs() <= percent,
        "{found} is {error:.1}% from {expected}"
    );
}

fn under(function: &str) -> impl Fn(&Stack) -> bool {
    move |stack| !stack.is_truncated() && stack.has(function)
}

const USLEEP: &str = "usleep;*nanosleep;clock_nanosleep*";

/// Adds `sleeps`, as this function calls it.
fn sleeping_in(truth: Truth, caller: &str) -> Truth {
    truth
        .work(&format!("main;{caller};sleeps;{USLEEP}"))
        .aside("sleeps;*@plt|_dl_runtime_resolve*;...")
        .aside(&format!("{caller};..."))
}

/// On a busy machine, any share of the time may be a wait for the CPU while starting or exiting.
fn with_any_shares(truth: Truth) -> Truth {
    truth.work_at_least(50.0).kernel_only_at_most(50.0)
}

fn in_turn() -> Truth {
    with_any_shares(
        sleeping_in(Truth::c(), "in_turn")
            .work("in_turn;works")
            .timed_in("works"),
    )
}

/// On a quiet machine the program's own figures are 25 and 75.
#[test]
fn wall_time_is_shared_as_the_program_measures_it() {
    let program = build("waiting.c", &[]);
    let recording = Recorder::new()
        .args(["--wall"])
        .launch(&program.path, &["in_turn", "50"]);
    let (own, folded) = (figures(&recording), &recording.folded);
    folded.assert_true_stacks(&in_turn());
    let elapsed = own[0] + own[1];
    for (function, time) in [("works", own[0]), ("sleeps", own[1])] {
        let (found, expected) = (folded.percent(under(function)), 100.0 * time / elapsed);
        assert!(
            (found - expected).abs() <= 3.0,
            "{function}: {found}%, not {expected}%"
        );
    }
    assert_near(folded.total(), elapsed, 5.0);
    assert_near(
        folded.count(|stack| stack.leaf() == "[blocked]" && stack.has("sleeps")),
        50.0 * 30_000.0,
        5.0,
    );
}

#[test]
fn off_cpu_time_is_the_sleep_and_none_of_the_work() {
    let program = build("waiting.c", &[]);
    for recorder in Recorder::both_walkers() {
        let recorder = recorder.args(["--off-cpu"]);
        let recording = recorder.launch(&program.path, &["in_turn", "25"]);
        let folded = &recording.folded;
        assert_near(folded.count(under("sleeps")), figures(&recording)[1], 5.0);
        folded.assert_true_stacks(&in_turn());
        folded.assert_all(|stack| ["[blocked]", "[runnable]"].contains(&stack.leaf()));
        // Work can be preempted, but it never blocks.
        folded.assert_none(|stack| stack.has("works") && stack.leaf() == "[blocked]");
        folded
            .only(|stack| under("sleeps")(stack) && stack.leaf() == "[blocked]")
            .assert_all(|stack| stack.has("do_nanosleep_[k]"));
        folded.assert_none(|stack| stack.frames.iter().any(|frame| frame.contains("bpf_")));
    }
}

#[test]
fn threads_that_compete_for_a_cpu_are_runnable() {
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let pid = running.pid().to_string();
    let pinned = std::process::Command::new("taskset")
        .args(["-apc", &current_cpu(), &pid])
        .output()
        .unwrap();
    assert!(pinned.status.success());
    let recording = Recorder::new().args(["--wall"]).attach(running.pid(), "1s");
    recording
        .folded
        .assert_true_stacks(&known::threads().library_work("main;*pthread*join*;..."));
    let duration = 1000.0 * recording.figure("/duration_ms") as f64;
    for name in ["first", "second", "third"] {
        let thread = recording.folded.only(|stack| stack.has(name));
        assert_near(thread.total(), duration, 8.0);
        thread.assert_percent(55.0, |stack| stack.leaf() == "[runnable]");
    }
}

#[test]
fn a_wait_is_shared_among_the_periods_that_it_spans() {
    let (program, folder) = (build("waiting.c", &[]), scratch());
    let running = program.start(&["asleep"]);
    wait_until_asleep(running.pid());
    let mut command = profiler_tests::profiler();
    command.args([
        "--off-cpu",
        "-d",
        "3s",
        "--rotate",
        "1s",
        "-p",
        &running.pid().to_string(),
        "-o",
    ]);
    assert!(
        command
            .arg(folder.path().join("%t.folded"))
            .output()
            .unwrap()
            .status
            .success()
    );
    let files = fs::read_dir(folder.path()).unwrap().flatten();
    let periods: Vec<Folded> = files
        .map(|file| Folded::parse(&fs::read_to_string(file.path()).unwrap()))
        .collect();
    assert_eq!(
        periods
            .iter()
            .filter(|period| period.count(under("asleep")) > 500_000)
            .count(),
        3
    );
    known::assert_asleep_throughout(
        &Folded(periods.into_iter().flat_map(|period| period.0).collect()),
        3e6,
    );
}

#[test]
fn a_contended_mutex_shows_its_waiters() {
    let program = build("waiting.c", &[]);
    let folded = Recorder::new()
        .args(["--off-cpu"])
        .launch(&program.path, &["contended"])
        .folded;
    let truth = Truth::c()
        .thread("waiter")
        .library_work("waiter;pthread_mutex_lock;...")
        .aside("waiter;...")
        .aside("main;contended;...");
    folded.assert_true_stacks(&with_any_shares(truth));
    let waiting = folded.only(|stack| {
        stack.has_run(&["waiter", "pthread_mutex_lock"]) && stack.leaf() == "[blocked]"
    });
    waiting.assert_all(|stack| !stack.is_truncated() && stack.has_like("futex_wait*_[k]"));
    assert_near(waiting.total(), 3.0 * 500_000.0, 15.0);
}

#[test]
fn very_many_switches_keep_exact_totals() {
    let program = build("waiting.c", &[]);
    let recording = Recorder::new()
        .args(["--off-cpu"])
        .launch(&program.path, &["ping_pong", "100000"]);
    let [elapsed, sleeping, on_cpu] = figures(&recording)[..] else {
        panic!("three figures")
    };
    let truth = sleeping_in(Truth::c(), "ping_pong")
        .work("ping_pong;ping;read|write;...")
        .thread("echo;read|write;...")
        .aside("ping;*@plt|_dl_runtime_resolve*;...")
        .aside("echo;*@plt|_dl_runtime_resolve*;...");
    recording.folded.assert_true_stacks(&with_any_shares(truth));
    assert_near(recording.folded.count(under("sleeps")), sleeping, 5.0);
    // Part of each switch is both CPU time to the kernel and time off the CPU to us.
    let off_cpu = recording.folded.count(under("ping_pong")) as f64;
    assert!(
        off_cpu <= elapsed && off_cpu >= 0.9 * (elapsed - on_cpu),
        "{off_cpu} of {elapsed}"
    );
    assert_eq!(recording.figure("/lost"), 0);
    assert!(
        recording.figure("/diagnostics/merged_waits") > 50_000,
        "{}",
        recording.summary
    );
    recording.assert_says("added up in the kernel");
}

#[test]
fn a_wait_that_is_cut_short_is_not_added_to_another_callers() {
    let program = build("waiting.c", &[]);
    let recording = Recorder::new()
        .args(["--off-cpu"])
        .launch(&program.path, &["behind_its_back"]);
    let (own, folded) = (figures(&recording), &recording.folded);
    let often = folded.count(under("naps_often"));
    assert!(often > 0 && often as f64 <= own[0], "{}", folded.heaviest());
    let truth = sleeping_in(Truth::c(), "behind_its_back")
        .work(&format!("behind_its_back;naps_often|naps_once;{USLEEP}"));
    folded.assert_true_stacks(&truth.work_at_least(10.0).truncated_at_most(90.0));
    // The long nap stands by itself: with its own caller or, for want of room, with no caller.
    let is_long_nap = |stack: &Stack| {
        let has_no_caller =
            stack.is_truncated() && !stack.has("naps_often") && !stack.has("sleeps");
        stack.has("do_nanosleep_[k]") && (has_no_caller || under("naps_once")(stack))
    };
    let naps = folded.count(is_long_nap) + often;

    assert!(
        folded.count(is_long_nap) >= 1_000_000,
        "{}",
        folded.heaviest()
    );
    assert_near(naps, own[0] + own[1], 10.0);
}

#[test]
fn no_stack_is_read_at_a_switch_where_that_could_hang_the_kernel() {
    let program = build("waiting.c", &[]);
    let mut recorder = Recorder::new().args(["--off-cpu"]);
    recorder.command.env("PROFILER_USER_READ_HANGS", "1");
    let recording = recorder.launch(&program.path, &["in_turn", "5"]);
    let in_user_code = recording.folded.only(Stack::has_user_half);
    in_user_code.assert_all(|stack| stack.is_truncated() && !stack.has("sleeps"));
    assert!(in_user_code.count(|stack| stack.has_like("clock_nanosleep")) > 0);
    assert!(recording.figure("/diagnostics/truncated/unsafe_kernel") >= 5);
    assert_eq!(recording.figure("/diagnostics/handed_over"), 0);
}
