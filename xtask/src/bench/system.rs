//! The whole system at a low rate, as a fleet would run it.

use anyhow::Result;

use super::{ALONE, Bench, numbers, overhead::seconds_in_program};
use crate::apt;

/// The length of each half of the recording.
const HALF: f64 = 20.0;

/// It prints the profiler's nanoseconds of CPU time in the first half, with those of its helper.
fn script(lifetime: &str) -> String {
    format!(
        r#"./gaps 30 1000 &
        /usr/bin/python3 "$TOP/tests/workloads/python_load.py" > /dev/null &
        while :; do java Load javac "$TOP/tests/workloads/Tiers.java" {lifetime}; done > /dev/null &
        while :; do node "$TOP/xtask/workloads/service.js" {lifetime}; done > /dev/null &
        sleep 2
        profiler -v --summary summary.json -o flame.svg -a -F 99 -d {seconds} 2> log &
        sleep {HALF}
        for pid in $! $(pgrep -P $!); do cat /proc/$pid/task/*/schedstat; done |
            awk '{{ sum += $1 }} END {{ print sum }}'
        wait $!"#,
        seconds = 2.0 * HALF
    )
}

pub fn mixed_load(bench: &Bench) -> Result<()> {
    apt::install(&[("default-jdk-headless", "javac"), ("nodejs", "node")])?;
    bench.compile("xtask/workloads/gaps.c")?;
    bench.shell("javac -d . \"$TOP/xtask/workloads/Load.java\"")?;
    let [cpus] = numbers(&bench.shell("nproc")?)?;
    let columns = [
        ("First half (% of the machine)", 2),
        ("Second half (%)", 2),
        ("eBPF (%)", 2),
        ("Peak memory (MiB)", 0),
        ("Whole stacks (%)", 1),
    ];
    let rows = [
        ("Long-lived", "forever"),
        ("Java and Node start again every few seconds", ""),
    ];
    bench
        .table("The whole system at 99 Hz", columns, &rows, |lifetime| {
            bench.write("load", &script(lifetime))?;
            let [nanoseconds] = numbers(&bench.shell(&format!("{ALONE} sh -e load"))?)?;
            let (first_half, own) = (nanoseconds / 1e9, bench.summary()?);
            let percent = |seconds: f64| 100.0 * seconds / HALF / cpus;
            Ok([
                percent(first_half),
                percent(own.cpu_seconds - first_half),
                percent(seconds_in_program(&bench.read("log")?)? / 2.0),
                own.peak_mib,
                own.whole,
            ])
        })
        .map(drop)
}
