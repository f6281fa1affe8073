//! `report`, and the shaping flags.

use super::*;

const STACKS: &str = "\
app;main;parse;parse;lex 40
app;main;parse;parse 10
app;main;render;lex;peek_[i] 20
app;main;render;write;vfs_write_[k] 25
cron;tick 5
";

fn desk() -> Desk {
    Desk::with(&[("a.folded", STACKS)])
}

#[track_caller]
fn report(flags: &str) -> String {
    desk().profiler(&format!("report a.folded {flags}")).ok()
}

#[test]
fn the_table_counts_recursion_once() {
    let expected = "\
100 samples

 Self%  Self  Total%  Total  Function
40.00%    40  60.00%     60  lex
25.00%    25  25.00%     25  vfs_write_[k]
20.00%    20  20.00%     20  peek
10.00%    10  50.00%     50  parse
... and 6 more
";
    assert_eq!(report("-n 4"), expected);
}

#[test]
fn a_tree_by_module_has_a_level_for_each_crossing() {
    let tree = squeezed(&report("--tree --by module"));
    let expected = "Self Module\n100.00% 100 75.00% 75 [unknown]\n25.00% 25 25.00% 25 [kernel]\n";
    assert!(tree.ends_with(expected), "{tree}");
}

#[test]
fn callers_and_callees_add_up() {
    let callers = squeezed(&report("--callers ^lex$"));
    assert!(callers.contains("Callers of lex (self 40.00%, total 60.00%)"));
    assert!(
        callers.ends_with("66.67% 40.00% 40 parse\n33.33% 20.00% 20 render\n"),
        "{callers}"
    );
    let callees = squeezed(&report("--callees ^lex$"));
    assert!(
        callees.ends_with("66.67% 40.00% 40 [self]\n33.33% 20.00% 20 peek\n"),
        "{callees}"
    );
    let every_level = report("--callers peek --tree");
    assert!(
        every_level.contains("20  peek\n20.00%     20    lex\n20.00%     20      render\n"),
        "{every_level}"
    );
    desk()
        .profiler("report a.folded --callers nobody")
        .assert_fails(1, "no function matches 'nobody'");
}

#[test]
fn the_tree_puts_the_heaviest_branch_first() {
    let expected = "
Total%  Total   Self%  Self  Function
95.00%     95   0.00%     0  app
95.00%     95   0.00%     0    main
50.00%     50   0.00%     0      parse
50.00%     50  10.00%    10        parse
40.00%     40  40.00%    40          lex
45.00%     45   0.00%     0      render
25.00%     25   0.00%     0        write
";
    assert!(report("--tree").contains(expected), "{}", report("--tree"));
}

#[test]
fn each_shaping_flag_does_its_job() {
    for (flags, expected) in [
        (
            "--focus tick --focus ^write$",
            "app;main;render;write;vfs_write_[k] 25\ncron;tick 5\n",
        ),
        (
            r"--focus _\[k\]$",
            "app;main;render;write;vfs_write_[k] 25\n",
        ),
        (
            "--focus lex --ignore render",
            "app;main;parse;parse;lex 40\n",
        ),
        ("--focus parse --hide ^(lex|main)$", "app;parse;parse 50\n"),
        ("--focus peek --hide peek", "app;main;render;lex 20\n"),
        ("--focus peek --no-inline", "app;main;render;lex 20\n"),
        ("--focus cron --reverse", "tick;cron 5\n"),
        ("--focus cron --hide .", "[no frames] 5\n"),
    ] {
        assert_eq!(report(&format!("-f folded {flags}")), expected, "{flags}");
    }
    assert!(report("--focus cron").starts_with("5 samples; filters kept 5.00% of 100 samples\n"));
    let svg = report("-f svg --inverted --title <Mine>");
    assert!(svg.contains("var inverted = true") && svg.contains(">&lt;Mine&gt;</text>"));
}

#[test]
fn filters_reach_pprof_and_presentation_does_not() {
    let desk = desk();
    desk.profiler("report a.folded -o b.pb.gz --focus peek --no-inline --reverse")
        .ok();
    assert_eq!(
        desk.profiler("report b.pb.gz -f folded").ok(),
        "app;main;render;lex;peek_[i] 20\n"
    );
}

#[test]
fn files_merge_whatever_their_names_and_wherever_they_come_from() {
    let merged = desk().shell(
        "$P report a.folded -f pprof > b && gzip < a.folded | $P report b - a.folded --by process",
    );
    assert!(
        squeezed(&merged.ok()).ends_with("95.00% 285 95.00% 285 app\n5.00% 15 5.00% 15 cron\n")
    );
}

#[test]
fn bad_input_gets_the_file_the_place_and_the_cause() {
    let desk = Desk::with(&[("bad", "a 1\nb -2\n"), ("odd", "title\na;b 1\n")]);
    desk.profiler("report bad")
        .assert_fails(1, "profiler: bad: line 2: the count -2 is negative");
    desk.profiler("report absent")
        .assert_fails(1, "profiler: absent: No such file or directory\n");
    desk.profiler("report .").assert_fails(1, "Is a directory");
    desk.profiler("report odd")
        .assert_fails(0, "odd: skipped 1 line");
    desk.profiler("report odd --focus f(")
        .assert_fails(2, r"write 'f\('");
    desk.profiler("report odd --tree -o a.svg")
        .assert_fails(2, "for the text table");
    desk.profiler("report - -").assert_fails(2, "twice");
}
