//! The whole system at a low rate, as a fleet would run it.

use anyhow::Result;

use super::{ALONE, Bench, numbers, overhead::seconds_in_program};
use crate::apt;

const SECONDS: f64 = 30.0;

/// Java and Node end every few seconds and start again, so their tables never settle.
const LOAD: &str = r#"
    ./gaps 30 1000 &
    /usr/bin/python3 "$TOP/tests/workloads/python_load.py" > /dev/null &
    while :; do java -cp . Load javac "$TOP/tests/workloads/Tiers.java"; done > /dev/null &
    while :; do node "$TOP/xtask/workloads/service.js"; done > /dev/null &
    sleep 2
"#;

pub fn mixed_load(bench: &Bench) -> Result<()> {
    apt::install(&[("default-jdk-headless", "javac"), ("nodejs", "node")])?;
    bench.compile("xtask/workloads/gaps.c")?;
    bench.shell("javac -d . \"$TOP/xtask/workloads/Load.java\"")?;
    let record = format!("profiler -v --summary summary.json -o flame.svg -a -F 99 -d {SECONDS}");
    bench.write("load", &format!("{LOAD}{record}"))?;
    let [cpus] = numbers(&bench.shell("nproc")?)?;
    let columns = [
        ("User space (% of the machine)", 2),
        ("eBPF (%)", 2),
        ("Peak memory (MiB)", 0),
        ("Whole stacks (%)", 1),
    ];
    let rows = [("Native code, Python, Java and Node", ())];
    bench
        .table("The whole system at 99 Hz", columns, &rows, |()| {
            let log = bench.shell(&format!("{ALONE} sh -e load 2>&1"))?;
            let own = bench.summary()?;
            let percent = |seconds: f64| 100.0 * seconds / SECONDS / cpus;
            Ok([
                percent(own.cpu_seconds),
                percent(seconds_in_program(&log)?),
                own.peak_mib,
                own.whole,
            ])
        })
        .map(drop)
}
