//! A stock Node under the profiler and under its own `--cpu-prof`.

use anyhow::Result;

use super::{Bench, numbers, table::ratio};
use crate::apt;

const OURS: &str = "profiler -q --summary summary.json -o flame.svg --";
/// It prints the microseconds that its work took once warm.
const LOAD: &str = "\"$TOP/xtask/workloads/service.js\"";

pub fn node(bench: &Bench) -> Result<()> {
    apt::install(&[("nodejs", "node")])?;
    let tools = [
        ("Alone", format!("node {LOAD}")),
        ("profiler", format!("{OURS} node {LOAD}")),
        ("--cpu-prof", format!("node --cpu-prof {LOAD}")),
    ];
    let medians = bench.table("service", [("Work (s)", 3)], &tools, |script| {
        Ok(numbers(&bench.shell(script)?)?.map(|microseconds| microseconds / 1e6))
    })?;
    ratio("With the profiler, to alone", medians[1][0], medians[0][0]);
    ratio("With --cpu-prof, to alone", medians[2][0], medians[0][0]);

    let columns = [("Whole (%)", 1), ("Own CPU (%)", 1), ("Peak (MiB)", 0)];
    bench.table("service", columns, &tools[1..2], |script| {
        let (cost, summary) = (bench.cost(script)?, bench.summary()?);
        let share = 100.0 * summary.cpu_seconds / cost.seconds;
        Ok([summary.whole, share, summary.peak_mib])
    })?;
    Ok(())
}
