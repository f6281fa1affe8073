//! Workloads on which a profiler's cost can run away, or fall on others.

use anyhow::{Context, Result};

use super::{ALONE, Bench, numbers};
use crate::{apt, cargo};

const OURS: &str = "profiler -q --summary summary.json -o flame.svg";
const PERF: &str = "perf record -q -e cpu-clock -F 999 -g -o perf.data";

pub fn chromium(bench: &Bench) -> Result<()> {
    apt::install(&[("chromium", "chromium")])?;
    // The benchmark runs as root, where Chromium starts only without its sandbox.
    let work = "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --no-sandbox \
        --user-data-dir=browser --dump-dom \"file://$TOP/xtask/workloads/nodes.html\" > /dev/null";
    let (ours, perf) = (format!("{OURS} --"), format!("{PERF} --"));
    let rows = [
        ("Alone", ""),
        ("profiler", &ours),
        ("perf record -g", &perf),
    ];
    let columns = [
        ("Elapsed (s)", 2),
        ("Whole stacks (%)", 1),
        ("Own CPU time (s)", 2),
    ];
    bench
        .table("Headless Chromium", columns, &rows, |tool| {
            bench.shell("rm -rf browser")?;
            let seconds = bench.cost(&format!("{tool} {work}"))?.seconds;
            let own = bench.summary().map(|own| [own.whole, own.cpu_seconds]);
            let [whole, cpu_seconds] = own.unwrap_or([f64::NAN; 2]);
            Ok([seconds, whole, cpu_seconds])
        })
        .map(drop)
}

fn build_libraries(bench: &Bench, count: u32) -> Result<()> {
    bench.compile("tests/workloads/libraries.c")?;
    let script = format!(
        "mkdir -p copies
         gcc -O2 -DLIBRARY -shared -fPIC \"$TOP/tests/workloads/libraries.c\" -o copies/0.so
         for number in $(seq {count}); do cp copies/0.so copies/$number.so; done"
    );
    bench.shell(&script).map(drop)
}

pub fn libraries(bench: &Bench) -> Result<()> {
    build_libraries(bench, 2000)?;
    let columns = [("Whole stacks (%)", 1), ("Walked in the kernel (%)", 1)];
    let rows = [("500 libraries", 500), ("2,000 libraries", 2000)];
    bench
        .table("In turn, under 500 KB of stack", columns, &rows, |count| {
            bench.shell(&format!("{OURS} -- ./libraries copies {count} deep 5000"))?;
            let json: serde_json::Value = serde_json::from_str(&bench.read("summary.json")?)?;
            let in_kernel = json["diagnostics"]["unwound_in_kernel"].as_f64();
            let own = bench.summary()?;
            Ok([
                own.whole,
                100.0 * in_kernel.context("no count")? / own.samples,
            ])
        })
        .map(drop)
}

pub fn workers(bench: &Bench) -> Result<()> {
    build_libraries(bench, 500)?;
    let rows = [
        ("profiler -a -d 1", format!("{OURS} -a -d 1")),
        (
            "profiler --name nosuch -d 1",
            format!("{OURS} --name nosuch -d 1"),
        ),
        ("perf record -a -g sleep 1", format!("{PERF} -a sleep 1")),
    ];
    bench
        .table(
            "1,000 workers with 500 libraries",
            [("Elapsed (s)", 2)],
            &rows,
            |tool| {
                let timed = format!("/usr/bin/time -f %e -o elapsed {tool}");
                bench.shell(&format!("{ALONE} ./libraries copies 500 1000 {timed}"))?;
                numbers(&bench.read("elapsed")?)
            },
        )
        .map(drop)
}

pub fn flips(bench: &Bench) -> Result<()> {
    bench.compile("tests/workloads/flipping.c")?;
    let work = "./flipping 80000 0";
    let beside = |tool: &str| format!("sleep 60 & {tool} -p $! -- {work}; kill $!");
    let rows = [
        ("Alone", work.to_owned()),
        ("profiler, as its target", format!("{OURS} -- {work}")),
        ("perf, as its target", format!("{PERF} -- {work}")),
        ("profiler, as a bystander", beside(OURS)),
    ];
    let columns = [("Its own time (s)", 3)];
    bench
        .table("80,000 flips of a page", columns, &rows, |script| {
            numbers(&bench.shell(script)?)
        })
        .map(drop)
}

pub fn churn(bench: &Bench) -> Result<()> {
    let tests =
        cargo::executable(cargo::release("test").args(["--no-run", "--package", "profiler"]))?;
    let columns = [("After 2 hours (MiB)", 1), ("After 24 hours (MiB)", 1)];
    let rows = [("A process a second, a cut a minute", ())];
    bench
        .table("Anonymous memory, in a replay", columns, &rows, |()| {
            let said = bench.shell(&format!(
                "'{}' --ignored --nocapture a_days_churn",
                tests.display()
            ))?;
            numbers(said.split_once("anonymous MiB:").context("no figures")?.1)
        })
        .map(drop)
}
