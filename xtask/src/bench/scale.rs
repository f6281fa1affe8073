//! How the cost grows with ten times the work.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::{Bench, Python, numbers, table::ratio};
use crate::cargo;

const OURS: &str = "profiler -q --summary summary.json -o flame.svg";

/// A table of our own costs, for targets given as the profiler's arguments.
fn own_costs(bench: &Bench, title: &str, targets: &[(&str, &str)]) -> Result<()> {
    let columns = [
        ("Samples", 0),
        ("Whole stacks (%)", 1),
        ("Lost", 0),
        ("Own CPU time (s)", 2),
        ("Own memory (MiB)", 0),
    ];
    let measure = |target: &&str| {
        bench.shell(&format!("{OURS} -- {target}"))?;
        let own = bench.summary()?;
        Ok([
            own.samples,
            own.whole,
            own.lost,
            own.cpu_seconds,
            own.peak_mib,
        ])
    };
    bench.table(title, columns, targets, measure).map(drop)
}

pub fn duration(bench: &Bench) -> Result<()> {
    let rows = [("2 s", 2), ("20 s", 20)];
    let medians = bench.table(
        "Attached to `python3`",
        [("Peak memory (MiB)", 1)],
        &rows,
        |seconds| {
            let python = Python::start()?;
            Ok([bench
                .cost(&format!("{OURS} -p {} -d {seconds}", python.pid()))?
                .peak_mib])
        },
    )?;
    ratio("Ten times the duration", medians[1][0], medians[0][0]);
    Ok(())
}

pub fn crowds(bench: &Bench) -> Result<()> {
    bench.compile("tests/workloads/crowd.c")?;
    let targets = [
        ("100 threads", "./crowd threads 100"),
        ("1,000 threads", "./crowd threads 1000"),
        ("100 live processes", "./crowd live 100"),
        ("1,000 live processes", "./crowd live 1000"),
        ("1,000 short processes", "./crowd short 1000"),
        ("10,000 short processes", "./crowd short 10000"),
    ];
    own_costs(bench, "2 ms of work each", &targets)
}

pub fn debug_info(bench: &Bench) -> Result<()> {
    bench.shell(
        "g++ -O2 -g -fno-eliminate-unused-debug-types -c \"$TOP/xtask/workloads/bulky.cpp\"
         unit=$(size -A bulky.o | awk '/^.debug_info/ { print $2 }')
         for size in 50 500; do
             g++ -o bulky-$size $(yes bulky.o | head -n $((size * 1000000 / unit + 1)))
         done",
    )?;
    own_costs(
        bench,
        "Debug information, all of it used",
        &[("50 MB", "./bulky-50"), ("500 MB", "./bulky-500")],
    )?;
    bench.shell("rm bulky-50 bulky-500").map(drop)
}

pub fn replay(bench: &Bench) -> Result<()> {
    let tests =
        cargo::executable(cargo::release("test").args(["--no-run", "--package", "profiler"]))?;
    let rows = [("`python3`'s stream, as 256 threads", ())];
    let medians = bench.table(
        "Replayed on one core",
        [("Samples a second", 0)],
        &rows,
        |()| {
            let (python, tests) = (Python::start()?, tests.display());
            let script = format!(
                "REPLAY_PID={} '{tests}' --ignored --nocapture sustained_rate",
                python.pid()
            );
            numbers(
                bench
                    .shell(&script)?
                    .split_once("samples a second:")
                    .context("no rate")?
                    .1,
            )
        },
    )?;
    println!("That is {:.0} busy CPUs at 999 Hz", medians[0][0] / 999.0);
    Ok(())
}

/// Distinct stacks of 10 to 30 frames that share their roots, as real ones do.
fn stacks(count: u64) -> Result<String> {
    let mut text = String::new();
    for index in 0..count {
        let mut choices = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        text.push_str("server");
        for depth in 0..9 + index % 21 {
            choices = choices.rotate_left(2);
            write!(text, ";module_{depth}::function_{}", choices % 4)?;
        }
        writeln!(text, ";leaf_{index} {}", 1 + choices % 9)?;
    }
    Ok(text)
}

pub fn folded(bench: &Bench) -> Result<()> {
    bench.write("small.folded", &stacks(100_000)?)?;
    bench.write("large.folded", &stacks(1_000_000)?)?;
    let tools = [
        (
            "profiler report, 100,000 stacks",
            "profiler report -f svg small.folded",
        ),
        (
            "profiler report, 1,000,000",
            "profiler report -f svg large.folded",
        ),
        (
            "inferno-flamegraph, 1,000,000",
            "inferno-flamegraph large.folded",
        ),
    ];
    let columns = [
        ("Elapsed (s)", 2),
        ("Peak memory (MiB)", 0),
        ("SVG (KiB)", 0),
    ];
    let medians = bench.table("Folded text to SVG", columns, &tools, |tool| {
        let cost = bench.cost(&format!("{tool} > flame.svg"))?;
        Ok([
            cost.seconds,
            cost.peak_mib,
            bench.read("flame.svg")?.len() as f64 / 1024.0,
        ])
    })?;
    ratio("Ten times the input", medians[1][0], medians[0][0]);
    ratio("To inferno's", medians[1][0], medians[2][0]);
    Ok(())
}
