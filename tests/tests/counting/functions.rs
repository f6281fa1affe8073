//! `calls --function`.

use std::process::Command;

use profiler_tests::{Build, build};
use serde_json::Value;

use crate::{
    Cgroup, Launch, OWN_PID_NAMESPACE, Texts, entry, number, own_output, through, with,
    with_own_name,
};

/// How many calls were counted, and how many of them timed.
#[track_caller]
fn calls(result: &Value, name: &str) -> [u64; 2] {
    let row = entry(&result["functions"], "name", name);
    [number(&row["calls"]), number(&row["timed"])]
}

#[track_caller]
fn why<'a>(result: &'a Value, name: &str) -> &'a str {
    entry(&result["functions"], "name", name)["why"]
        .as_str()
        .unwrap_or_default()
}

/// By how many percent the times of a function, and of its tail caller, pass the program's own.
fn excess_percent(program: &Build) -> f64 {
    let mut command = with("calls --json --function millisecond --function tail_caller");
    let Texts {
        stdout: result,
        stderr: printed,
    } = command.launching(&program.path, "timed").texts();
    let result: Value = serde_json::from_str(&result).unwrap();
    let own: u64 = own_output(&printed)[0].parse().unwrap();
    let totals = ["millisecond", "tail_caller"].map(|name| {
        assert_eq!(calls(&result, name), [200, 200]);
        let row = entry(&result["functions"], "name", name);
        let buckets = row["histogram"].as_array().unwrap();
        assert_eq!(
            buckets
                .iter()
                .map(|bucket| number(&bucket["calls"]))
                .sum::<u64>(),
            200
        );
        assert!(number(&buckets[0]["from_ns"]) >= 1 << 19);
        number(&row["total_ns"])
    });
    assert!(
        own <= totals[0] && totals[0] <= totals[1],
        "{own}: {result:#}"
    );
    assert!(number(&result["probe_cost"]["functions"]["per_call_ns"]) > 0);
    100.0 * (totals[1] - own) as f64 / own as f64
}

#[test]
fn times_a_millisecond_as_the_programs_own_clock_does() {
    let program = build("called.cpp", &[]);
    // The program's clock misses a preemption that falls between a probe and its own reading.
    let mut tries = (0..4)
        .map(|_| excess_percent(&program))
        .inspect(|excess| eprintln!("{excess:.2}%"));
    assert!(tries.any(|excess| excess <= 3.0));
}

#[test]
fn counts_and_times_every_shape_of_function() {
    for flags in [&[][..], &["-O0"], &["-Os", "-no-pie"]] {
        let program = build("called.cpp", flags);
        let result = with("calls --json --function *")
            .launching(&program.path, "shapes")
            .json();
        assert_eq!(calls(&result, "recursive"), [10_000; 2], "{flags:?}");
        for name in [
            "loops_to_entry",
            "atomic_first",
            "with_cold_part",
            "with_switch",
        ] {
            assert_eq!(calls(&result, name), [100; 2], "{name} {flags:?}");
        }
        assert_eq!(calls(&result, "never_called"), [0; 2]);
        let rows = result["functions"].as_array().unwrap().iter();
        let overloads = rows.filter(|row| row["name"] == "shapes::overloaded");
        let mut overloads: Vec<u64> = overloads.map(|row| number(&row["calls"])).collect();
        overloads.sort_unstable();
        assert_eq!(overloads, [50, 100]);
        if flags.is_empty() {
            assert_eq!(calls(&result, "foreign_tail_caller"), [1, 0]);
            assert!(why(&result, "foreign_tail_caller").contains("tail call"));
        }
    }
}

#[test]
fn exceptions_and_longjmp_pass_through_probed_functions() {
    let program = build("called.cpp", &[]);
    for is_older_kernel in [false, true] {
        let mut command =
            with("calls --json --function throw* --function catcher --function jumper");
        command.envs(is_older_kernel.then_some(("PROFILER_NO_UPROBE_LINKS", "1")));
        let Texts {
            stdout: result,
            stderr: printed,
        } = command.launching(&program.path, "throws").texts();
        let result: Value = serde_json::from_str(&result).unwrap();
        assert_eq!(own_output(&printed), ["25"]);
        assert_eq!(calls(&result, "catcher"), [100, 100]);
        for name in ["thrower", "thrown_through", "jumper"] {
            assert_eq!(calls(&result, name), [100, 75], "{name}");
            assert!(why(&result, name).contains("exception"));
        }
    }
}

#[test]
fn go_runs_to_its_end_while_its_stacks_move() {
    let program = build("called.go", &["-ldflags=-s"]);

    let Texts {
        stdout: result,
        stderr: printed,
    } = with("calls --json --function main.*")
        .launching(&program.path, "")
        .texts();
    let result: Value = serde_json::from_str(&result).unwrap();
    assert_eq!(own_output(&printed), ["done"]);
    assert_eq!(calls(&result, "main.deep"), [10_000; 2]);
    assert_eq!(calls(&result, "main.nap"), [20; 2]);
    assert_eq!(calls(&result, "main.recovers"), [20; 2]);
    assert_eq!(calls(&result, "main.panics"), [20, 0]);
    assert!(number(&entry(&result["functions"], "name", "main.nap")["mean_ns"]) >= 2_000_000);
}

#[test]
fn counts_every_kind_of_target_with_its_threads_and_children() {
    const COUNT: &str = "calls --json --function with_switch";
    let program = build("called.cpp", &[]);
    let assert_counted =
        |command: &mut Command| assert_eq!(calls(&command.json(), "with_switch"), [400; 2]);
    let start = || program.start(&["family", "wait"]);

    let process = start();
    assert_counted(
        with(COUNT)
            .arg(format!("-p{}", process.pid()))
            .releasing(&process),
    );

    let process = start();
    let cgroup = Cgroup::holding(&process);
    assert_counted(
        with(COUNT)
            .arg("--cgroup")
            .arg(&cgroup.0)
            .releasing(&process),
    );

    let (name, link) = with_own_name(&program.path);
    let by_path = format!("calls --json --function {}:with_switch", link.display());
    let script = format!(
        "{} family; {} family",
        program.path.display(),
        link.display()
    );
    assert_counted(with(&by_path).args(["--name", &name, "--", "sh", "-c", &script]));
    assert_counted(
        through(OWN_PID_NAMESPACE, &by_path)
            .arg("-a")
            .launching(&link, "family"),
    );
}

/// The library, and a program that finds it by its run path.
fn with_library() -> (Build, Build) {
    let library = build(
        "counted_library.c",
        &["-DLIBRARY", "-shared", "-fPIC", "-s"],
    );
    let folder = library.folder.path().display().to_string();
    std::fs::rename(&library.path, format!("{folder}/libcounted.so")).unwrap();
    let program = build(
        "counted_library.c",
        &["-L", &folder, "-lcounted", &format!("-Wl,-rpath,{folder}")],
    );
    (library, program)
}

#[test]
fn finds_a_library_by_any_of_its_names_or_by_none() {
    let (library, program) = with_library();
    let path = format!("{}/libcounted.so:", library.folder.path().display());
    for file in ["", "counted:", "libcounted.so:", &path] {
        let mut command = with(&format!(
            "calls --json --function {file}in_lib* --function {path}in_library"
        ));
        let result = command.launching(&program.path, "").json();
        assert_eq!(result["functions"].as_array().unwrap().len(), 1);
        assert_eq!(calls(&result, "in_library"), [300; 2], "{file}");
    }
}

#[test]
fn probes_stay_out_of_other_processes_that_share_a_file() {
    let (_library, program) = with_library();
    let (target, bystander) = (program.start(&["wait"]), program.start(&["wait"]));
    // A probe is a write to the code, which gives the process its own copy of that page.
    let copied =
        |pid: u32| format!("grep -A20 'r-xp.*libcounted' /proc/{pid}/smaps | grep -m1 ^Anonymous:");
    let script = format!(
        "{}; {}; echo > /proc/{}/fd/0; until grep -q 'State:.Z' /proc/{2}/status; do sleep 0.05; done",
        copied(target.pid()),
        copied(bystander.pid()),
        target.pid()
    );
    let mut command = with("calls --json --function in_library");
    let Texts {
        stdout: result,
        stderr: said,
    } = command
        .arg(format!("-p{}", target.pid()))
        .args(["--", "sh", "-c", &script])
        .texts();
    assert_eq!(
        calls(&serde_json::from_str(&result).unwrap(), "in_library"),
        [300; 2]
    );
    assert!(said.contains("--children"), "{said}");
    let untouched = said
        .lines()
        .filter(|line| line.starts_with("Anonymous:"))
        .map(|line| line.ends_with(" 0 kB"));
    assert_eq!(untouched.collect::<Vec<_>>(), [false, true], "{said}");
}

#[test]
fn says_why_nothing_can_be_probed() {
    let program = build("called.cpp", &[]);
    for (pattern, words) in [
        ("milisecond", "Did you mean `millisecond`?"),
        ("overloaded", "Did you mean `shapes::overloaded`?"),
        (
            "libnothing:f",
            "there is no program or library `libnothing`",
        ),
        ("chosen_at_load", "the loader replaces it"),
    ] {
        let message = with("calls --function")
            .arg(pattern)
            .launching(&program.path, "shapes")
            .refusal(125);
        assert!(message.contains(words), "{message}");
    }
    let stripped = build("called.cpp", &["-s"]);
    let message = with("calls --function millisecond")
        .launching(&stripped.path, "shapes")
        .refusal(125);
    assert!(message.contains("is stripped"), "{message}");
}

#[test]
fn without_links_the_missing_capability_is_named() {
    let program = build("known_events.c", &[]);
    let stderr = crate::through(crate::TWO_CAPABILITIES, "calls --function main")
        .env("PROFILER_NO_UPROBE_LINKS", "1")
        .launching(&program.path, "calls=1")
        .refusal(125);
    assert!(stderr.contains("needs CAP_SYS_ADMIN"), "{stderr}");
}
