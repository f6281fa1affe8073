//! Other tools read our files, and we read theirs, with the same figures.

use profiler_tests::Folded;
use serde_json::Value;

use super::*;

#[track_caller]
fn assert_pprof_agrees(desk: &Desk, file: &str) {
    let ours = shares(&desk.profiler(&format!("report {file}")).ok());
    let top = desk.shell(&format!(
        "go tool pprof -top -nodefraction=0 {file} | sed -e '1,/flat%/d' -e 's/ (partial-inline)//'"
    ));
    assert_eq!(top.stderr, "");
    let theirs = shares(&top.ok());
    assert!(
        ours.len() >= 3 && ours.len() == theirs.len(),
        "{ours:?}\n{theirs:?}"
    );
    for (name, ours) in ours {
        let theirs = theirs[name.trim_end_matches("_[k]")];
        // pprof rounds small shares to two digits, and what is nearly all to 100%.
        assert!(
            (0..2).all(|index| (ours[index] - theirs[index]).abs() < 0.06),
            "{name}: {ours:?}, {theirs:?}"
        );
    }
}

#[test]
fn go_tool_pprof_shows_the_same_shares() {
    let desk = Desk::new();
    desk.record(&["all.pb.gz"]);
    // pprof joins functions of one name, such as the loader's `memcpy` and the kernel's.
    desk.profiler("report all.pb.gz --focus ^(work|descend|ask_kernel)$ -o a.pb.gz")
        .ok();
    assert_pprof_agrees(&desk, "a.pb.gz");
    assert!(
        desk.shell("go tool pprof -tags a.pb.gz")
            .ok()
            .contains("asker 1")
    );

    desk.shell("go tool pprof -proto a.pb.gz > b.pb.gz").ok();
    let [a, b] = ["a", "b"].map(|name| {
        desk.profiler(&format!("report {name}.pb.gz -f folded --split thread"))
            .ok()
    });
    assert_eq!(a, b);
}

#[test]
fn gos_own_profiles_open_with_pprofs_shares() {
    let desk = Desk::new();
    let program = build("self_profiling.go", &[]);
    desk.run(Command::new(&program.path).args(["cpu", "heap"]))
        .ok();
    assert_pprof_agrees(&desk, "cpu");
    let heap = desk.profiler("report heap");
    heap.assert_fails(0, "took inuse_space, and left alloc_objects");
    assert!(
        heap.stdout.contains("bytes of inuse_space")
            && shares(&heap.stdout)["main.hoard"][0] > 80.0
    );
    assert!(
        desk.profiler("annotate cpu main.heavy --asm")
            .ok()
            .contains("ret")
    );
}

#[test]
fn callgrind_annotate_shows_the_same_totals() {
    let desk = Desk::new();
    desk.record(&["a.callgrind", "a.folded"]);
    let folded = Folded::parse(&desk.read("a.folded"));
    let cost = |inclusive: &str, row: &str| -> u64 {
        let run = desk.shell(&format!(
            "callgrind_annotate --auto=no --threshold=100 --inclusive={inclusive} a.callgrind"
        ));
        assert_eq!(run.stderr, "");
        let line = run.stdout.lines().find(|line| line.contains(row)).unwrap();
        line.split_whitespace()
            .next()
            .unwrap()
            .replace(',', "")
            .parse()
            .unwrap()
    };
    assert_eq!(cost("no", "PROGRAM TOTALS"), folded.total());
    assert_eq!(
        cost("no", ":work"),
        folded.count(|stack| stack.leaf() == "work")
    );
    for name in ["main", "descend", "ask_kernel"] {
        assert_eq!(
            cost("yes", &format!("hot_line.c:{name}")),
            folded.count(|stack| stack.has(name)),
            "{name}"
        );
    }
}

#[test]
fn the_json_viewers_get_every_sample_and_firefox_gets_its_time() {
    let desk = Desk::new();
    desk.record(&["a.speedscope.json", "a.firefox.json", "a.folded"]);
    let total = Folded::parse(&desk.read("a.folded")).total() as f64;
    let json = |name| serde_json::from_str::<Value>(&desk.read(name)).unwrap();
    let sum = |list: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .map(|number| number.as_f64().unwrap())
            .sum::<f64>()
    };
    assert_eq!(
        sum(&json("a.speedscope.json")["profiles"][0]["weights"]),
        total * 1_001_001.0
    );

    let firefox = json("a.firefox.json");
    let threads = firefox["threads"].as_array().unwrap();
    assert_eq!(
        threads
            .iter()
            .map(|thread| sum(&thread["samples"]["weight"]))
            .sum::<f64>(),
        total
    );
    assert_eq!(
        threads
            .iter()
            .map(|thread| thread["samples"]["length"].as_f64().unwrap())
            .sum::<f64>(),
        total
    );
    let thread = |name| {
        threads
            .iter()
            .find(|thread| thread["name"] == name)
            .unwrap()
    };
    assert!(sum(&thread("hot_line")["samples"]["timeDeltas"]) > 550.0);
    let categories = thread("asker 1")["frameTable"]["category"]
        .as_array()
        .unwrap();
    let name = |category: &Value| {
        &firefox["meta"]["categories"][category.as_u64().unwrap() as usize]["name"]
    };
    assert!(
        ["User", "Kernel"]
            .iter()
            .all(|wanted| categories.iter().any(|category| name(category) == wanted))
    );
}

#[test]
fn the_graph_is_well_formed_whatever_the_names() {
    let desk = Desk::with(&[(
        "in",
        "a&b;</title><script>x</script>;]]>\u{1b}\u{ffff};'\"-- 5\n",
    )]);
    desk.profiler("report in -o a.svg --title ]]></text>&").ok();
    let parse = "import xml.etree.ElementTree as X; print(*(t.text for t in X.parse('a.svg').findall('.//{*}title')))";
    let titles = desk.run(Command::new("python3").args(["-c", parse])).ok();
    assert!(
        titles.contains("</title><script>x</script> (5 samples") && titles.contains("]]>?? (5"),
        "{titles}"
    );
}
