//! `--alloc` on a program that makes five million allocations a second, beside heaptrack.

use anyhow::Result;

use super::{Bench, numbers, table::ratio};
use crate::apt;

pub fn alloc(bench: &Bench) -> Result<()> {
    apt::install(&[("heaptrack", "heaptrack")])?;
    bench.compile("xtask/workloads/allocates.c")?;
    let program = format!("./allocates {}", bench.shell("./allocates pace")?);
    let ours = format!("profiler -q --alloc -o alloc.folded -- {program}");
    let tools = [
        ("Alone", program.clone()),
        ("profiler", ours),
        ("heaptrack", format!("heaptrack -o heaptrack {program}")),
    ];
    let columns = [
        ("Program (s)", 2),
        ("In all (s)", 2),
        ("100 MB site (MB)", 1),
    ];
    let medians = bench.table("Launched", columns, &tools, |script| {
        let cost = bench.cost(&format!("rm -f alloc.folded; {script} >out"))?;
        let [microseconds] = numbers(&bench.shell("grep -x '[0-9]*' out")?)?;
        let site = "awk '/hundred_megabytes/ { sum += $NF } END { print sum }' alloc.folded";
        let [bytes] = bench
            .shell(site)
            .map_or(Ok([f64::NAN]), |sum| numbers(&sum))?;
        Ok([microseconds / 1e6, cost.seconds, bytes / 1e6])
    })?;
    let [alone, ours, theirs] = [0, 1, 2].map(|tool| medians[tool][0]);
    ratio("With the profiler, to alone", ours, alone);
    ratio("Added time, to heaptrack's", ours - alone, theirs - alone);

    // The probes go on a copy of the C library, which no other process has.
    bench.shell("cp \"$(gcc -print-file-name=libc.so.6)\" libc.so.6")?;
    let waits = [
        ("Alone", "sleep 2"),
        (
            "--alloc -p",
            "profiler -q --alloc -o alloc.folded -d 2s -p $!",
        ),
    ];
    let columns = [("Million allocations a second", 2)];
    let medians = bench.table("Running", columns, &waits, |wait| {
        let rate = "awk '{ sum += $1 } END { print NR / sum * 1e6 }' out";
        numbers(&bench.shell(&format!(
            "LD_LIBRARY_PATH=. {program} forever >out & trap \"kill $!\" EXIT; sleep 0.1; {wait}; {rate}"
        ))?)
    })?;
    ratio(
        "Speed with the profiler, to alone",
        medians[1][0],
        medians[0][0],
    );
    bench.shell("rm libc.so.6").map(drop)
}
