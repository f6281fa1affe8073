//! `--locks`. Each workload's holder sleeps for 200 ms, once its waiters are known to be asleep.

use profiler_tests::{Build, Recorder, Recording, Truth, build, scratch, wait_until_asleep};
use serde_json::Value;

use crate::{halves, report};

const NAP: u64 = 200_000;

struct Locks {
    recording: Recording,
    /// Both are from the saved profile.
    rows: Vec<Value>,
    table: String,
}

fn record(recorder: Recorder, finish: impl FnOnce(Recorder) -> Recording) -> Locks {
    let folder = scratch();
    let saved = folder.path().join("locks.pb.gz");
    let recording = finish(recorder.args(["--locks", "-o"]).args([&saved]));
    let json: Value = serde_json::from_str(&report(&saved, &["-f", "json"])).unwrap();
    Locks {
        recording,
        rows: json["locks"].as_array().expect("locks").clone(),
        table: report(&saved, &[]),
    }
}

fn launch(program: &Build, case: &str) -> Locks {
    record(Recorder::new(), |recorder| {
        recorder.launch(&program.path, &[case])
    })
}

/// On a busy machine, victims that wait for a CPU may add any amount to the other holders.
fn held_by_sleeper(row: &Value) -> u64 {
    let mut holders = row["holders"].as_array().expect("holders").iter();
    let is_sleeper = |name: &str| name.ends_with("sleeper");
    let sleeper = holders.find(|holder| holder["function"].as_str().is_some_and(is_sleeper));
    sleeper.map_or(0, |holder| holder["weight"].as_u64().expect("a number"))
}

impl Locks {
    /// Checks that `sleeper` held the lock for the whole nap of each of its waiters.
    #[track_caller]
    fn assert_held_by_sleeper(&self, kind: &str, name: &str, waiters: u64) -> &Value {
        let mut rows = self.rows.iter();
        let row = rows.find(|row| row["kind"] == kind && row["name"] == name);
        let row = row.unwrap_or_else(|| panic!("no {kind} {name} in:\n{}", self.table));
        let figure = |value: &Value| value.as_u64().expect("a number");
        assert!(
            held_by_sleeper(row) + waiters >= waiters * NAP
                && figure(&row["waits"]) >= waiters
                && (NAP..=figure(&row["total"]["weight"]) + 10).contains(&figure(&row["longest"])),
            "{}",
            self.table
        );
        self.recording
            .folded
            .assert_none(|stack| stack.has_like("*idle*"));
        row
    }

    #[track_caller]
    fn assert_all_are_classed(&self) {
        let unclassed = &self.recording.summary["diagnostics"]["unclassed_waits"];
        assert_eq!(*unclassed, Value::Array(Vec::new()));
    }
}

#[test]
fn a_convoys_first_row_names_the_mutex_and_the_sleeper() {
    let program = build("convoy.c", &[]);
    for recorder in Recorder::both_walkers() {
        let locks = record(recorder, |recorder| {
            recorder.launch(&program.path, &["mutex"])
        });
        let row = locks.assert_held_by_sleeper("mutex", "table_lock", 6);
        assert_eq!(row["waiters"][0]["function"], "victim");
        locks.assert_all_are_classed();
        let chief = row["holders"][0]["function"].as_str().expect("a holder");
        for text in [&locks.table, &locks.recording.stderr] {
            let mut lines = text.lines().skip_while(|line| !line.contains("Holders"));
            let first = lines.nth(1).unwrap_or_default();
            assert!(
                first.contains("mutex table_lock") && first.ends_with(chief),
                "{text}"
            );
        }

        let folded = (locks.recording.folded).only(|stack| stack.has("[mutex table_lock]"));
        let [waiters, holders] = halves(&folded);
        waiters.assert_true_stacks(&Truth::c().thread("victim;pthread_mutex_lock;..."));
        let truth = Truth::c()
            .thread("sleeper;...")
            .thread("sleeper;start_and_let_sleep;...")
            .thread("victim;...")
            .work_at_least(0.0);
        holders.assert_true_stacks(&truth);
        let asleep = holders.count(|stack| stack.has_run(&["sleeper", "usleep"]));
        assert!(asleep >= 5 * NAP, "{}", holders.heaviest());
    }
}

#[test]
fn each_kind_of_pthread_lock_is_found() {
    let program = build("convoy.c", &[]);
    for (case, kind, name) in [
        ("rwlock", "rwlock", "index_lock"),
        ("timed", "mutex", "table_lock"),
        ("inheriting", "mutex", "table_lock"),
    ] {
        let locks = launch(&program, case);
        locks.assert_held_by_sleeper(kind, name, 6);
        locks.assert_all_are_classed();
    }
    let locks = launch(&program, "heap");
    locks.assert_held_by_sleeper("mutex", &locks.recording.stdout(), 6);
}

#[test]
fn a_signalled_thread_waits_for_its_mutex_and_not_for_the_signal() {
    let locks = launch(&build("convoy.c", &[]), "signalled");
    let row = locks.rows.iter().find(|row| row["name"] == "table_lock");
    let row = row.unwrap_or_else(|| panic!("{}", locks.table));
    assert_eq!(row["waiters"][0]["function"], "signalled");
    assert!(held_by_sleeper(row) > 0, "{}", locks.table);
    assert!(
        locks
            .rows
            .iter()
            .all(|row| row["kind"] != "mutex" || row["name"] == "table_lock")
    );
}

#[test]
fn static_programs_and_musl_have_the_same_locks() {
    for (compiler, flags) in [("gcc", &["-static"][..]), ("musl-gcc", &[])] {
        let program = Build::with(compiler, "convoy.c", flags);
        launch(&program, "mutex").assert_held_by_sleeper("mutex", "table_lock", 6);
        launch(&program, "rwlock").assert_held_by_sleeper("rwlock", "index_lock", 6);
    }
}

#[test]
fn the_locks_of_cpp_and_rust_are_found() {
    let locks = launch(&build("guarded.cpp", &["-std=c++17", "-g"]), "");
    for (kind, name, waiter) in [
        ("mutex", "store::table", "writes"),
        ("rwlock", "store::index", "reads"),
    ] {
        let row = locks.assert_held_by_sleeper(kind, name, 1);
        assert_eq!(row["waiters"][0]["function"], waiter);
    }
    locks.assert_all_are_classed();

    let locks = launch(&build("guarded.rs", &["--edition=2024"]), "");
    let row = locks.assert_held_by_sleeper("mutex", "guarded::TABLE", 1);
    assert_eq!(row["waiters"][0]["function"], "guarded::locks");
    locks.assert_held_by_sleeper("rwlock", "guarded::INDEX", 2);
    locks.assert_all_are_classed();
}

#[test]
fn a_holder_that_never_lets_go_is_found_where_it_sleeps() {
    let program = build("convoy.c", &[]);
    let running = program.start(&["stuck"]);
    wait_until_asleep(running.pid());
    let locks = record(Recorder::new(), |recorder| {
        recorder.attach(running.pid(), "300ms")
    });
    locks.assert_held_by_sleeper("mutex", "table_lock", 6);
    let held = (locks.recording.folded).only(|stack| !stack.has("[holder unknown]"));
    held.assert_all(|stack| stack.has_run(&["sleeper", "pause"]));
}

#[test]
fn what_is_not_known_is_said_and_not_guessed() {
    let program = build("convoy.c", &[]);
    let locks = launch(&program, "shared");
    let shared = (locks.recording.folded).only(|stack| stack.has("[mutex table_lock]"));
    shared.assert_all(|stack| stack.has("[holder unknown]"));
    assert!(locks.table.contains("100% [holder unknown]"));

    let stripped = build("convoy.c", &["-static", "-s"]);
    for (program, case, reason) in [
        (&program, "semaphore", "semaphore"),
        (&stripped, "mutex", "unknown_function"),
    ] {
        let Locks { recording, .. } = launch(program, case);
        recording
            .folded
            .assert_none(|stack| stack.has_like("[mutex *"));
        recording.assert_says("could not be classed");
        let unclassed = &recording.summary["diagnostics"]["unclassed_waits"][0];
        assert_eq!(unclassed["reason"], reason);
        assert!(unclassed["microseconds"].as_u64() >= Some(6 * NAP));
    }
}
