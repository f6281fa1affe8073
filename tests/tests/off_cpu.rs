//! Time off the CPU, checked against the program's own clock. Counts are microseconds.

use std::{fs, thread::sleep, time::Duration};

use profiler_tests::{Folded, Recorder, Recording, Stack, build, scratch};

fn figures(recording: &Recording) -> Vec<f64> {
    recording
        .stdout()
        .split_whitespace()
        .map(|it| it.parse().unwrap())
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
    move |it| it.is_rooted_at("_start") && it.has("main") && it.has(function)
}

/// On a quiet machine the program's own figures are 25 and 75.
#[test]
fn wall_time_is_shared_as_the_program_measures_it() {
    let program = build("waiting.c", &[]);
    let recording = Recorder::new()
        .args(["--wall"])
        .launch(&program.path, &["in_turn", "50"]);
    let (own, folded) = (figures(&recording), &recording.folded);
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
        folded.count(|it| it.leaf() == "[blocked]" && it.has("sleeps")),
        50.0 * 30_000.0,
        5.0,
    );
}

#[test]
fn off_cpu_time_is_the_sleep_and_none_of_the_work() {
    let program = build("waiting.c", &[]);
    for handing_over in [false, true] {
        let mut recorder = Recorder::new().args(["--off-cpu"]);
        recorder
            .command
            .envs(handing_over.then_some(("PROFILER_NO_BPF_LOOP", "1")));
        let recording = recorder.launch(&program.path, &["in_turn", "25"]);
        let folded = &recording.folded;
        assert_near(folded.count(under("sleeps")), figures(&recording)[1], 5.0);
        folded.assert_percent(100.0, |it| ["[blocked]", "[runnable]"].contains(&it.leaf()));
        // Work can be preempted, but it never blocks.
        folded.assert_none(|it| it.has("works") && it.leaf() == "[blocked]");
        folded
            .only(under("sleeps"))
            .assert_percent(99.0, |it| it.has("do_nanosleep_[k]"));
        folded.assert_none(|it| it.frames.iter().any(|it| it.contains("bpf_")));
    }
}

#[test]
fn threads_that_compete_for_a_cpu_are_runnable() {
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let pid = running.pid().to_string();
    let allowed = fs::read_to_string("/proc/self/stat").unwrap();
    let cpu = allowed.split(' ').nth(38).unwrap();
    let pinned = std::process::Command::new("taskset")
        .args(["-apc", cpu, &pid])
        .output()
        .unwrap();
    assert!(pinned.status.success());
    let recording = Recorder::new().args(["--wall"]).attach(running.pid(), "1s");
    let duration = 1000.0 * recording.figure("/duration_ms") as f64;
    for name in ["first", "second", "third"] {
        let thread = recording.folded.only(|it| it.has(name));
        assert_near(thread.total(), duration, 8.0);
        thread.assert_percent(55.0, |it| it.leaf() == "[runnable]");
    }
}

#[track_caller]
fn assert_asleep_throughout(folded: &Folded, microseconds: f64) {
    let is_blocked =
        |it: &Stack| it.leaf() == "[blocked]" && it.has_kernel_half() && !it.is_truncated();
    assert_near(
        folded.count(|it| is_blocked(it) && it.has_run(&["main", "asleep", "read"])),
        microseconds,
        5.0,
    );
    assert_near(
        folded.count(|it| is_blocked(it) && it.has_run(&["dozes", "pause"])),
        microseconds,
        5.0,
    );
}

#[test]
fn a_process_that_sleeps_throughout_has_the_whole_duration() {
    let program = build("waiting.c", &[]);
    let running = program.start(&["asleep"]);
    sleep(Duration::from_millis(200));
    let recording = Recorder::new()
        .args(["--off-cpu"])
        .attach(running.pid(), "1s");
    assert_asleep_throughout(
        &recording.folded,
        1000.0 * recording.figure("/duration_ms") as f64,
    );
}

#[test]
fn a_wait_is_shared_among_the_periods_that_it_spans() {
    let (program, folder) = (build("waiting.c", &[]), scratch());
    let running = program.start(&["asleep"]);
    sleep(Duration::from_millis(200));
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
        .map(|it| Folded::parse(&fs::read_to_string(it.path()).unwrap()))
        .collect();
    assert_eq!(
        periods
            .iter()
            .filter(|it| it.count(under("asleep")) > 500_000)
            .count(),
        3
    );
    assert_asleep_throughout(
        &Folded(periods.into_iter().flat_map(|it| it.0).collect()),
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
    let waiting =
        folded.only(|it| it.has_run(&["waiter", "pthread_mutex_lock"]) && it.leaf() == "[blocked]");
    waiting.assert_percent(99.0, |it| {
        !it.is_truncated() && it.frames.iter().any(|it| it.starts_with("futex_wait"))
    });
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
    assert!(
        recording.stderr.contains("added up in the kernel"),
        "{}",
        recording.stderr
    );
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
    let once = folded.count(|it| it.is_truncated() || it.has("naps_once"));
    assert!(once >= 1_000_000, "{}", folded.heaviest());
}
