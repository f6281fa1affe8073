//! A stock JVM and a stock Node, under the profiler and under their own profilers.

use anyhow::Result;

use super::{Bench, numbers, table::ratio};
use crate::apt;

const OURS: &str = "profiler -q --summary summary.json -o flame.svg";
const JFR: &str =
    "-XX:StartFlightRecording=settings=profile,filename=java.jfr -Xlog:jfr+startup=off";
/// How long a running load is recorded, in seconds.
const ATTACHED: f64 = 10.0;
const H2: &str = "/usr/share/java/h2.jar";

pub fn java(bench: &Bench) -> Result<()> {
    apt::install(&[("default-jdk-headless", "javac"), ("libh2-java", H2)])?;
    bench.shell("javac -d . \"$TOP/xtask/workloads/Load.java\"")?;
    for work in ["javac", "h2"] {
        let load = format!("-cp .:{H2} Load {work} \"$TOP/tests/workloads/Tiers.java\"");
        beside_own_profiler(bench, work, ["java", &load], ["JFR at 100 Hz", JFR])?;
    }
    Ok(())
}

pub fn node(bench: &Bench) -> Result<()> {
    apt::install(&[("nodejs", "node")])?;
    let command = ["node", "\"$TOP/xtask/workloads/service.js\""];
    beside_own_profiler(bench, "service", command, ["--cpu-prof", "--cpu-prof"])
}

/// The load prints the microseconds that its work took once warm.
fn beside_own_profiler(
    bench: &Bench,
    title: &str,
    [runtime, load]: [&str; 2],
    [peer, peer_flags]: [&str; 2],
) -> Result<()> {
    let tools = [
        ("Alone", format!("{runtime} {load}")),
        ("profiler", format!("{OURS} -- {runtime} {load}")),
        (peer, format!("{runtime} {peer_flags} {load}")),
    ];
    let medians = bench.table(title, [("Work (s)", 3)], &tools, |script| {
        Ok(numbers(&bench.shell(script)?)?.map(|microseconds| microseconds / 1e6))
    })?;
    ratio("With the profiler, to alone", medians[1][0], medians[0][0]);
    ratio(
        &format!("With {peer}, to alone"),
        medians[2][0],
        medians[0][0],
    );

    let columns = [("Whole (%)", 1), ("Own CPU (%)", 1), ("Peak (MiB)", 0)];
    bench.table(title, columns, &tools[1..2], |script| {
        let (cost, summary) = (bench.cost(script)?, bench.summary()?);
        let share = 100.0 * summary.cpu_seconds / cost.seconds;
        Ok([summary.whole, share, summary.peak_mib])
    })?;

    let attached = format!(
        "{runtime} {load} forever > /dev/null & trap \"kill $!\" EXIT; sleep 10
        /usr/bin/time -f %e -o cost {OURS} -p $! -d {ATTACHED}s"
    );
    let [whole, cpu, peak] = columns;
    let columns = [whole, cpu, peak, ("Wait (s)", 2)];
    bench.table(title, columns, &[("Attached", attached)], |script| {
        bench.shell(script)?;
        let ([seconds], summary) = (numbers(&bench.read("cost")?)?, bench.summary()?);
        let share = 100.0 * summary.cpu_seconds / ATTACHED;
        Ok([summary.whole, share, summary.peak_mib, seconds - ATTACHED])
    })?;
    Ok(())
}
