//! Whole jobs, from the start of the tool to the finished flame graph.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::{Bench, Python, numbers, table::ratio};

const SECONDS: f64 = 5.0;

enum Tool {
    /// With these flags.
    Ours(&'static str),
    /// With these flags for stacks.
    Perf(&'static str),
    Bpftrace,
}

/// The first peer is what cargo-flamegraph runs.
const TOOLS: [(&str, Tool); 6] = [
    ("profiler", Tool::Ours("")),
    ("perf, 64 KB copies", Tool::Perf("--call-graph dwarf,64000")),
    ("perf, 8 KB copies", Tool::Perf("--call-graph dwarf")),
    ("perf -g", Tool::Perf("-g")),
    ("profiler --no-scripts", Tool::Ours("--no-scripts")),
    ("bpftrace", Tool::Bpftrace),
];

const OURS: &str = "profiler -q --summary summary.json -o flame.svg";

fn perf(flags: &str, target: &str) -> String {
    format!(
        "perf record -q -e cpu-clock -F 999 {flags} -o perf.data {target}
         perf script --no-inline -i perf.data | inferno-collapse-perf --kernel | tee peer.folded |
         inferno-flamegraph > flame.svg"
    )
}

/// The share of a peer's stacks that reach start-up code, or rightly have no user half. It is
/// generous: it looks for such a frame anywhere, since a stripped `_start` has no name.
fn whole(folded: &str) -> f64 {
    const START_UP: [&str; 8] = [
        "_start",
        "__libc_start_main",
        "__libc_start_call_main",
        "start_thread",
        "_dl_start",
        "_dl_init",
        "clone3",
        "__clone3",
    ];
    let (mut whole, mut all) = (0.0, 0.0);
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let count: f64 = count.parse().unwrap_or(0.0);
        let mut frames = stack
            .split(';')
            .map(|frame| frame.split(['@', '+']).next().unwrap_or(frame));
        let is_exec_or_exit = ["execve", "do_exit"]
            .iter()
            .any(|name| stack.contains(name));
        all += count;
        if is_exec_or_exit || frames.any(|frame| START_UP.contains(&frame)) {
            whole += count;
        }
    }
    100.0 * whole / all
}

impl Bench {
    fn whole(&self, tool: &Tool) -> Result<f64> {
        Ok(match tool {
            Tool::Ours(_) => self.summary()?.whole,
            _ => whole(&self.read("peer.folded")?),
        })
    }
}

pub fn python(bench: &Bench) -> Result<()> {
    let columns = [
        ("Beyond the 5 s (s)", 2),
        ("CPU time (s)", 2),
        ("Peak memory (MiB)", 0),
        ("Whole stacks (%)", 1),
    ];
    let medians = bench.table("Attached to `python3`", columns, &TOOLS, |tool| {
        let python = Python::start()?;
        let pid = python.pid();
        let cost = bench.cost(&match tool {
            Tool::Ours(flags) => format!("{OURS} {flags} -p {pid} -d {SECONDS}"),
            Tool::Perf(flags) => perf(flags, &format!("-p {pid} -- sleep {SECONDS}")),
            // Each stack is printed a frame to a line, leaf first, and ends in `]: COUNT`.
            Tool::Bpftrace => format!(
                "bpftrace -q -e 'profile:hz:999 /pid == {pid}/ {{ @[kstack, ustack] = count(); }}
                     interval:s:{SECONDS} {{ exit(); }}' |
                 awk '/^    / {{ s = $1 \";\" s }} /]: [0-9]+$/ {{ print s \"leaf\", $NF; s = \"\" }}' |
                 tee peer.folded | inferno-flamegraph > flame.svg"
            ),
        });
        let cost = match (cost, tool) {
            // Some versions lose their stack map now and then. The other runs give the median.
            (Err(_), Tool::Bpftrace) => {
                eprintln!("bpftrace failed in one run");
                return Ok([f64::NAN; 4]);
            }
            (cost, _) => cost?,
        };
        Ok([cost.seconds - SECONDS, cost.cpu_seconds, cost.peak_mib, bench.whole(tool)?])
    })?;
    for row in [0, 4] {
        let (ours, perf) = (medians[row], medians[1]);
        let name = TOOLS[row].0;
        ratio(&format!("{name}: wait, to perf's"), ours[0], perf[0]);
        ratio(&format!("{name}: CPU time, to perf's"), ours[1], perf[1]);
    }

    // The command is the profiler's child, so it can see the maps while they exist.
    let maps = "awk '/^memlock/ { size = $2 } /^map_id/ { sizes[$2] = size } \
        END { for (id in sizes) sum += sizes[id]; print sum }' /proc/$PPID/fdinfo/*";
    bench.write("maps", maps)?;
    let [bytes] = numbers(&bench.shell(&format!("{OURS} -- sh maps"))?)?;
    println!("Kernel maps: {:.1} MiB", bytes / f64::from(1 << 20));
    Ok(())
}

fn launched(bench: &Bench, title: &str, work: &str) -> Result<()> {
    bench.write("work", &format!("{work}\ndate +%s.%N > ended"))?;
    let columns = [
        ("End to SVG (s)", 2),
        ("Whole stacks (%)", 1),
        ("Samples", 0),
        ("Lost", 0),
        ("Own CPU time (s)", 2),
        ("Own memory (MiB)", 0),
    ];
    let medians = bench.table(title, columns, &TOOLS[..4], |tool| {
        bench.shell(&match tool {
            Tool::Perf(flags) => perf(flags, "-- sh -e work"),
            _ => format!("{OURS} -- sh -e work"),
        })?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
        let ([ended], whole) = (numbers(&bench.read("ended")?)?, bench.whole(tool)?);
        let own = matches!(tool, Tool::Ours(_))
            .then(|| bench.summary())
            .transpose()?;
        let [a, b, c, d] = own.map_or([f64::NAN; 4], |summary| {
            [
                summary.samples,
                summary.lost,
                summary.cpu_seconds,
                summary.peak_mib,
            ]
        });
        Ok([now - ended, whole, a, b, c, d])
    })?;
    ratio("End to SVG, to perf's", medians[0][0], medians[1][0]);
    Ok(())
}

/// Writes the source of the `rustc` job, and gives its command.
pub fn rustc_work(bench: &Bench) -> Result<&'static str> {
    let module = |index: u32| {
        format!(
            "pub mod m{index} {{
                #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
                pub struct Key(pub String, pub [u16; {index}]);
                pub fn run(mut keys: Vec<Key>) -> String {{
                    keys.sort();
                    let tree: std::collections::BTreeMap<_, _> = keys.iter().cloned().zip(0..).collect();
                    let set: std::collections::HashSet<_> = keys.into_iter().collect();
                    format!(\"{{tree:?}} {{set:?}}\")
                }}
            }}\n"
        )
    };
    bench.write("generic.rs", &(1..=10).map(module).collect::<String>())?;
    Ok("rustc -O --edition 2021 --crate-type lib generic.rs")
}

pub fn rustc(bench: &Bench) -> Result<()> {
    launched(bench, "One `rustc -O`", rustc_work(bench)?)
}

pub fn gcc(bench: &Bench) -> Result<()> {
    let work = "for i in $(seq 60); do gcc -O2 -c \"$TOP/tests/workloads/shares.c\"; done";
    launched(bench, "60 runs of `gcc -c`", work)
}
