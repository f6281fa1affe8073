//! What being measured costs the target.

use anyhow::{Context, Result};

use super::{Bench, numbers, table::ratio};

const OURS: &str = "profiler -q -o flame.svg";

pub fn interruption(bench: &Bench) -> Result<()> {
    bench.compile("xtask/workloads/gaps.c")?;
    let perf = |flags: &str| format!("perf record -q -o perf.data -F 4999 {flags}");
    let tools = [
        // The timer fires, and perf throws away every sample of user code.
        ("A bare timer interrupt", perf("-e cpu-clock:k")),
        ("profiler", format!("{OURS} -F 4999")),
        (
            "perf, 64 KB copies",
            perf("-e cpu-clock --call-graph dwarf,64000"),
        ),
        ("perf, 8 KB copies", perf("-e cpu-clock --call-graph dwarf")),
        ("perf -g", perf("-e cpu-clock -g")),
    ];
    let medians = bench.table(
        "30 frames deep, at 4,999 Hz",
        [("Interruption (µs)", 2)],
        &tools,
        |tool| {
            Ok(numbers(&bench.shell(&format!("{tool} -- ./gaps 30 1"))?)?
                .map(|nanoseconds| nanoseconds / 1000.0))
        },
    )?;
    ratio("To a bare interrupt", medians[1][0], medians[0][0]);
    ratio("To perf's", medians[1][0], medians[2][0]);
    Ok(())
}

/// From the log of `-v`, under which the eBPF program times itself.
pub fn seconds_in_program(log: &str) -> Result<f64> {
    let mut lines = log.lines();
    let line = lines.find(|line| line.contains("ns in the sampling program"));
    let [nanoseconds] = numbers(line.context("-v gave no time")?)?;
    Ok(nanoseconds / 1e9)
}

/// Microseconds for each sample.
pub fn time_in_program(bench: &Bench, arguments: &str) -> Result<f64> {
    let log = bench.shell(&format!(
        "{OURS} -v --summary summary.json {arguments} 2>&1"
    ))?;
    Ok(seconds_in_program(&log)? * 1e6 / bench.summary()?.samples)
}

pub fn program(bench: &Bench) -> Result<()> {
    bench.compile("xtask/workloads/gaps.c")?;
    let depths = [("30 frames", 30), ("500 frames", 500)];
    let measure = |depth: &u32| Ok([time_in_program(bench, &format!("-- ./gaps {depth} 3"))?]);
    bench
        .table(
            "In the eBPF program",
            [("Per sample (µs)", 1)],
            &depths,
            measure,
        )
        .map(drop)
}

/// `tools` are nothing, ours, the peer, and any more of ours. The workload first prints its own
/// elapsed microseconds.
fn slowdown(bench: &Bench, title: &str, tools: &[(&str, &str)], work: &str) -> Result<()> {
    let medians = bench.table(title, [("Elapsed (s)", 3)], tools, |tool| {
        Ok(numbers(&bench.shell(&format!("{tool} {work}"))?)?.map(|nanoseconds| nanoseconds / 1e6))
    })?;
    ratio(
        "Added time, to the peer's",
        medians[1][0] - medians[0][0],
        medians[2][0] - medians[0][0],
    );
    for ((name, _), median) in tools.iter().zip(&medians).skip(3) {
        ratio(
            &format!("Added time of {name}, to that of {}", tools[1].0),
            median[0] - medians[0][0],
            medians[1][0] - medians[0][0],
        );
    }
    Ok(())
}

/// On one CPU, where the time is the switches' and not the wake-ups' from idle.
pub fn off_cpu(bench: &Bench) -> Result<()> {
    bench.compile("tests/workloads/waiting.c")?;
    // perf mounts tracefs, so it gets mounts of its own.
    let perf = "unshare -m perf record -q -o perf.data -e sched:sched_switch --call-graph dwarf --";
    let tools = [
        ("Alone", ""),
        ("profiler --off-cpu", &format!("{OURS} --off-cpu --")),
        ("perf record", perf),
        (
            "profiler --wakers",
            &format!("{OURS} --off-cpu --wakers --"),
        ),
    ];
    slowdown(
        bench,
        "100,000 round trips through pipes",
        &tools,
        "taskset -c 0 ./waiting ping_pong 100000",
    )
}

pub fn syscalls(bench: &Bench) -> Result<()> {
    bench.compile("xtask/workloads/cheap_calls.c")?;
    let tools = [
        ("Alone", ""),
        (
            "profiler calls --syscalls",
            "profiler calls --syscalls -o calls.txt --",
        ),
        ("strace -c", "strace -c"),
    ];
    slowdown(
        bench,
        "200,000 system calls",
        &tools,
        "./cheap_calls 200000",
    )
}
