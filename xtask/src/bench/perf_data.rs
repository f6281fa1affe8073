//! From a `perf.data` file of the `rustc` job to a flame graph.

use anyhow::Result;

use super::{Bench, compare::rustc_work, table::ratio};

const TOOLS: [(&str, &str); 2] = [
    ("profiler report", "profiler report perf.data -o flame.svg"),
    (
        "perf script, inferno",
        "perf script --no-inline -i perf.data | inferno-collapse-perf --kernel |
         inferno-flamegraph > flame.svg",
    ),
];

pub fn to_svg(bench: &Bench) -> Result<()> {
    let work = rustc_work(bench)?;
    bench.shell(&format!(
        "perf record -q -e cpu-clock -F 999 --call-graph dwarf,64000 -o perf.data -- {work}"
    ))?;
    let columns = [
        ("Time (s)", 2),
        ("CPU time (s)", 2),
        ("Peak memory (MiB)", 0),
    ];
    let medians = bench.table("`perf.data` to SVG", columns, &TOOLS, |script| {
        let cost = bench.cost(script)?;
        Ok([cost.seconds, cost.cpu_seconds, cost.peak_mib])
    })?;
    ratio("Time, to perf's", medians[0][0], medians[1][0]);
    Ok(())
}
