//! What Python's frames cost, and what they cost with py-spy.

use anyhow::Result;

use super::{Bench, numbers, overhead::time_in_program, table::ratio};
use crate::setup;

const PY_SPY: &str = "0.4.4";
/// About three seconds of work.
const WORK: &str = "/usr/bin/python3 \"$TOP/xtask/workloads/nested.py\" 60000000";

pub fn program(bench: &Bench) -> Result<()> {
    let rows = [("With its frames", ""), ("--no-scripts", "--no-scripts")];
    let title = "In the eBPF programs, 20 Python frames deep";
    let measure = |flags: &&str| Ok([time_in_program(bench, &format!("{flags} -- {WORK} 0"))?]);
    bench
        .table(title, [("Per sample (µs)", 1)], &rows, measure)
        .map(drop)
}

/// Each tool attaches while the target sleeps, and follows it to its end.
pub fn beside_py_spy(bench: &Bench) -> Result<()> {
    let py_spy = setup::from_pypi("py-spy", PY_SPY)?;
    let py_spy = |flag: &str| format!("{} record -r 999 {flag} -o flame.svg -p", py_spy.display());
    let tools = [
        ("Alone", "echo".to_owned()),
        (
            "profiler",
            "profiler -q --summary summary.json -o flame.svg -p".to_owned(),
        ),
        ("py-spy --native", py_spy("--native")),
        ("py-spy --nonblocking", py_spy("--nonblocking")),
    ];
    let columns = [("The work (s)", 2), ("The tool's CPU time (s)", 2)];
    let medians = bench.table(
        "20 Python frames deep, at 999 Hz",
        columns,
        &tools,
        |tool| {
            // py-spy fails if its target is not its child, and ends.
            bench.shell(&format!(
                "{WORK} 1.5 > seconds & sleep 0.5
             /usr/bin/time -q -f '%U %S' -o cost {tool} $! > /dev/null || true
             wait"
            ))?;
            let ([seconds], [user, system]) = (
                numbers(&bench.read("seconds")?)?,
                numbers(&bench.read("cost")?)?,
            );
            Ok([seconds, user + system])
        },
    )?;
    let slowdown = |row: usize| medians[row][0] - medians[0][0];
    for (row, (name, _)) in tools.iter().enumerate().skip(2) {
        ratio(&format!("Slowdown, to {name}"), slowdown(1), slowdown(row));
        ratio(
            &format!("CPU time, to {name}"),
            medians[1][1],
            medians[row][1],
        );
    }
    Ok(())
}
