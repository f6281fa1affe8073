//! `diff`.

use super::*;

fn desk() -> Desk {
    Desk::with(&[
        (
            "before",
            "app;main;parse 500\napp;main;render 300\napp;main;gone 200\n",
        ),
        (
            "after",
            "app;main;parse 1400\napp;main;render 590\napp;main;new 10\n",
        ),
        ("few_before", "app;a 5\napp;b 5\n"),
        ("few_after", "app;a 7\napp;b 3\n"),
        (
            "stray",
            "app;main;parse 6\napp;main;render 3\napp;main;gone 2\napp;exit 1\n",
        ),
    ])
}

#[test]
fn the_table_is_by_share_and_marks_noise() {
    let table = squeezed(&desk().profiler("diff before after").ok());
    for row in [
        "50.00% 70.00% +20.00 50.00% 70.00% +20.00 parse\n",
        "20.00% 0.00% -20.00 20.00% 0.00% -20.00 gone\n",
        "30.00% 29.50% -0.50~ 30.00% 29.50% -0.50~ render\n",
        "0.00% 0.50% +0.50~ 0.00% 0.50% +0.50~ new\n",
    ] {
        assert!(table.contains(row), "{table}");
    }
    let absolute = squeezed(&desk().profiler("diff before after --absolute").ok());
    assert!(
        absolute.contains("300 590 +290 300 590 +290 render\n"),
        "{absolute}"
    );
}

/// With 1,000 samples a side and a share near a half, z is 2.55 for 57 samples and 2.60 for 58.
#[test]
fn noise_ends_at_the_99_percent_point() {
    for (moved, status) in [(57, 0), (58, 3)] {
        let after = format!("p;a {}\np;b {}\n", 500 + moved, 500 - moved);
        let desk = Desk::with(&[("before", "p;a 500\np;b 500\n"), ("after", &after)]);
        assert_eq!(
            desk.profiler("diff before after --fail-above 1").status,
            status
        );
    }
}

#[test]
fn the_check_fails_only_for_real_growth() {
    let desk = desk();
    let failed = desk.profiler("diff before after --fail-above 19.9");
    failed.assert_fails(3, "parse: 50.00% to 70.00%");
    assert!(failed.stdout.contains("+20.00"));
    desk.profiler("diff before after --fail-above 20").ok();
    desk.profiler("diff before after --fail-above 5 --ignore gone|parse")
        .ok();
    desk.profiler("diff before stray --fail-above 5").ok();
    desk.profiler("diff few_before few_after --fail-above 5")
        .ok();
    desk.profiler("diff before after --fail-above 5 --focus absent")
        .assert_fails(1, "no samples");
    desk.profiler("diff before after --fail-above -1")
        .assert_fails(2, "from 0 to 100");
    assert_eq!(
        desk.shell("$P diff before after --fail-above 5 | true")
            .status,
        3
    );
}

#[test]
fn a_program_may_change_its_name() {
    let desk = Desk::with(&[("a", "old;main;f 900\n"), ("b", "new;main;f 900\n")]);
    assert!(
        desk.profiler("diff a b --fail-above 1")
            .ok()
            .contains("old → new")
    );
}

#[test]
fn the_graph_shows_what_grew_and_what_vanished() {
    let svg = desk().profiler("diff before after -f svg").ok();
    let look = |name: &str| {
        let frame = svg.split(&format!("<title>{name} (")).nth(1).unwrap();
        let value = |key: &str| frame.split(key).nth(1).unwrap().split('"').next().unwrap();
        (value(" width=\""), value(" fill=\""))
    };
    assert_eq!(look("parse"), ("60.0000%", "rgb(255,172,172)"));
    assert_eq!(look("gone"), ("10.0000%", "rgb(90,115,255)"));
    assert_eq!(look("render"), ("29.7500%", "rgb(214,214,214)"));
    assert!(
        svg.contains("gone (before 200 samples, 20.00%; after 0 samples, 0.00%; -20.00 points)")
    );
}

#[test]
fn rates_are_allowed_for_and_other_units_refused() {
    let script = |event: &str, period: u64, samples: usize| {
        format!("app 1 1.000000: {period} {event}:\n\t1000 f (/app)\n\n").repeat(samples)
    };
    let desk = Desk::with(&[
        ("slow", &script("cpu-clock", 10_000_000, 50)),
        ("fast", &script("cpu-clock", 1_000_000, 500)),
        ("faults", &script("page-faults", 1, 50)),
    ]);
    let table = squeezed(&desk.profiler("diff slow fast --absolute").ok());
    assert!(table.contains("500.0 ms 500.0 ms +0 s~"), "{table}");
    desk.profiler("diff slow faults")
        .assert_fails(1, "units differ");
    desk.profiler("report slow faults")
        .assert_fails(1, "cannot merge slow and faults");
    desk.profiler("diff slow fast -o a.pb.gz")
        .assert_fails(2, "a table");
}
