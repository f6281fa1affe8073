//! `diff --fail-slower`, several runs, JSON and Markdown, and matching functions across edits.

use serde_json::{Value, json};

use super::*;

fn gate(before: &str, after: &str) -> Run {
    Desk::with(&[("a", before), ("b", after)]).profiler("diff a b --fail-slower 10")
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn more_work_in_the_same_shares_fails() {
    let desk = Desk::with(&[("a", "xz;pack 1000\n"), ("b", "xz;pack 2900\n")]);
    desk.profiler("diff a b --fail-slower 10")
        .assert_fails(3, "Total: 1,000 samples to 2,900 samples (+190.0%");
    desk.profiler("diff a b --fail-slower 190%").ok();
    desk.profiler("diff a b --absolute --fail-above 5")
        .assert_fails(0, "use --fail-slower");
    desk.profiler("diff a b --fail-slower 10 --focus absent")
        .assert_fails(1, "no samples");
    desk.profiler("diff a b --fail-slower nan")
        .assert_fails(2, "0 or more");
    desk.profiler("diff a b a").assert_fails(2, "--vs");
}

#[test]
fn a_speed_up_a_renaming_and_a_trifle_pass() {
    let before = "p;main;f 9000\np;main;g 1000\np;main;tiny 5\n";
    for after in [
        "p;main;f 4500\np;main;g 1000\n",
        "p;main;f 4500\np;main;g 3000\n",
        "p;main;renamed 9100\np;main;g 1000\n",
        "p;main;f 9000\np;main;g 1000\np;main;tiny 90\n",
    ] {
        gate(before, after).assert_fails(0, "Not shown to be slower");
    }
    let failed = gate(before, "p;main;f 9000\np;main;g 1500\n");
    failed.assert_fails(3, "\n  g: 1,000 samples to 1,500 samples (+50.0%");
    assert!(!failed.stderr.contains("  f:"), "{failed:?}");
    let culprit_first = gate(before, "p;main;f 18000\np;main;g 1000\n");
    culprit_first.assert_fails(3, "%).\n  f: ");
}

#[test]
fn the_spread_of_the_runs_is_the_noise() {
    let compare = |before: &[u32], after: &[u32]| {
        let desk = Desk::new();
        for (side, counts) in [("a", before), ("b", after)] {
            for (run, count) in counts.iter().enumerate() {
                fs::write(desk.path(&format!("{side}{run}")), format!("p;f {count}\n")).unwrap();
            }
        }
        desk.shell("$P diff a* --vs b* --fail-slower 5")
    };
    let steady = compare(&[10_000, 10_100, 9900], &[11_000, 11_100, 10_900, 11_000]);
    steady.assert_fails(3, "10,000 samples to 11,000 samples (+10.0%");
    let row = "10,000 11,000 +1,000 10,000 11,000 +1,000 f\n";
    assert!(squeezed(&steady.stdout).contains(row), "{steady:?}");
    let unsteady = compare(&[10_000, 12_000, 8000], &[11_000, 13_000, 9000]);
    unsteady.assert_fails(0, "compare more runs");
    assert!(unsteady.stdout.contains("+1,000~"), "{unsteady:?}");
    compare(&[10_000], &[10_000, 10_100, 9900]).ok();
}

#[test]
fn real_waits_and_events_are_checked() {
    require_root();
    let desk = Desk::new();
    let fill = "dd status=none if=/dev/zero of=/dev/null count=1";
    // Each longer run holds the shorter one's work and more, however busy the machine is.
    desk.shell(&format!(
        "set -e; $P -q --off-cpu -o long.pb.gz -- sleep 0.3
         $P -q --off-cpu -o short.pb.gz -- sleep 0.3
         $P report long.pb.gz short.pb.gz -o long.pb.gz
         $P -q -e syscalls:sys_enter_read -c 1 -o few.pb.gz -- {fill}
         $P -q -e syscalls:sys_enter_read -c 1 -o many.pb.gz -- {fill}00"
    ))
    .ok();
    for [less, more] in [["short", "long"], ["few", "many"]] {
        desk.profiler(&format!("diff {less}.pb.gz {more}.pb.gz --fail-slower 1"))
            .assert_fails(3, "Slower by more than 1%");
        desk.profiler(&format!("diff {more}.pb.gz {less}.pb.gz --fail-slower 1"))
            .ok();
    }
}

#[test]
fn a_function_is_the_same_when_its_line_moves_or_leaves_its_name() {
    let before = "node;parse a.js:3_[j] 900\nnode;emit a.js:9_[j] 100\n";
    for (after, name) in [
        (
            "node;parse a.js:4_[j] 900\nnode;emit a.js:10_[j] 100\n",
            "parse a.js_[j]",
        ),
        ("node;parse_[j] 900\nnode;emit_[j] 100\n", "parse_[j]"),
        (before, "parse a.js:3_[j]"),
    ] {
        let table = Desk::with(&[("a", before), ("b", after)]).profiler("diff a b --fail-above 1");
        let table = squeezed(&table.ok());
        let row = format!("90.00% 90.00% +0.00~ {name}\n");
        assert!(table.contains(&row), "{table}");
    }
}

#[test]
fn names_stay_text_in_json_and_markdown() {
    let (linked, piped) = ("<img src=x> [a](b) @all \"q\"", "operator|`\\");
    let before = format!("p;{linked} 1000\np;{piped} 1000\n");
    let after = format!("p;{linked} 3000\np;{piped} 1000\n");
    let desk = Desk::with(&[("a", &before), ("b", &after)]);
    let run = desk.profiler("diff a b --fail-slower 10 -o d.json -o d.md");
    assert_eq!(run.status, 3);

    let diff = parsed(&desk.read("d.json"));
    assert_eq!(diff["gate"]["failed"], true);
    assert_eq!(diff["gate"]["total"]["growth_percent"], 100.0);
    assert_eq!(diff["rows"][0]["name"], linked);
    let after = json!({"weight": 3000, "percent": 75.0});
    assert_eq!(diff["rows"][0]["self"]["after"], after);

    let markdown = desk.read("d.md");
    assert!(markdown.starts_with("**Failed.**"), "{markdown}");
    assert!(markdown.contains(&format!("| `{linked}` | 1,000 | 3,000 | +2,000 ")));
    assert!(markdown.contains("| <code>operator&#124;&#96;&#92;</code> | 1,000 |"));

    let report = parsed(&desk.profiler("report b -f json -n 2").ok());
    assert_eq!(report["weight"], 4000);
    assert_eq!(report["rows"][0]["self"], after);
    assert_eq!(report["rows"][1]["name"], piped);
    assert_eq!(report["rows_left_out"], 1);
    desk.profiler("report b -f json --tree")
        .assert_fails(2, "text table");
    let fenced = Desk::with(&[("a", "p;```` 1\n")]).profiler("report a -f md");
    assert!(fenced.ok().starts_with("`````text\n"));
}

#[test]
fn show_keeps_what_matches_and_the_marks_of_a_stack() {
    let stacks = "app::main;libc;app::f;memcpy 5\n[truncated];x;app::f;[blocked] 2\nother 1\n";
    let shown = Desk::with(&[("a", stacks)]).profiler("report a --show ^app:: -f folded");
    let shown = shown.ok();
    let mut lines: Vec<&str> = shown.lines().collect();
    lines.sort_unstable();
    let expected = [
        "[no frames] 1",
        "[truncated];app::f;[blocked] 2",
        "app::main;app::f 5",
    ];
    assert_eq!(lines, expected);
}
