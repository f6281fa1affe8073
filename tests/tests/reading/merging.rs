//! Merging files of different kinds.

use super::*;

/// A desk with the saved profiles, as `cpu.pb.gz`, `wall.folded` and so on.
fn saved() -> Desk {
    let desk = Desk::new();
    for name in ["cpu.pb.gz", "wall.pb.gz", "wall.folded"] {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/saved");
        fs::copy(format!("{fixtures}/0.1.0-{name}"), desk.path(name)).unwrap();
    }
    desk
}

fn total(folded: &str) -> u64 {
    profiler_tests::Folded::parse(folded).total()
}

#[test]
fn an_empty_period_among_others_is_skipped() {
    let desk = Desk::with(&[
        ("1.folded", ""),
        ("2.folded", "a;b 2\n"),
        ("3.folded", "a;b 3\n"),
    ]);
    let run = desk.profiler("report 1.folded 2.folded 3.folded -f folded");
    assert!(run.stderr.contains("1.folded has no samples"));
    assert_eq!(run.ok(), "a;b 5\n");
    desk.profiler("report 1.folded").assert_fails(1, "empty");
}

#[test]
fn a_function_has_one_row_though_only_one_file_names_its_module() {
    let desk = saved();
    desk.profiler("report cpu.pb.gz -o cpu.folded").ok();
    let table = desk.profiler("report cpu.folded cpu.pb.gz").ok();
    let rows = table
        .lines()
        .filter(|line| line.split_whitespace().any(|word| word == "main"));
    assert_eq!(rows.count(), 1, "{table}");
}

#[test]
fn folded_waits_are_microseconds() {
    let desk = saved();
    desk.profiler("report wall.folded cpu.pb.gz")
        .assert_fails(1, "units differ");
    desk.profiler("diff wall.folded cpu.pb.gz")
        .assert_fails(1, "units differ");
    let twice = desk
        .profiler("report wall.folded wall.pb.gz -f folded")
        .ok();
    assert_eq!(total(&twice), 2 * total(&desk.read("wall.folded")));
}

#[test]
fn merged_rates_are_folded_as_samples_at_the_highest() {
    let (desk, program) = (Desk::new(), build("shares.c", &[]));
    let [fast, slow] = [1000, 200].map(|rate| {
        let program = program.path.display();
        desk.profiler(&format!(
            "-F {rate} -o {rate}.pb.gz -o {rate}.folded -- {program} 200"
        ))
        .ok();
        total(&desk.read(&format!("{rate}.folded")))
    });
    let merged = desk.profiler("report 200.pb.gz 1000.pb.gz -f folded").ok();
    assert_eq!(total(&merged), fast + 5 * slow);
}

#[test]
fn callers_are_found_by_function_when_lines_are_told_apart() {
    let desk = Desk::new();
    desk.record(&["a.pb.gz"]);
    let callers = desk
        .profiler("report a.pb.gz --lines --callers ^main$")
        .ok();
    assert!(callers.contains("__libc_start_call_main"), "{callers}");
}
