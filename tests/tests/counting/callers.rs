//! `calls --callers` and `-e`, and what `calls` does when its probes are a burden.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use profiler_tests::build;
use serde_json::Value;

use crate::{Launch, entry, number, with};

/// By caller and callee.
type Arcs = BTreeMap<[String; 2], u64>;

const GRAPH: [&str; 6] = [
    "graph",
    "leaf",
    "twice",
    "jumps_to_leaf",
    "recursive",
    "compare",
];

fn probing(flags: &str, names: &[&str]) -> Command {
    let mut command = with(&format!("calls {flags}"));
    command.args(names.iter().map(|name| format!("--function={name}")));
    command
}

/// The calls of these functions in a callgrind file.
fn arcs_in_file(text: &str, callees: &[&str]) -> Arcs {
    let (mut names, mut arcs) = (BTreeMap::new(), Arcs::new());
    let mut arc = [String::new(), String::new()];
    for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
        let (first, rest) = value.split_once(' ').unwrap_or((value, ""));
        match key {
            "fn" | "cfn" => {
                arc[usize::from(key == "cfn")] = names.entry(first).or_insert(rest).to_string()
            }
            "calls" if callees.contains(&&*arc[1]) => {
                *arcs.entry(arc.clone()).or_default() += first.parse::<u64>().unwrap()
            }
            _ => {}
        }
    }
    arcs
}

fn function<'a>(result: &'a Value, name: &str) -> &'a Value {
    entry(&result["functions"], "name", name)
}

#[test]
fn callers_are_those_that_callgrind_finds() {
    for flags in [&[][..], &["-O0", "-no-pie"]] {
        let program = build("call_graph.c", flags);
        let [theirs, ours] =
            ["theirs", "ours.callgrind"].map(|name| program.folder.path().join(name));
        Command::new("valgrind")
            .args(["--tool=callgrind", "--separate-recs=1"])
            .arg(format!("--callgrind-out-file={}", theirs.display()))
            .arg(&program.path)
            .arg("graph")
            .texts();
        let theirs = fs::read_to_string(theirs).unwrap();
        // With `leaf` alone, none of its callers has a probe. The C library calls `compare`.
        for names in [&GRAPH[..], &["leaf"]] {
            probing("--callers -o", &[])
                .arg(&ours)
                .args(names.iter().map(|name| format!("--function={name}")))
                .launching(&program.path, "graph")
                .texts();
            let text = fs::read_to_string(&ours).unwrap();
            let own = &names[..names.len().min(5)];
            let arcs = arcs_in_file(&text, own);
            assert_eq!(arcs, arcs_in_file(&theirs, own), "{flags:?}");
            assert_eq!(arcs[&["jumps_to_leaf", "leaf"].map(String::from)], 30);
            let compared = |text: &str| {
                arcs_in_file(text, &names[own.len()..])
                    .values()
                    .sum::<u64>()
            };
            assert_eq!(compared(&text), compared(&theirs));
            assert!(!text.contains("[unknown]"), "{text}");
        }
        let shown = Command::new("callgrind_annotate")
            .args(["--tree=caller", "--threshold=100"])
            .arg(&ours)
            .texts();
        assert!(
            shown.stdout.contains("twice (80x)") && shown.stderr.is_empty(),
            "{}{}",
            shown.stdout,
            shown.stderr
        );
    }
}

#[test]
fn times_by_caller_and_self_times_add_up() {
    let program = build("call_graph.c", &[]);
    let result = probing("--json --callers --lines twice", &GRAPH[..5])
        .launching(&program.path, "graph")
        .refusal(125);
    assert!(result.contains("Build with -g"), "{result}");

    // The probes of lines change the code by which callers are known.
    let program = build("call_graph.c", &["-g"]);
    let result = probing("--json --callers --lines twice --lines graph", &GRAPH[..5])
        .launching(&program.path, "graph")
        .json();
    let mut all_self = 0;
    for name in &GRAPH[..5] {
        let row = function(&result, name);
        let callers = row["callers"].as_array().unwrap();
        for field in ["calls", "total_ns"] {
            let sum: u64 = callers.iter().map(|caller| number(&caller[field])).sum();
            assert_eq!(sum, number(&row[field]), "{row:#}");
        }
        assert!(
            callers.iter().all(|caller| caller["file"].is_string()),
            "{row:#}"
        );
        all_self += number(&row["self_ns"]);
    }
    assert_eq!(all_self, number(&function(&result, "graph")["total_ns"]));
    let leaf = function(&result, "leaf");
    assert_eq!(leaf["self_ns"], leaf["total_ns"]);
}

#[test]
fn goroutines_have_their_own_callers_and_self_times() {
    let program = build("called.go", &["-ldflags=-s"]);
    let result = probing("--json --callers", &["main.deep"])
        .launching(&program.path, "")
        .json();
    let deep = function(&result, "main.deep");
    assert_eq!(entry(&deep["callers"], "name", "main.deep")["calls"], 9980);
    let outermost = entry(&deep["callers"], "name", "main.main.func1");
    assert_eq!(outermost["calls"], 20);
    assert_eq!(deep["self_ns"], outermost["total_ns"]);

    let message = probing("-e page-faults", &["main.deep"])
        .launching(&program.path, "")
        .refusal(125);
    assert!(message.contains("goroutines"), "{message}");
}

#[test]
fn page_faults_are_each_functions_own_across_switches_and_migrations() {
    let program = build("call_graph.c", &[]);
    let names = ["leaf", "faults_*", "abandoned", "catches"];
    let flags = "--json --callers -e page-faults,context-switches,task-clock";
    let result = probing(flags, &names)
        .launching(&program.path, "faults 4")
        .json();
    for (name, calls, total, own) in [
        ("faults_100", 90, 100, 100),
        ("faults_40_then_jumps", 40, 140, 40),
        ("faults_200", 40, 440, 200),
        ("catches", 10, 400, 300),
    ] {
        let row = function(&result, name);
        assert_eq!(row["calls"], calls);
        // Some kernels leave a few switches out of their tracepoint.
        let said = result["warnings"].to_string();
        assert!(
            row["measured"] == calls || said.contains("context switch"),
            "{result:#}"
        );
        let calls = number(&row["measured"]);
        for (field, each) in [("events", total), ("self_events", own)] {
            let found = number(&row[field]["page-faults"]);
            assert!(
                (calls * each..=calls * each * 101 / 100).contains(&found),
                "{row:#}"
            );
        }
        // Each call sleeps.
        assert!(
            number(&row["events"]["task-clock"]) < number(&row["total_ns"]),
            "{row:#}"
        );
        assert!(
            number(&row["events"]["context-switches"]) >= calls,
            "{row:#}"
        );
    }
    assert_eq!(
        result["probe_cost"]["functions"]["empty_call_events"]["page-faults"],
        0
    );

    let text = probing("-e page-faults", &["leaf"])
        .launching(&program.path, "graph")
        .texts()
        .stdout;
    assert!(text.contains("Such a call counts 0 page-faults."), "{text}");
}

#[test]
fn says_what_cannot_be_counted_together() {
    for (flags, words) in [
        (
            "--function f -e cs,faults,migrations,task-clock,major-faults",
            "at most 4",
        ),
        ("--function f --function kernel:f", "in another"),
        ("--lines kernel:f", "only its functions"),
    ] {
        let message = with(&format!("calls {flags} -- true")).refusal(2);
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn stops_once_other_processes_are_slowed() {
    let program = build("call_graph.c", &[]);
    let output = program.folder.path().join("result.json");
    let _bystander = program.start(&["until", output.to_str().unwrap()]);
    let message = with("calls -d 60s --function")
        .arg(format!("{}:leaf", program.path.display()))
        .arg("-o")
        .arg(&output)
        .args(["--", "sh", "-c", "until [ -s \"$0\" ]; do sleep 0.05; done"])
        .arg(&output)
        .refusal(125);
    assert!(message.contains("Stopped early"), "{message}");
    let result: Value = serde_json::from_slice(&fs::read(output).unwrap()).unwrap();
    assert_eq!(result["stopped_early"], true);
    assert_eq!(function(&result, "leaf")["calls"], 0);
}

#[test]
fn says_while_it_runs_that_probes_dominate() {
    let program = build("call_graph.c", &[]);
    let end = program.folder.path().join("end");
    let mut command = with("calls -d 60s --json --function");
    command
        .arg("leaf")
        .launching(&program.path, "until")
        .arg(&end);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let line = said.find(|line| line.contains("dominate") || line.starts_with("Done"));
    fs::write(end, "").unwrap();
    let result: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert!(
        line.as_ref().is_some_and(|line| line.contains("dominate")),
        "{line:?}"
    );
    assert_eq!(result["warnings"][0].as_str(), line.as_deref());
    assert_eq!(result["stopped_early"], false);
}
