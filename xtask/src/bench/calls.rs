//! What each way of counting adds to a function's call.

use anyhow::Result;

use super::{Bench, numbers};

const CALLS: f64 = 50_000.0;

pub fn calls(bench: &Bench) -> Result<()> {
    bench.shell("gcc -O2 -g -o cheap_function \"$TOP/xtask/workloads/cheap_function.c\"")?;
    let flags = [
        "--function cheap",
        "--function cheap --callers",
        "--function cheap -e page-faults",
        "--lines cheap",
    ];
    let probed = flags.map(|flags| (flags, format!("profiler calls {flags} -o calls.txt --")));
    let mut tools = vec![("Alone", String::new())];
    tools.extend(probed);
    bench.table("A function", [("Each call (µs)", 2)], &tools, |tool| {
        let printed = bench.shell(&format!("{tool} ./cheap_function {CALLS}"))?;
        Ok(numbers(&printed)?.map(|microseconds| microseconds / CALLS))
    })?;
    Ok(())
}
